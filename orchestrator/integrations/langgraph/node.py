"""The graph of ours that runs a LangGraph graph: one node calls it, and another asks its questions."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Annotated, Any, cast
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langchain_core.utils.json_schema import dereference_refs
from langgraph.store.base import IndexConfig, TTLConfig
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Secret, WithJsonSchema

from orchestrator import END, START, Context, Each, Graph, InnerGraph, Meter, to_jsonable

from . import drawing, sources
from .leg import Ending, Leg
from .metering import UsageHandler
from .node_cache import cached_for
from .parts import messages_in
from .request import RESERVED, CommandRequest, RunRequest
from .store import MemoryBackedStore

CALL, QUESTIONS = "graph", "questions"
"""The keys of the two nodes."""


@dataclass
class Question:
    call: str
    """Names the whole call of the graph, through all of its legs."""
    info: Any
    id: str | None = None
    """LangGraph's id of the interrupt. A breakpoint has none."""
    schema: Any = None


@dataclass
class Dismissed:
    """The answer to a question that a later turn of the thread has made needless."""


@dataclass
class Answer:
    call: str
    id: str | None
    value: Any | Dismissed
    masked: bool = False
    """The value is inside a `Secret`, because a run's attempts show what its nodes take and give."""

    def given(self) -> Any:
        return cast(Secret[Any], self.value).get_secret_value() if self.masked else self.value


def ask(question: Question, ctx: Context) -> Answer:
    kind: Any = Any
    if question.schema:
        schema = {key: value for key, value in dereference_refs(question.schema).items() if key != "$defs"}
        kind = Annotated[Any, WithJsonSchema(schema)]
    value = ctx.interrupt(question.info, type=kind, default=Dismissed(), key=question.id or "breakpoint")
    has_secret = '"writeOnly": true' in json.dumps(to_jsonable(question.schema))
    masked = has_secret and not isinstance(value, Dismissed)
    return Answer(question.call, question.id, Secret(value) if masked else value, masked)


@dataclass
class GraphNode:
    """Calls a LangGraph graph. One that is `served` keeps its checkpoints with the run's thread."""

    source: Any
    served: bool
    store_ttl: TTLConfig | None = None
    store_index: IndexConfig | None = field(default=None, repr=False)

    async def invoke(self, value: Any, ctx: Context) -> Any:
        return await self._call(value, ctx, RunRequest.of(ctx.options))

    async def stream(self, value: Any, ctx: Context) -> AsyncIterator[Any]:
        """The result is one chunk. Tokens are `progress` events, since they do not add up to the result."""
        request = RunRequest.of(ctx.options)
        if not request.stream_mode:
            request.stream_mode, request.stream_subgraphs = ["messages-tuple", "custom"], True
        yield await self._call(value, ctx, request)

    def describe_inner_graph(self) -> InnerGraph:
        inner = drawing.describe(self.source)
        inner.details["langgraph"]["store_ttl"] = self.store_ttl
        return inner

    async def _call(self, value: Any, ctx: Context, request: RunRequest) -> Any:
        answers: list[Answer] = value if _is_list_of(Answer, value) else []
        call = answers[0].call if answers else ctx.idempotency_key
        if answers:
            resume = {answer.id: answer.given() for answer in answers if answer.id}
            command = CommandRequest(resume=resume) if resume else None
            value = None
            request = request.model_copy(
                update={"command": command, "checkpoint": None, "strict_resume": False}
            )
        run_id = ctx.run_id.rpartition("~")[2]
        on_thread = self.served and ctx.thread is not None
        thread = (ctx.thread or run_id) if self.served else call
        leg = Leg(
            ctx.idempotency_key,
            thread,
            run_id,
            value,
            request,
            ctx.thread_records if on_thread else ctx.records,
        )
        dismissed = any(isinstance(answer.value, Dismissed) for answer in answers)
        ending = await asyncio.to_thread(leg.last_ending, only_own=not dismissed, goes_on=bool(answers))
        if ending is None:
            # LangGraph would take a new input for a repeat, if its run had the id of the thread's latest.
            unique = (
                run_id
                if request.assistant_id
                else str(UUID(bytes=blake2b(call.encode(), digest_size=16).digest()))
            )
            ending = await self._run(leg, _config(request, ctx, thread, unique), ctx)
        if ending["next"] and not dismissed:
            return _questions(call, ending)
        if request.update_state:
            return ending["checkpoint"]
        if request.assistant_id and on_thread:  # The whole state in each turn's result would be quadratic.
            return {"checkpoint": ending["checkpoint"], "messages": to_jsonable(_reply(ending["output"]))}
        output = ending["output"]
        if ending["interrupts"]:
            output = {**(output or {}), "__interrupt__": to_jsonable(ending["interrupts"])}
        return to_jsonable(output) if self.served else output

    async def _run(self, leg: Leg, config: RunnableConfig, ctx: Context) -> Ending:
        request, store = leg.request, MemoryBackedStore(ctx.memory, self.store_ttl, self.store_index)
        access = "threads.update" if request.update_state else "threads.create_run"
        async with sources.opened(self.source, config, store, request.context, access) as graph:
            own = graph.store
            if isinstance(own, InMemoryStore) and own.index_config:
                store = MemoryBackedStore(ctx.memory, self.store_ttl, own.index_config)
            # A store in a worker's memory would differ from one worker to the next.
            kept = store if own is None or isinstance(own, InMemoryStore) else own
            graph = graph.copy({"checkpointer": leg.checkpointer, "store": kept, "auto_validate": False})
            config["callbacks"] = [usage := UsageHandler(Meter.of(ctx))]
            try:
                with cached_for(ctx.tenant, graph):
                    return await leg.run(graph, config, _context(graph.context_schema, request))
            finally:
                await usage.finish()


