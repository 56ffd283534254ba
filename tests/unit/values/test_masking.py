from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pytest
from pydantic import AliasPath, BaseModel, Field, PlainValidator, RootModel, Secret, SecretStr
from typing_extensions import TypedDict

from orchestrator.values.masking import MASK, masked, secret_keys


class Aliased(BaseModel):
    name: str
    key: SecretStr | None = Field(alias="apiKey")


@dataclass
class Generic:
    name: str
    pin: Secret[int]
    own: Annotated[SecretStr, PlainValidator(SecretStr)]


class Keyed(TypedDict):
    name: str
    keys: dict[str, list[SecretStr]]


class Deep(BaseModel):
    key: SecretStr = Field(validation_alias=AliasPath("auth", 0))


class Pair(NamedTuple):
    name: str
    key: SecretStr


@pytest.mark.parametrize(
    ("hint", "data", "shown"),
    [
        (
            list[Aliased],
            [{"name": "a", "apiKey": "s"}, {"key": "s"}],
            [{"name": "a", "apiKey": MASK}, {"key": MASK}],
        ),
        (Generic, {"name": "a", "pin": 1, "own": "s"}, {"name": "a", "pin": MASK, "own": MASK}),
        (Keyed, {"name": "a", "keys": {"x": ["s"]}}, {"name": "a", "keys": MASK}),
        (list[SecretStr], ["s"], MASK),
        (RootModel[SecretStr], "s", MASK),
        (Deep, {"auth": ["s"]}, MASK),
        (Pair, ["a", "s"], MASK),
        (dict[str, str], {"key": "open"}, {"key": "open"}),
    ],
)
def test_a_secret_that_is_still_text_is_masked(hint, data, shown):
    assert masked(data, secret_keys([hint, None])) == shown
