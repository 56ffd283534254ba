"""LangGraph graphs for the tests of its server protocol. The words of a message say what `chat` does."""

from typing import TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt
from support import probe

from orchestrator import Chain
from orchestrator.integrations.langgraph import as_graph


class Echo(BaseChatModel):
    """Says the last message in capitals, word by word. Before "hold" it waits for the gate "go"."""

    _llm_type = "echo"

    def _generate(self, messages, stop=None, run_manager=None):
        raise NotImplementedError

    def _stream(self, messages, stop=None, run_manager=None):
        for place, word in enumerate(messages[-1].content.split()):
            if word == "hold":
                probe.record("held")
                probe.wait("go")
            yield ChatGenerationChunk(message=AIMessageChunk(" " * bool(place) + word.upper()))


def reply(state: MessagesState):
    get_stream_writer()({"heard": len(state["messages"])})
    if state["messages"][-1].content == "fail":
        raise ValueError("No redis://u:PRIVATE@db.\nTraceback (most recent call last):\n  PRIVATE")
    first, *rest = Echo().stream(state["messages"])
    whole = sum(rest, first)
    return {"messages": [AIMessage(whole.content, id=whole.id)]}


def approve(state: MessagesState):
    return {"messages": [AIMessage(f"approved: {interrupt({'question': 'Send?'})}")]}


def after_reply(state: MessagesState):
    return "approve" if "SEND" in state["messages"][-1].content else END


class Notes(TypedDict, total=False):
    text: str
    seen: dict


def note(state: Notes, config: RunnableConfig):
    given, item = config["configurable"], get_store().get(("notes",), "greeting")
    seen = {key: given.get(key) for key in ("tone", "graph_id", "langgraph_auth_user_id")}
    get_store().put(("notes", "by node"), "last", {"text": state["text"]})
    return {"seen": seen | {"stored": item and item.value}}


def check(state: Notes):
    return {"text": f"{state['text']}, {interrupt('Checked?')}" if state["text"] == "ask" else state["text"]}


builder = StateGraph(MessagesState).add_node(reply).add_node(approve).add_edge(START, "reply")
builder.add_conditional_edges("reply", after_reply, ["approve", END])
chat = builder.compile(name="chat")

nested = as_graph(
    StateGraph(Notes)
    .add_node("inner", StateGraph(Notes).add_node(check).add_edge(START, "check").compile())
    .add_node(note)
    .add_edge(START, "inner")
    .add_edge("inner", "note"),
    "nested",
)
native = Chain(str, str).append(str.upper, key="shout").compile(name="native")
