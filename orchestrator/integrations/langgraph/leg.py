"""Runs one leg of a LangGraph graph, or goes on with one whose attempt was lost."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypedDict, cast
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.types import Command, Interrupt, StateSnapshot

from orchestrator import InnerEvent, InvalidInput, NodeRecords

from . import answers, serde
from .archive import NO_TASK, Addition, Saved, Write, finished_tasks
from .cache import RecordCache
from .checkpointer import Checkpointer
from .parts import Namespace
from .progress import KEY, Progress
from .recorder import Recorder
from .request import RunRequest
from .shapes import Graph, Shape
from .writer import Writer


class Ending(TypedDict):
    output: Any
    checkpoint: dict[str, str] | None
    interrupts: list[Interrupt]
    next: list[str]
    """The nodes that are left to run, if the graph has stopped at a question or a breakpoint."""


@dataclass
class Leg:
    id: str
    thread: str
    run_id: str
    input: Any
    request: RunRequest
    records: NodeRecords

    def __post_init__(self) -> None:
        self._cache = RecordCache(self.records)
        self.checkpointer = Checkpointer(self._cache, [self.run_id, self.id])
        self._archive = self.checkpointer.archive(self.thread)
        # A context often holds credentials. It is configurable too, but LangGraph itself never saves one.
        if isinstance(context := self.request.context, dict):
            self.checkpointer.unsaved = context.keys() - self.request.config.configurable.keys()

    def last_ending(self, *, only_own: bool, goes_on: bool) -> Ending | None:
        """That of this leg or, unless `only_own`, of the thread's latest. Call it first. It blocks.

        A leg that `goes_on` from an earlier one raises `InvalidInput` if nothing of that is stored.
        """
        self._archive.prefetch(KEY)
        record = self._cache.get(self._archive.key(KEY))
        if record and record["leg"] == self.id:
            self._progress = Progress.of(record)
        else:
            self._progress = Progress(self.id, follows_unfinished=bool(record and not record["ending"]))
        if goes_on and record is None:
            raise InvalidInput(
                "A fork has none of LangGraph's checkpoints, so it cannot take the answer. "
                "Start a run on the thread from an earlier checkpoint instead."
            )
        ending = self._progress.ending if only_own else record and record["ending"]
        return self.checkpointer.pieces.get([ending])[0] if ending else None

    async def run(self, graph: Graph, config: RunnableConfig, context: Any) -> Ending:
        """`graph` has this leg's checkpointer."""
        request, progress = self.request, self._progress
        self._graph, self._config = graph, config
        self._writer = Writer(self.records, self._cache, progress, self._archive.key(KEY))
        try:
            if request.rollback:
                self._archive.roll_back(request.rollback)
            if progress.failure:
                self._archive.roll_back([progress.failure])
                progress.failure = None
            await asyncio.to_thread(self._undo_unsafe_step)
            for stream in sorted(progress.open):
                self._writer.log(InnerEvent("attempt_retracted", stream=progress.stream_id(stream)))
            progress.open.clear()
            limit = config.get("recursion_limit") or (graph.config or {}).get("recursion_limit")
            self._recorder = recorder = Recorder(
                self.thread, request, self.checkpointer, self._writer, progress, Shape(graph), limit
            )
            try:
                ending = await self._call(context, limit)
            except Exception:
                await self._save_failure()
                raise
            # Nothing is awaited from here to the flush, so the ending is saved with all that was held.
            progress.ending = recorder.parts.ref(ending)
            progress.entered, progress.open, progress.untracked = {}, set(), {}
            if request.assistant_id:
                recorder.parts.log("result", (), ending, None)
            self.checkpointer.release_all()
            await self._writer.flush()
            return ending
        finally:
            self._writer.close()

    async def _call(self, context: Any, limit: int | None) -> Ending:
        graph, request, recorder = self._graph, self.request, self._recorder
        if request.only_rollback:
            return Ending(output=None, checkpoint=None, interrupts=[], next=[])
        given, config = await self._starting_point(limit)
        if update := request.update_state:
            made = await graph.aupdate_state(config, update.values, update.as_node)
            await self._add_missing_views(made["configurable"]["checkpoint_ns"])
            return Ending(output=None, checkpoint=made["configurable"], interrupts=[], next=[])
        async with aclosing(self._stream(given, config, context)) as parts:
            async for ns, mode, data in parts:
                await recorder.take(ns, mode, data)
        await self._add_missing_views("")
        state = await self._add_live_views() if recorder.has_next else None
        latest = self.checkpointer.saved(self.thread, "")
        output = recorder.values
        if isinstance(output, dict) and not isinstance(graph.output_channels, str):
            output = {channel: output[channel] for channel in graph.output_channels if channel in output}
        elif state and state.interrupts:
            output = None
        return Ending(
            output=output,
            checkpoint=latest and {"thread_id": self.thread, "checkpoint_ns": "", "checkpoint_id": latest.id},
            interrupts=list(state.interrupts) if state else [],
            next=list(state.next) if state else [],
        )

    async def _stream(
        self, given: Any, config: RunnableConfig, context: Any
    ) -> AsyncGenerator[tuple[Namespace, str, Any], None]:
        request = self.request
        asked = ["messages" if mode == "messages-tuple" else mode for mode in request.stream_mode]
        options: dict[str, Any] = {
            "stream_mode": list({"debug", "values", *asked} - {"tasks", "checkpoints", "events"}),
            "subgraphs": True,
            "context": context,
            "interrupt_before": request.interrupt_before,
            "interrupt_after": request.interrupt_after,
            "durability": "exit" if request.durability == "exit" else None,
        }
        if "events" not in asked:
            async with aclosing(cast(Any, self._graph.astream(given, config, **options))) as parts:
                async for part in parts:
                    yield part
            return
        async with aclosing(cast(Any, self._graph.astream_events(given, config, **options))) as events:
            async for event in events:
                if event["parent_ids"] or event["event"] not in ("on_chain_stream", "on_chain_end"):
                    yield (), "events", event
                elif event["event"] == "on_chain_end":
                    yield (), "events", {**event, "data": {"output": self._recorder.values}}
                else:
                    ns, mode, data = event["data"]["chunk"]
                    yield ns, mode, data
                    if mode in asked and self._recorder.parts.wants("events", ns):
                        yield (), "events", {**event, "data": {"chunk": [mode, data]}}

    # Where to begin

    async def _starting_point(self, limit: int | None) -> tuple[Any, RunnableConfig]:
        """The input and the config with which to call the graph."""
        progress, request = self._progress, self.request
        config = self._config.copy()
        latest = await self._graph.aget_state(config) if self._needs_state() else None
        for ns, values in progress.untracked.items():
            self.checkpointer.extra_writes[ns] = [Write(NO_TASK, *each) for each in values.items()]
        resumes = request.command is not None and request.command.resume is not None
        self.checkpointer.hides_stale_answers = resumes
        if progress.applied:
            # A graph that reads `remaining_steps` must get the same number as it would have.
            manages = not all(isinstance(each, BaseChannel) for each in self._graph.channels.values())
            if manages and limit and latest and latest.metadata and progress.first_step is not None:
                config["recursion_limit"] = max(
                    limit - (latest.metadata["step"] + 1 - progress.first_step), 1
                )
            return None, config
        given = request.command.command() if request.command else self.input
        address = request.checkpoint.model_dump(exclude_none=True) if request.checkpoint else {}
        address.pop("thread_id", None)
        if checkpoint_id := address.get("checkpoint_id"):
            ns = address.get("checkpoint_ns", "")
            if not await asyncio.to_thread(self.checkpointer.saved, self.thread, ns, checkpoint_id):
                raise InvalidInput(f"The thread has no checkpoint {checkpoint_id!r:.80}.")
            newest = await asyncio.to_thread(self.checkpointer.saved, self.thread, "")
            # A resume at the latest checkpoint means the same without its id.
            address = {} if resumes and newest and newest.id == checkpoint_id else address
        if address.get("checkpoint_id") or address.get("checkpoint_ns"):
            config["configurable"] = config["configurable"] | address
            # In its first step, LangGraph keeps what it knows of a replay in memory alone.
            self._recorder.saver.holds_all = True
        elif resumes and latest:
            given = self._answering(given, latest)
        return given, config

    def _needs_state(self) -> bool:
        progress, request = self._progress, self.request
        checks_answer = progress.entered or progress.follows_unfinished or request.strict_resume
        return progress.applied or bool(request.command and checks_answer)

    def _answering(self, command: Command[Any], state: StateSnapshot) -> Command[Any]:
        """Tie a bare answer to its question, or a subgraph that has gone on would use it again."""
        asked = [each.id for each in state.interrupts]
        if not asked and self._progress.entered and (latest := self.checkpointer.saved(self.thread, "")):
            writes = self.checkpointer.writes(self.thread, "", latest.id)
            refs = [write.value for write in writes if write.channel == "__interrupt__"]
            asked = [each.id for found in self.checkpointer.pieces.get(refs) for each in found]
        answer = command.resume
        if self.request.strict_resume and not self._progress.entered:
            answers.check_strictly(answer, asked)
        # With several questions open, LangGraph itself refuses a bare answer.
        may_have_gone_on = self._progress.entered or (self._progress.follows_unfinished and len(asked) == 1)
        if not (answers.is_bare(answer) and asked and may_have_gone_on):
            return command
        return Command(resume=dict.fromkeys(asked, answer), update=command.update, goto=command.goto)

    def _undo_unsafe_step(self) -> None:
        """Go back to before the current step, if a subgraph with a memory of its own has yet to begin in it.

        Told to go on, such a subgraph would take its previous call for this one, and ignore its input.
        """
        progress, archive = self._progress, self._archive
        if not (progress.applied and progress.entered and (latest := archive.checkpoint(""))):
            return
        additions = archive.additions("", latest.id)
        finished = finished_tasks(self.checkpointer.writes(self.thread, "", latest.id))
        views = [each.data[1] for each in additions if each.kind == "view"]
        nodes = {name for task_id, name, *_ in (views[-1] if views else ()) if task_id not in finished}
        if not any(
            ns.partition("|")[0] in nodes and ns not in progress.entered and archive.checkpoint(ns)
            for ns in archive.lasting_namespaces()
        ):
            return
        archive.roll_back([latest.id])
        progress.open.update(range(progress.step_stream, progress.streams + 1))
        progress.applied = serde.loads(latest.metadata)["source"] != "input"
        progress.entered = {"": latest.parent} if progress.applied and latest.parent else {}
        progress.untracked = {"": progress.untracked.get("", {})} if progress.applied else {}

    # How to end

    async def _save_failure(self) -> None:
        """Leave the thread as LangGraph does after an error. A retry undoes that, as if it had crashed.

        LangGraph's own way on would lose an unused answer, and skip the routing of a node whose edge failed.
        """
        saver = self._recorder.saver
        saver.save_due()
        saver.holds_all = True
        saver.forget_stops()
        with suppress(Exception):  # The graph's own error is the one to report.
            await self._add_missing_views("")
            await self._add_live_views()
        self._progress.failure = uuid4().hex
        self.checkpointer.release_all(self._progress.failure)
        await self._writer.flush()

    async def _add_missing_views(self, ns: str) -> None:
        """For the checkpoints that no stream has shown, such as those of `update_state`."""
        held = self.checkpointer.held(self.thread, ns)
        viewed = {item.id for item in held if isinstance(item, Addition) and item.kind == "view"}
        for checkpoint_id in [item.id for item in held if isinstance(item, Saved) and item.id not in viewed]:
            where = {"thread_id": self.thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
            state = await self._graph.aget_state({"configurable": where})
            tasks = [(task.id, task.name, task.state is not None) for task in state.tasks]
            self._recorder.add_view(ns, checkpoint_id, state.values, tasks)

    async def _add_live_views(self) -> StateSnapshot:
        state = await self._graph.aget_state({"configurable": {"thread_id": self.thread}}, subgraphs=True)
        for each in _with_subgraphs(state):
            if checkpoint_id := (where := each.config["configurable"]).get("checkpoint_id"):
                self._recorder.add_view(where["checkpoint_ns"], checkpoint_id, each.values, None)
        return state


def _with_subgraphs(state: StateSnapshot) -> Iterator[StateSnapshot]:
    yield state
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot):
            yield from _with_subgraphs(task.state)
