from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel

from orchestrator.graph.plan import END, START
from orchestrator.graph.workflow import Workflow


@dataclass
class User:
    name: str
    age: int


class Order(BaseModel):
    user: User
    extra: dict[str, Any] = {}


class Letter(BaseModel):
    to: User
    lang: str
    pages: int = 1


def send(letter: Letter) -> str: ...
def echo(text: str) -> str: ...
def size(text: str) -> int: ...


def sending(fields):
    return Workflow(Order, str).add_node("a", send).add_edge(START, "a", fields).add_edge("a", END)


def test_mappings_and_statics_make_an_assembly():
    flow = sending({"to.name": "user.name", ("to", "age"): ("user", "name", size)})
    plan = flow.set_static("a", "lang", "fr").compile().plan
    name, age = plan.edges[0].fields
    assert (name.source, name.target, name.extract) == (("user", "name"), ("to", "name"), None)
    assert (age.source, age.target, age.extract.fn) == (("user", "name"), ("to", "age"), size)
    assert plan.codec.decode(plan.assemblies["a"].skeleton) == Letter(to=User("", 0), lang="")
    assert plan.assemblies["a"].statics == ((("lang",), "fr"),)
    assert plan.dag and list(plan.assemblies) == ["a"] and not plan.assemblies["a"].expects


@pytest.mark.parametrize("fields", [{"lang": "extra.lang"}, {"lang": lambda order: "fr"}, {"": "extra.all"}])
def test_an_undecidable_mapping_is_checked_in_the_run(fields):
    expects = sending(fields).compile().plan.assemblies["a"].expects
    assert expects == ({(): Letter} if "" in fields else {("lang",): str})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lang": "user.nmae"}, "User has no field 'nmae'. Did you mean 'name'?"),
        ({"zzz": "user"}, "Letter has no field 'zzz'. Use one of ['to', 'lang', 'pages']"),
        ({"lang.code": "user.name"}, "Only dicts, models and dataclasses have fields"),
        ({"lang": "user.age"}, "'user.age' gives int, but 'lang' takes str"),
        ({"lang": ""}, "the whole value gives Order"),
        ({"lang": ("user", "name", size)}, "gives int, but 'lang' takes str"),
        ({"lang": echo}, "the extractor for 'lang' takes str, but gets Order"),
        ({"to": "user", "to.age": "user.age"}, "overlap"),
        ({"lang": "user..name"}, "is not a path"),
        (["lang"], "Pass a dict"),
    ],
)
def test_bad_mappings(problems, fields, message):
    assert message in problems(sending(fields))[0]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [("lang", "fr", "overlap"), ("pages", "two", "'pages'"), ("zzz", 1, "has no field")],
)
def test_bad_statics(problems, path, value, message):
    (problem,) = problems(sending({"lang": "user.name"}).set_static("a", path, value))
    assert message in problem


def test_a_whole_input_excludes_any_other(problems):
    flow = Workflow(str, dict).add_node("a", lambda value: value).add_edge(START, "a")
    (problem,) = problems(flow.add_edge("a", END).add_edge(START, END, {"text": ""}))
    assert "gets the whole value from 'a' and 'text' from START" in problem


def test_control_and_data_can_be_separate():
    flow = Workflow(str, str).add_node("a", size).add_node("b", echo).add_edge(START, "a")
    flow.add_edge("a", "b", data=False).add_edge(START, "b", control=False).add_edge("b", END)
    assert [(e.control, e.data) for e in flow.compile().plan.edges_into["b"]] == [
        (True, False),
        (False, True),
    ]


def test_data_alone_starts_nothing(problems):
    flow = Workflow(str, str).add_node("a", echo).add_edge(START, "a", control=False)
    found = problems(flow.add_edge("a", END, control=False))
    assert [each.split(".")[0] for each in found] == ["Nothing leaves START", "Nothing enters END"]


def test_a_loop_through_data_is_a_loop(problems):
    flow = Workflow(str, str).add_node("a", echo).add_node("b", echo).add_edge(START, "a", data=False)
    flow.add_edge("a", "b").add_edge("b", "a", control=False).add_edge("b", END)
    assert "the loop 'a' -> 'b' -> 'a'" in problems(flow)[0]


def test_a_branch_carries_no_data():
    flow = Workflow(int, str).add_node("a", echo).add_branch(START, lambda number: "a", ["a"])
    assert not flow.add_edge("a", END).compile().plan.branches[0].data
