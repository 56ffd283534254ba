"""Pydantic AI's own suite for durable engines, on the records of a real task."""

import asyncio
from typing import Any

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from orchestrator import Chain, Client, Context, RunFailed
from orchestrator.integrations.pydantic_ai.durability import Durability
from orchestrator.integrations.pydantic_ai.journal import Journal


class Watched:
    """A context that lists the units which have a record, and hides the records that are `lost`."""

    def __init__(self, ctx, run, lost):
        self._ctx, self._run, self._lost = ctx, run, lost

    def __getattr__(self, name):
        return getattr(self._ctx, name)

    async def aonce(self, key, fn):
        record = await self._ctx.aonce(f"{key} anew" if key in self._lost else key, fn)
        self._run.units.append(key)
        return record


class Engine:
    """Each attempt runs the agent and then fails, so `retry()` recovers it as after a crash."""

    name = "Orchestrator"

    def __init__(self):
        self.client = Client.local(Chain(Any, Any).append(self._attempt).compile("suite"))

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self._agent, self._lost = agent, ()
        return await self._ended(self.client.submit("suite", prompt))

    async def recover(self, run, *, after=None):
        self._lost = () if after is None else run.units[after:]
        return await self._ended(self.client.run(run.id).retry())

    async def _ended(self, run):
        with pytest.raises(RunFailed, match="the attempt is over"):
            await asyncio.to_thread(run.result)
        return self._seen

    async def _attempt(self, prompt, ctx: Context):
        self._seen = seen = EngineRun(ctx.run_id, "")
        try:
            with Journal(Watched(ctx, seen, self._lost)).active():
                seen.output = (await self._agent.run(prompt)).output
        except Exception as error:
            seen.output = error
        raise RuntimeError("the attempt is over")


class TestOrchestrator(DurableEngineSuite):
    @pytest.fixture
    def engine(self):
        engine = Engine()
        with engine.client:
            yield engine
