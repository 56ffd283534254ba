"""The graphs that the console's tests serve: those of examples/shop.py, and some that a test can hold up."""

import sys
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, SecretStr, field_validator
from support import probe

from orchestrator import END, START, Chain, Context, Each, Graph, Limit, StateGraph, to_jsonable
from orchestrator.ai import Agent, ChatModel, Message, ModelUnavailable, Text, ToolApproval, tool
from orchestrator.ai.testing import ScriptedModel, tool_call

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from shop import catalogue, order, refund, start_runs, support  # noqa: F401

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp; [a](javascript:alert(3)) %2F#?"


def same(value: Any) -> Any:
    return value


def held(text: str) -> str:
    probe.wait(text)
    return text


def fragile(message: str) -> str:
    if "mended" not in probe.calls():
        raise (KeyError if message == "other" else ValueError)(message)
    return message


def spell(text: str, ctx: Context):
    yield text
    ctx.emit({"half": "way"})
    probe.wait("rest")
    yield " and the rest"


def receive(_: None, ctx: Context) -> Any:
    return ctx.receive("go/on")


def odd(number: int) -> int:
    return 1 // (number != 9_000 or "mended" in probe.calls())


echo = Chain(Any, Any).append(same, key="same").compile("echo")
slow = (
    Chain(str, str)
    .append(held, key="held", limits=[Limit("one", concurrency=1)])
    .append(same, key="after")
    .compile("slow")
)
brittle = Chain(str, str).append(fragile, key="fragile").compile("brittle")
streaming = Chain(str, str).append(spell, key="spell").compile("streaming")
listening = Chain(None, Any).append(receive, key="receive").compile("listening")
unserved = Chain(str, str).append(same, key="far", queue="nowhere").compile("unserved")
mapped = Chain(list[int], list).append(Each(odd, on_error="collect"), key="odd").compile("mapped")
stepped = (
    Chain(str, str).append(same, key="a").append(same, key="b").compile("stepped", interrupt_before=["b"])
)


def _grid(rows, columns):
    builder = Graph(dict, dict)
    names = [[f"n{row}_{column}" for column in range(columns)] for row in range(rows)]
    for column in zip(*names, strict=True):
        for name in column:
            builder.add_node(name, lambda _: {})
        for source, target in zip([START, *column], [*column, END], strict=True):
            builder.add_edge(source, target)
    return builder.compile("large", max_steps=100)


large = _grid(20, 10)


class Address(BaseModel):
    city: str
    floor: int | None = None


class Parcel(BaseModel):
    name: str
    count: int
    fragile: bool
    size: Literal["s", "m", "l", "xl", "xxl"]
    due: date
    tags: list[str]
    to: Address
    extras: dict[str, int] = {}
    note: str = "none"

    @field_validator("name")
    @classmethod
    def _named(cls, name):
        if name == "nobody":
            raise ValueError("somebody must be named")
        return name


def ask(asked: dict, ctx: Context) -> Any:
    types = {"bool": bool, "parcel": Parcel, "any": Any}
    more = {"timeout": asked["timeout"], "default": None} if "timeout" in asked else {}
    return to_jsonable(ctx.interrupt(asked["info"], type=types[asked["type"]], **more))


asking = Chain(dict, Any).append(ask, key="ask").compile("asking")
_item = Graph(dict, Any).add_node("ask", ask).add_node("beside", same).add_edge("ask", END)
_item.add_edge(START, "ask").add_edge(START, "beside")
surveying = Chain(list[dict], list).append(Each(_item.compile()), key="each").compile("surveying")
parcels = Chain(Parcel, Parcel).append(same, key="same").compile("parcels")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


class Login(BaseModel):
    token: SecretStr


class Oddities(BaseModel):
    pet: Cat | Dog | None = None
    note: str = "none"
    maybe: str | None = "some"
    anything: Any = None
    count: int = 5
    flag: bool | None = None
    mode: Literal["auto"] | int = "auto"
    tags: list[str] = Field(default_factory=lambda: ["usual"])
    login: Login = Login(token=SecretStr("real"))


def describe(given: Oddities) -> str:
    return f"{given!r} {given.login.token.get_secret_value()}"


oddities = Chain(Oddities, str).append(describe, key="describe").compile("oddities")


class Vault(BaseModel):
    secret: SecretStr
    number: int
    note: str = ""
    shown: str = ""


def reveal(vault: Vault) -> None:
    vault.shown = f"{vault.secret.get_secret_value()} {vault.number} {vault.note}"


vault = StateGraph(Vault).add_node("reveal", reveal).add_edge(START, "reveal").compile("vault")


class Halting(ChatModel):
    """Repeats what it was told, and stops in the middle. Its first reply to "stumble" then fails."""

    def generate(self, messages, options, stream):
        said = messages[-1].text
        stumbles = said == "stumble" and probe.record("stumbled") == 1
        yield Message(role="assistant", blocks=[Text(text="Wrong " if stumbles else "You said ", index=0)])
        probe.wait("speak")
        if stumbles:
            raise ModelUnavailable("cut")
        yield Message(role="assistant", blocks=[Text(text=said, index=0)])


parrot = Agent("parrot", Halting())


@tool
def rename(new_name: str) -> str:
    """Rename the shop."""
    return new_name


_renamer = ScriptedModel(lambda *_: [tool_call("rename", new_name="")])
renaming = Agent("renaming", _renamer, [rename], middleware=[ToolApproval([rename])])


@dataclass
class Chat:
    messages: list[dict] = field(default_factory=list)


def answer(chat: Chat) -> None:
    """Writes its messages as LangChain does."""
    call = {"id": "c1", "name": "add", "args": {"a": 20, "b": 22}, "type": "tool_call"}
    chat.messages += [
        {"type": "ai", "content": "", "tool_calls": [call], "id": "1"},
        {"type": "tool", "content": "42", "tool_call_id": "c1", "id": "2"},
        {"type": "ai", "content": [{"type": "text", "text": f"Reply {len(chat.messages)}"}], "id": "3"},
    ]


chained = StateGraph(Chat).add_node("answer", answer).add_edge(START, "answer").compile("chained")
hostile = Chain(str, str).append(fragile, key="<b onclick=alert(4)>").compile("hostile")
