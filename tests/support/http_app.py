"""The graphs that the tests of the HTTP API serve."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, SecretStr

from orchestrator import END, START, Chain, Context, Each, StateGraph
from orchestrator.ai import Agent
from orchestrator.ai.testing import ScriptedModel


class Line(BaseModel):
    price: int = Field(gt=0)


class Order(BaseModel):
    lines: list[Line]
    tags: Annotated[
        list[str], BeforeValidator(lambda tags: tags.split() if isinstance(tags, str) else tags)
    ] = []
    card: SecretStr | None = None


class Receipt(BaseModel):
    total: int
    tags: list[str]


def total(order: Order) -> Receipt:
    return Receipt(total=sum(line.price for line in order.lines), tags=order.tags)


class Packed(BaseModel):
    text: bytes
    binary: bytes
    when: datetime


def pack(text: bytes) -> Packed:
    return Packed(text=text, binary=b"\xff\xfe", when=datetime(2030, 1, 2, tzinfo=UTC))


def ask(question: str, ctx: Context) -> str:
    return f"{question} {ctx.interrupt(question, type=str)}"


def receive(name: str, ctx: Context) -> list:
    return [ctx.receive(name), ctx.receive(name)]


def invert(number: int) -> float:
    return 1 / number


def nest(number: int) -> float:
    return inverse.invoke(number)


def spell(text: str):
    yield from text


def relay(name: str, ctx: Context) -> str:
    return ctx.receive(name)


@dataclass
class Notes:
    owner: str
    notes: list[str]


def note(state: Notes) -> None:
    state.notes.append("seen")


orders = Chain(Order, Receipt).append(total, key="total").compile("orders")
packing = Chain(bytes, Packed).append(pack).compile("packing")
asking = Chain(str, str).append(ask).compile("asking")
signals = Chain(str, list).append(receive).compile("signals")
inverse = Chain(int, float).append(invert).compile("inverse")
nested = Chain(int, float).append(nest).compile("nested")
batch = Chain(list[int], list).append(Each(invert, on_error="collect"), key="invert").compile("batch")
letters = Chain(str, str).append(spell).compile("letters")
held = Chain(str, str).append(spell).append(relay).append(spell, key="again").compile("held")
"""Streams its input, waits for a signal of that name, and streams the signal."""

builder = StateGraph(Notes)
builder.add_node("note", note)
builder.add_edge(START, "note")
builder.add_edge("note", END)
notes = builder.compile("notes")

helper = Agent("helper", ScriptedModel(["Hello there, reader."]))
