from __future__ import annotations

import datetime
import functools
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from orchestrator import Context, GraphError
from orchestrator.ai import Agent, ToolApproval, ToolCall, ToolError, ToolsNode, tool
from orchestrator.ai.testing import ScriptedModel


def run(made, **arguments):
    return made.run(ToolCall(name=made.name, arguments=arguments), "the context")


def test_the_schema_follows_the_signature_and_the_docstring():
    @tool
    def search(
        title: str,
        ctx: NotImportedAtRunTime,  # noqa: F821
        order: Literal["new", "old"] = "new",
        limit: Annotated[int, Field(ge=1, description="At most this many.")] = 5,
    ) -> str:
        """Find books.

        Searches titles only.

        Args:
            title (str): Words of the title,
                in any order.
            order: Which come first.

        Returns:
            title: Not a parameter.
        """
        return f"{title} {order} {limit} {ctx}"

    assert (search.name, search.description) == ("search", "Find books.\n\nSearches titles only.")
    assert search.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "description": "Words of the title, in any order."},
            "order": {
                "type": "string",
                "enum": ["new", "old"],
                "default": "new",
                "description": "Which come first.",
            },
            "limit": {"type": "integer", "minimum": 1, "default": 5, "description": "At most this many."},
        },
    }
    assert run(search, title="a") == "a new 5 the context"
    assert search("a", None) == "a new 5 None"


@pytest.mark.parametrize(
    "docstring",
    [
        "Do it.\n\n:param int a: The first\n    one.\n:returns: Nothing.",
        "Do it.\n\nParameters\n----------\na : int\n    The first\n    one.\n\nReturns\n---\na\n  No.",
    ],
)
def test_other_docstring_styles(docstring):
    def act(a: int): ...

    act.__doc__ = docstring
    assert tool(act).description == "Do it."
    assert tool(act).parameters["properties"]["a"]["description"] == "The first one."


def test_arguments_arrive_as_their_types_whatever_their_names():
    class Place(BaseModel):
        city: str

    @tool(name="book-trip")
    def book(schema: Place, _day: datetime.date, json=None, self: int = Field(2, description="Seats.")):
        return schema, _day, json, self

    assert book.parameters["properties"]["self"] == {"type": "integer", "default": 2, "description": "Seats."}
    given = run(book, schema={"city": "Oslo"}, _day="2026-01-02", json=[1])
    assert given == (Place(city="Oslo"), datetime.date(2026, 1, 2), [1], 2)
    with pytest.raises(
        ToolError, match=r"'book-trip'.*schema.city: Field required.*_day: Field required"
    ) as caught:
        run(book, schema={}, seats=1)
    assert "seats: Extra inputs" in str(caught.value)


def test_what_a_partial_has_bound_is_hidden_from_the_model():
    def fetch(path: str, token: str):
        return path + token

    made = tool(functools.partial(fetch, token="secret"))
    assert (made.name, list(made.parameters["properties"])) == ("fetch", ["path"])
    assert run(made, path="a") == "asecret"
    with pytest.raises(ToolError):
        run(made, path="a", token="mine")


def test_mistakes_are_named_when_the_tool_is_made():
    def spread(*words: str): ...
    def opaque(lock: functools.partial): ...
    def fine(): ...
    def method(self, query: str): ...
    def misnamed(context: Context): ...

    for make, message in [
        (lambda: tool(spread), "'words' cannot be passed by name"),
        (lambda: tool(opaque), "'opaque' cannot be described"),
        (lambda: tool(lambda: 1), "cannot be named '<lambda>'"),
        (lambda: tool("search"), "a name as name="),
        (lambda: tool(method), "pass instance.method"),
        (lambda: tool(misnamed), "'context' must be named ctx"),
        (lambda: ToolsNode(fine), "Tools go in a list"),
        (lambda: ToolsNode([Agent("a", ScriptedModel([]))]), r"Pass agent\.as_tool"),
        (lambda: ToolsNode([fine], middleware=[ToolApproval]), "is a class"),
        (lambda: ToolsNode([fine], middleware=[ToolApproval(["fien"])]), "no tool 'fien'"),
        (lambda: ToolsNode([fine, fine]), "Two tools are named 'fine'"),
        (lambda: ToolsNode([fine], on_error="raise"), "'result' or 'fail'"),
        (lambda: ToolsNode([fine], middleware=[fine]), "none of before_tool"),
    ]:
        with pytest.raises(GraphError, match=message):
            make()
