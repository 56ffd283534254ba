import subprocess
import sys

import pytest

from orchestrator import Chain
from orchestrator.ai import Message, ModelError, Reasoning, ToolSpec, concat_messages
from orchestrator.ai.testing import ScriptedModel, tool_call


def search(query: str):
    """Find things."""


def test_a_call_overrides_the_run_which_overrides_what_is_bound():
    plain = ScriptedModel(lambda messages, options: "ok", temperature=0, top_p=1, extra_body={"a": 1})
    model = plain.bind(max_tokens=1, top_p=None).bind_tools([search, {"name": "other"}])

    def node(text: str, ctx) -> Message:
        return model.invoke(text, ctx, max_tokens=3)

    graph = Chain(str, Message).append(node, key="ask").compile()
    run_options = {"temperature": 1, "max_tokens": 2, "allowed_tools": ["other"], "user_id": 7}
    graph.invoke("Hi", options=run_options, node_options={"ask": {"extra_body": {"b": 2}}})
    assert plain.calls[0].options == {
        "temperature": 1,
        "max_tokens": 3,
        "extra_body": {"a": 1, "b": 2},
        "tools": [ToolSpec(name="other")],
    }
    assert plain.options == {"temperature": 0, "top_p": 1, "extra_body": {"a": 1}}
    with pytest.raises(TypeError, match="no option 'temprature'"):
        model.invoke("Hi", temprature=1)


def test_a_script_gives_the_same_reply_whole_and_streamed():
    model = ScriptedModel(
        [[Reasoning(text="Look it up."), " One  moment. ", tool_call("search", query="a b")]] * 2
    )
    whole, chunks = model.invoke("Hi"), list(model.stream("Hi"))
    assert concat_messages(chunks) == whole
    assert (whole.reasoning, whole.text, whole.finish_reason) == (
        "Look it up.",
        " One  moment. ",
        "tool_calls",
    )
    assert whole.tool_calls[0].parse_arguments() == {"query": "a b"}
    assert [chunk.text for chunk in chunks if chunk.text] == [" ", "One  ", "moment. "]
    assert [(call.messages, call.stream) for call in model.calls] == [
        ([Message.user("Hi")], s) for s in (False, True)
    ]
    with pytest.raises(ModelError, match="has 2 replies, and reply 3"):
        model.invoke("Hi")


def test_a_script_can_follow_the_turn_and_fail_midway():
    model = ScriptedModel(["first", ["half", OSError("cut")]], by="turn")
    assert [model.invoke("Hi").text for _ in range(2)] == ["first", "first"]
    chunks = model.stream([Message.user("Hi"), Message.assistant("first")])
    assert next(chunks).text == "half"
    with pytest.raises(OSError, match="cut"):
        next(chunks)


def test_streamed_lists_of_messages_join_place_by_place():
    def pieces(_: str):
        yield from [[Message.user("a"), None], [Message.user("b"), Message.system("c")]]

    graph = Chain(str, list[Message]).append(pieces).compile()
    assert graph.invoke("") == [Message.user("ab"), Message.system("c")]


WITHOUT_EXTRAS = """
import sys
sys.modules.update(openai=None, mcp=None, jinja2=None)
from orchestrator.ai import *
model = OpenAIChat("m", base_url="http://127.0.0.1:0/v1")
for use in (
    lambda: model.invoke(ChatTemplate(("user", "{a}")).format(a=1)),
    lambda: mcp_tools(["server"]),
    lambda: ChatTemplate(("user", "a"), format="jinja2"),
):
    try:
        use()
    except ImportError as error:
        print(str(error).split(": ")[-1])
"""


def test_the_package_imports_without_its_extras_and_names_the_one_that_is_missing():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS], text=True).splitlines()
    assert printed == [f"pip install 'pregel-orchestrator[{name}]'" for name in ("openai", "mcp", "jinja2")]
