import json

import pytest
from pydantic import BaseModel, SecretStr, TypeAdapter

from orchestrator.planner.answers import for_log
from orchestrator.protocol.format import read
from orchestrator.protocol.messages import InterruptRecord
from orchestrator.values.masking import MASK


class Login(BaseModel):
    user: str
    password: SecretStr


@pytest.mark.parametrize(
    ("hint", "answer", "logged"),
    [
        (Login, {"user": "ada", "password": "hunter2"}, {"user": "ada", "password": MASK}),
        (list[SecretStr], ["hunter2"], MASK),
        (list[str], ["open"], ["open"]),
    ],
)
def test_the_answer_to_a_question_of_format_1_is_masked_by_its_schema(hint, answer, logged):
    stored = json.dumps({"v": 1, "schema": TypeAdapter(hint).json_schema()})
    assert for_log(read(InterruptRecord, stored), answer) == logged