def wrapped(node: GraphNode, **policy: Any) -> Graph[Any, Any]:
    graph: Graph[Any, Any] = Graph(Any, Any)
    graph.add_node(CALL, node, **policy).add_node(QUESTIONS, Each(ask), queue=policy.get("queue"))
    graph.add_edge(START, CALL).add_branch(CALL, _next, [QUESTIONS, END]).add_edge(QUESTIONS, CALL)
    return graph


def _next(output: Any) -> str:
    return QUESTIONS if _is_list_of(Question, output) else END


def _is_list_of(kind: type, value: Any) -> bool:
    return type(value) is list and bool(value) and isinstance(value[0], kind)


def _reply(output: Any) -> list[Any]:
    """The messages since the user's latest."""
    messages = list(messages_in(output))
    asked = [at for at, message in enumerate(messages) if message.type == "human"]
    return messages[asked[-1] + 1 :] if asked else messages[-1:]


def _questions(call: str, ending: Ending) -> list[Question]:
    asked = [
        Question(call, to_jsonable(each.value), each.id, each.response_schema)
        for each in ending["interrupts"]
    ]
    return asked or [Question(call, {"before": ", ".join(ending["next"])})]


def _config(request: RunRequest, ctx: Context, thread: str, run_id: str) -> RunnableConfig:
    given = request.config
    named = {"thread_id": thread, "run_id": run_id, "graph_id": ctx.graph}
    named["assistant_id"] = request.assistant_id or ctx.graph
    both = (request.context if isinstance(request.context, dict) else {}) | given.configurable
    configurable = {key: value for key, value in both.items() if not str(key).startswith(RESERVED)} | named
    if request.user is not None:
        user = sources.User(request.user, request.user)
        configurable |= {"langgraph_auth_user": user, "langgraph_auth_user_id": request.user}
    config: Any = given.model_dump(exclude_none=True, exclude={"configurable"})
    config["metadata"] = given.metadata | request.metadata | named
    config["configurable"] = configurable
    return cast(RunnableConfig, config)


def _context(schema: Any, request: RunRequest) -> Any:
    """Without one of its own, a run's context is those of its configurable values that the schema has.

    If there are none and the schema needs some, it has no context, as in a plain call.
    """
    if request.context is not None or schema is None:
        return request.context
    given = request.config.configurable
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    names = schema.model_fields if is_model else getattr(schema, "__dataclass_fields__", None)
    names = getattr(schema, "__annotations__", {}) if names is None else names
    if values := {key: value for key, value in given.items() if key in names}:
        return values
    try:
        return schema()
    except (TypeError, ValueError):
        return None
