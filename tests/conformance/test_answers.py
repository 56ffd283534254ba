"""What counts as an answer, how it finds its question on any worker, and what the log keeps of it."""

import secrets
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    SecretStr,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from support.asking import answered, paused, snapshot
from support.cluster import wait_until
from support.sketch import sketch

from orchestrator import Context, InvalidInput


def stamped(text: str, ctx: Context) -> list:
    picks = [ctx.interrupt(f"Pick, {secrets.token_hex(4)}") for _ in range(6)]
    return [pick for pick in picks if pick in {"yes", "no", "later", "never"}]  # Unordered in the bytecode.


stamps = sketch("S>a>E", a=stamped).compile("answers.stamps")


def test_a_question_that_differs_in_each_attempt_takes_its_answer_on_any_worker(backend):
    run, picks = backend.submit(stamps, "x"), ["yes", "no", "later", "never", "no", "yes"]
    for pick in picks[:-1]:
        paused(run)
        run.resume(pick)
    assert answered(run, picks[-1]) == picks
    assert not list(run.events(kinds="answer_unread"))


class Aliased(BaseModel):
    approved_by: str = Field(alias="approvedBy")


class ByName(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    approved_by: str


class Closed(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    approved_by: str = ""


class Nested(BaseModel):
    approved_by: str = Field(validation_alias=AliasPath("people", 0))


class Parsed(BaseModel):
    approved_by: Json[list[str]]


class Prefixed(BaseModel):
    approved_by: str = Field(max_length=9)

    @field_validator("approved_by")
    @classmethod
    def prefix(cls, name):
        return f"@{name}"


@dataclass
class Outer:
    inner: Aliased


class Login(BaseModel):
    user: str
    password: SecretStr = Field(alias="pass")


class InJson(BaseModel):
    site: str
    login: Json[Login]


class InText(BaseModel):
    password: SecretStr

    @model_validator(mode="before")
    @classmethod
    def parse(cls, data):
        return {"password": data["url"].partition(":")[2]} if "url" in data else data

    @classmethod
    def __get_pydantic_json_schema__(cls, schema, handler):
        return {"type": "object"}


TYPES = {kind.__name__: kind for kind in (Aliased, ByName, Closed, Nested, Parsed, Prefixed, Outer, Login)}
TYPES |= {"list": list[Aliased], "union": Closed | Literal["no"], "secret": SecretStr, "date": date}
TYPES |= {"any": Any, "float": float, "array": np.ndarray, "scalar": np.float32}
TYPES |= {"InJson": InJson, "InText": InText}
TYPES["schema"] = Annotated[Any, WithJsonSchema({"properties": {"pin": {"writeOnly": True}}})]


def typed(name: str, ctx: Context) -> str:
    return repr(ctx.interrupt("Go?", type=TYPES[name]))


asking = sketch("S>a>E", a=typed).compile("answers.typed")
OPS = Aliased(approvedBy="ops")


@pytest.mark.parametrize(
    ("name", "answer", "read"),
    [
        ("Aliased", OPS, None),
        ("Aliased", {"approvedBy": "ops"}, OPS),
        ("ByName", ByName(approved_by="ops"), None),
        ("ByName", {"approved_by": "ops"}, ByName(approved_by="ops")),
        ("Closed", Closed(approvedBy="ops"), None),
        ("Nested", Nested(people=["ops"]), None),
        ("Parsed", Parsed(approved_by='["ops"]'), None),
        ("Prefixed", Prefixed(approved_by="ops"), None),
        ("Outer", Outer(OPS), None),
        ("list", [OPS], None),
        ("float", float("inf"), None),
        ("array", np.ones(2), None),
        ("array", [1.0, 1.0], np.ones(2)),
        ("scalar", np.float32(0.5), None),
        ("union", Closed(approvedBy="ops"), None),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_instance_of_the_question_s_type_is_an_answer(backend, name, answer, read):
    assert answered(backend.submit(asking, name), answer) == repr(answer if read is None else read)


@pytest.mark.parametrize("answer", [{"approvedBy": 1}, {"approved_by": 1}, {}, Outer(OPS)], ids=str)
def test_aliases_let_no_wrong_answer_in(backend, answer):
    paused(run := backend.submit(asking, "Aliased"))
    before = snapshot(run)
    with pytest.raises(InvalidInput):
        run.resume(answer)
    assert snapshot(run) == before


def settled(run):
    return list(run.events(kinds="interrupt_answered"))


@pytest.mark.parametrize("by", ["dana", None])
def test_the_log_has_the_answer_and_who_gave_it(backend, by):
    (question,) = paused(run := backend.submit(asking, "date"))
    answered(run, date(2030, 1, 2), by=by)
    (event,) = settled(run)
    assert (event.node, event.data) == ("a", {"id": question.id, "answer": date(2030, 1, 2), "by": by})


@pytest.mark.parametrize("by", [7, "x" * 1001], ids=["number", "long"])
def test_who_answered_is_a_name(backend, by):
    paused(run := backend.submit(asking, "date"))
    with pytest.raises(InvalidInput, match="by= takes a name"):
        run.resume("2030-01-02", by=by)
    assert not settled(run)


@pytest.mark.parametrize(
    ("name", "answer", "logged"),
    [
        ("secret", "hunter2", "**********"),
        ("any", (1, SecretStr("hunter2")), (1, "**********")),
        ("Login", {"user": "ada", "pass": "hunter2"}, {"user": "ada", "pass": "**********"}),
        ("Login", Login(user="ada", **{"pass": "hunter2"}), {"user": "ada", "password": "**********"}),
        (
            "InJson",
            {"site": "a", "login": '{"user": "ada", "pass": "hunter2"}'},
            {"site": "a", "login": "**********"},
        ),
        ("InText", {"url": "ada:hunter2"}, "**********"),
        ("schema", {"pin": "hunter2", "key": SecretStr("x")}, {"pin": "**********", "key": "**********"}),
    ],
)
def test_the_log_has_no_secret_of_an_answer(backend, name, answer, logged):
    assert "SecretStr" in answered(run := backend.submit(asking, name), answer)
    assert [event.data["answer"] for event in settled(run)] == [logged]


@pytest.mark.parametrize(
    ("name", "answer", "problem"),
    [
        ("secret", ["hunter2"], ": it breaks the rule type: 'string'"),
        ("Login", {"user": "ada", "pass": ["hunter2"]}, " at 'pass': it breaks the rule type: 'string'"),
        ("Login", {"pass": "hunter2"}, ": 'user' is a required property"),
    ],
)
def test_the_refusal_of_an_answer_quotes_no_secret(backend, name, answer, problem):
    paused(run := backend.submit(asking, name))
    with pytest.raises(InvalidInput) as caught:
        run.resume(answer)
    assert str(caught.value) == f"The answer to 'a' is invalid{problem}"


def impatient(text: str, ctx: Context) -> list:
    return [ctx.interrupt("Go?", timeout=0.01, default="no"), ctx.interrupt("Sure?")]


deadline = sketch("S>a>E", a=impatient).compile("answers.deadline")


def test_the_log_tells_a_deadline_from_a_person(backend):
    run = backend.submit(deadline, "x")
    wait_until(lambda: [question.info for question in run.interrupts()] == ["Sure?"])
    assert answered(run, "yes") == ["no", "yes"]
    assert [(each.data["answer"], each.data.get("expired")) for each in settled(run)] == [
        ("no", True),
        ("yes", None),
    ]
