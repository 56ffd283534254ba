"""The stored form of records: how it looks, and how text from another release is read."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from typing import get_args

import pytest

from orchestrator import Status, UnreadableRecord
from orchestrator.protocol.actions import Action
from orchestrator.protocol.checkpoint import Head
from orchestrator.protocol.events import EventRecord
from orchestrator.protocol.expressions import ValueExpr
from orchestrator.protocol.format import FORMAT, read, stored_as, write
from orchestrator.protocol.messages import Outcome, Summary, TaskSpec
from orchestrator.protocol.scopes import HistoryEntry, Scope

EXPRESSIONS = [
    ["lit", {"a": [1, None]}],
    ["ref", "v1"],
    ["chunks", "v2@3"],
    ["given", ["chunks", "v2@3"]],
    ["key", ["ref", "v1"], "k"],
    ["pick", ["ref", "v1"], ["a", "b"], "node"],
    ["typed", ["ref", "v1"], ["a"], ["sub", "node"]],
    ["merge", [["a", ["lit", 1]], ["b", ["ref", "v1"]]]],
    ["fill", [[["a", "b"], ["lit", 1]]], {"a": {"b": 0}}],
]
ACTIONS = [
    ["begin", ""],
    ["open_top", "", ["chunks", "v2@3"]],
    ["advance", "/1:sub"],
    ["start", "", "a", ["lit", 1], None, 2],
    ["outcome", "/1:a", "v4", {"kind": "done", "output": ["lit", 1], "state": "v4s"}],
    ["receive", "", "a", {"output": ["lit", 1], "seen": "v1", "state": "v4s"}],
    ["close", ""],
    ["unpack", "/1:each"],
    ["fill", "/1:each"],
    ["item", "/1:each/0"],
    ["forget_route", "", "/1:a/?0"],
    ["succeed", "", ["lit", 1], "v1", 3],
]


def stored(version=FORMAT, **fields):
    return json.dumps({"v": version, **fields})


def test_every_expression_and_action_is_stored_as_format_1_stored_it():
    assert {each[0] for each in EXPRESSIONS} == {kind.TAG for kind in get_args(ValueExpr)}
    assert {each[0] for each in ACTIONS} == {kind.TAG for kind in get_args(Action)}
    fields = {"agenda": ACTIONS, "output": dict(zip("abcdefghi", EXPRESSIONS, strict=True))}
    assert json.loads(write(read(Head, stored(1, **fields)))) == {"v": FORMAT, **fields}


def test_the_nulls_and_short_actions_of_format_1_read_as_defaults():
    scope = read(
        Scope, stored(1, kind="dag", running={"a": {"seen": None, "depth": 1}}, ready={"b": {"a": None}})
    )
    assert (scope.running["a"].state_before, scope.ready) == (None, {"b": {"a": None}})
    assert read(Head, stored(1, agenda=[["succeed", "", ["lit", 1], "v1"]])).pending[0].step == 0


@dataclass
class Before:
    count: int = 0


@dataclass
class After:
    total: int = stored_as("count", 0)
    labels: list[str] = field(default_factory=list)


def test_a_new_field_troubles_an_older_reader_only_where_it_is_used():
    assert read(After, write(Before(3))) == After(3)
    assert read(Before, write(After(3))) == Before(3)
    with pytest.raises(UnreadableRecord, match="'labels' of a Before") as caught:
        read(Before, write(After(3, ["new"])))
    assert caught.value.newer


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (TaskSpec, stored(FORMAT + 1)),
        (TaskSpec, stored(priority=1)),
        (TaskSpec, stored(input=["blob", "s3://b/k"])),
        (TaskSpec, stored(input=["key", ["ref", "v1", "checksum"], "k"])),
        (Outcome, stored(kind="sleeping")),
        (Outcome, stored(kind="asked", question={"slot": "paid"})),
        (Scope, stored(kind="race")),
        (Scope, stored(running={"a": {"cached": True}})),
        (Head, stored(agenda=[["notify", ""]])),
        (Head, stored(job={"tenant": "acme"})),
    ],
)
def test_whatever_is_unknown_counts_as_newer(kind, text):
    with pytest.raises(UnreadableRecord, match="newer release") as caught:
        read(kind, text)
    assert caught.value.newer


@pytest.mark.parametrize(
    "text", ['{"v":2,"cut', "[]", "{}", stored(input=[]), stored(input=["key"]), stored(input=7), '{"v":"2"}']
)
def test_whatever_is_malformed_counts_as_damaged(text):
    with pytest.raises(UnreadableRecord, match="damaged") as caught:
        read(TaskSpec, text)
    assert not caught.value.newer


def test_a_finished_node_is_read_only_when_it_is_used_and_is_otherwise_kept_as_it_is():
    done = {"old": {"depth": 1}, "new": {"cached": True}, "bad": {"output": 7}}
    scope = read(Scope, stored(done=done))
    scope.done["old"].depth += 1
    assert json.loads(write(scope))["done"] == done | {"old": {"depth": 2}}
    for name, complaint in (("new", "newer release"), ("bad", "damaged")):
        with pytest.raises(UnreadableRecord, match=complaint):
            scope.done[name]


def test_a_reader_that_only_shows_a_record_skips_the_fields_that_it_lacks():
    assert read(Summary, stored(step=4, progress=[1, 2]), skip_unknown=True) == Summary(step=4)
    entry = read(HistoryEntry, stored(done={"a": {"to": ["b"], "cached": True}}), skip_unknown=True)
    assert entry.done["a"].triggered == ["b"]
    assert EventRecord.read('["chunk","a",1,1,"t","s","data","more"]').data == "data"


@pytest.mark.parametrize(
    "hint", [Summary | Outcome, Sequence[Summary], tuple[str, ...], dict[int, str], Status]
)
def test_a_field_that_would_not_come_back_as_it_was_is_refused(hint):
    with pytest.raises(TypeError, match="A stored record cannot hold"):
        write(make_dataclass("Record", [("added", hint, None)])())


def test_a_default_that_is_not_empty_is_kept():
    kind = make_dataclass("Record", [("names", list[str], stored_as("n", ["a"]))])
    assert [read(kind, write(kind(names))).names for names in (["a"], [])] == [["a"], []]
    assert "n" not in json.loads(write(kind()))


@dataclass
class Nullable:
    keys: list[str] | None = field(default_factory=list)


@pytest.mark.parametrize("keys", [None, [], ["a"]])
def test_none_is_not_taken_for_an_empty_default(keys):
    assert read(Nullable, write(Nullable(keys))).keys == keys
