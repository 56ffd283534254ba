"""Agents that work on one conversation: in a row, side by side, in a loop, or under a supervisor."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

from orchestrator import (
    END,
    START,
    Budget,
    CompiledGraph,
    Context,
    Graph,
    GraphError,
    MaxStepsExceeded,
    Passthrough,
)
from orchestrator.callables import wraps_async

from ..messages import Message
from ..tools import repeated
from .actions import action_of, action_tool
from .agent import Agent
from .base import AgentPlacement, BaseAgent, check_count
from .history import AUTHOR
from .state import AgentState, Input, Progress, add_input
from .stopped_calls import calls_of_stopped_members

# The keys of a team's own nodes. The parentheses keep them apart from its members' names.
BEGIN, ROUND, JOIN = "(begin)", "(round)", "(join)"

_TURN = "(turn) "
"""With a run's id, the key in `AgentState.progress` of the thread's last turn that got to the team's members.

The next turn's input sets its `iteration` to the number of messages that the turn left.
"""


class Team(BaseAgent):
    """An agent whose members are subgraphs that work on the team's state.

    All members share one conversation. A member's model sees the other members' messages as reports from the
    user (see `history.conversation_for`).
    """

    def __init__(
        self, name: str, agents: Sequence[BaseAgent], description: str, budget: Budget | None = None
    ) -> None:
        check_agents(name, agents)
        self._name, self.agents = name, list(agents)
        if twice := repeated(self._names()):
            raise GraphError(f"Two agents in {name!r} are named {twice!r}. Rename one of them.")
        super().__init__(name, description, budget)

    def _names(self) -> list[str]:
        return [self.name, *(name for agent in self.agents for name in agent._names())]

    @property
    def _queue(self) -> str | None:
        return self.agents[0]._queue

    def _start(self, placement: AgentPlacement) -> Graph[Any, Any]:
        """A new graph with the edge from `START` to `BEGIN`, the node that resets the team's progress."""

        def reset(_: Any, state: AgentState) -> Any:
            state.progress[self.name] = Progress()

        def take_input(given: Input, state: AgentState) -> Any:
            turns = {
                key: Progress(iteration=each.iteration or len(state.messages))
                for key, each in state.progress.items()
                if key.startswith(_TURN)
            }
            add_input(given, state)
            state.progress |= turns
            reset(given, state)

        graph = placement.graph()
        if placement.standalone:
            graph.add_node(BEGIN, _begin_turn, before=take_input, queue=self._queue)
        else:
            graph.add_node(BEGIN, Passthrough(), before=reset)
        return graph.add_edge(START, BEGIN)

    def _member(
        self, agent: BaseAgent, placement: AgentPlacement, in_parallel: bool = False
    ) -> CompiledGraph[Any, Any]:
        return agent._build(
            AgentPlacement((*placement.path, agent.name), placement.in_parallel or in_parallel)
        )

    def _in_a_row(self, graph: Graph[Any, Any], placement: AgentPlacement, first: str, then: str) -> None:
        """Chain the members between the nodes `first` and `then`. An exit or a break skips to `then`."""
        names = [agent.name for agent in self.agents]
        graph.add_edge(first, names[0]).add_edge(names[-1], then)
        for agent in self.agents:
            graph.add_node(agent.name, self._member(agent, placement))
        for name, following in pairwise(names):
            graph.add_branch(name, _unless_stopped, {"on": following, "stop": then})

    def _count_round(self, state: AgentState) -> int:
        progress = state.progress[self.name]
        progress.iteration += 1
        return progress.iteration


class SequentialAgent(Team):
    """Runs `agents` one after another on one conversation, and gives the last agent's answer.

    An agent that calls `exit_tool` ends the sequence early. `name` names the team's graph, and `description`
    is what another agent is told about the team.
    """

    def __init__(
        self, name: str, agents: Sequence[BaseAgent], *, description: str = "", budget: Budget | None = None
    ) -> None:
        super().__init__(name, agents, description, budget)

    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        graph = self._start(placement)
        self._in_a_row(graph, placement, BEGIN, END)
        return placement.compile(graph, 1 + len(self.agents), self._budget)


class ParallelAgent(Team):
    """Runs `agents` side by side, each on the conversation so far.

    The answer has one text block from each agent, in the order of `agents`. `name` names the team's graph,
    and `description` is what another agent is told about the team.
    """

    def __init__(
        self, name: str, agents: Sequence[BaseAgent], *, description: str = "", budget: Budget | None = None
    ) -> None:
        super().__init__(name, agents, description, budget)

    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        def join(answers: dict[str, Message]) -> Message:
            texts = [answers[agent.name].text for agent in self.agents]
            answer = Message.assistant(*(f"{text}\n\n" for text in texts[:-1]), texts[-1])
            actions = [action_of(each) for each in answers.values()]
            answer.extra[AUTHOR] = self.name
            if stop := next((each for each in ("exit", "break") if each in actions), None):
                answer.extra["action"] = stop
            return answer

        graph = self._start(placement).add_node(JOIN, Passthrough(), before=join).add_edge(JOIN, END)
        for agent in self.agents:
            graph.add_node(
                agent.name, self._member(agent, placement, in_parallel=True), output_key=agent.name
            )
            graph.add_edge(BEGIN, agent.name).add_edge(agent.name, JOIN)
        return placement.compile(graph, 3, self._budget)


class LoopAgent(Team):
    """Runs `agents` one after another, round after round, and gives the last answer.

    The loop ends when an agent calls `break_loop_tool` or `exit_tool`, when `until(answer, state)` is true
    after a round, or after `max_iterations` rounds. `max_iterations=None` sets no limit. `until` cannot be
    async.

    `name` names the team's graph, and `description` is what another agent is told about the team.
    """

    def __init__(
        self,
        name: str,
        agents: Sequence[BaseAgent],
        *,
        max_iterations: int | None = 10,
        until: Callable[[Message, AgentState], bool] | None = None,
        description: str = "",
        budget: Budget | None = None,
    ) -> None:
        self._limit = sys.maxsize if max_iterations is None else check_count(max_iterations, "max_iterations")
        if until and wraps_async(until):
            raise GraphError(
                f"until= of {name!r} is a condition, so it cannot be async. Use break_loop_tool."
            )
        self._until = until
        super().__init__(name, agents, description, budget)

    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        def close_round(answer: Message, state: AgentState) -> Message:
            over = self._count_round(state) >= self._limit or action_of(answer)
            if action_of(answer) == "break":  # A break ends this loop only, and not a loop around it.
                del answer.extra["action"]
            if over or (self._until and self._until(answer, state)):
                del state.progress[self.name]
            return answer

        def again(_: Message, state: AgentState) -> str:
            return first if self.name in state.progress else END

        first = self.agents[0].name
        graph = self._start(placement).add_node(ROUND, Passthrough(), before=close_round)
        self._in_a_row(graph, placement, BEGIN, ROUND)
        return placement.compile(
            graph.add_branch(ROUND, again, [first, END]),
            1 + self._limit * (len(self.agents) + 1),
            self._budget,
        )


class SupervisorAgent(Team):
    """A team in which `supervisor` hands the conversation to one of `agents` at a time.

    The supervisor gets the tool `transfer_to_agent`, which lists each agent's name and description. When the
    chosen agent has answered, the conversation goes back to the supervisor. The run ends when the supervisor
    answers without a transfer. It fails with `MaxStepsExceeded` at a transfer beyond `max_transfers`.

    `name` names the team's graph, and `description` is what another agent is told about the team.
    """

    def __init__(
        self,
        name: str,
        supervisor: Agent,
        agents: Sequence[BaseAgent],
        *,
        max_transfers: int = 20,
        description: str = "",
        budget: Budget | None = None,
    ) -> None:
        check_agents(name, agents)
        if not isinstance(supervisor, Agent):
            raise GraphError(f"The supervisor of {name!r} must be an Agent, not {supervisor!r}.")
        self._limit = check_count(max_transfers, "max_transfers")

        def transfer_to_agent(agent_name: str) -> str:
            return f"The conversation goes to {agent_name}, unless a later call of this reply named another."

        transfer_to_agent.__annotations__["agent_name"] = choice_of(agents)
        about = (
            f"Hand the conversation to one agent. It comes back to you when that is done.\n{roster(agents)}"
        )
        transfer = action_tool("transfer", transfer_to_agent, description=about)
        super().__init__(name, [supervisor._with_tool(transfer), *agents], description, budget)

    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        def count(answer: Message, state: AgentState) -> Message:
            if self._count_round(state) > self._limit:
                raise MaxStepsExceeded(
                    f"{self.name!r} made {self._limit} transfers and has no answer yet. Raise max_transfers."
                )
            return answer

        def delegates(answer: Message) -> str:
            return ROUND if action_of(answer) == "transfer" else END

        def chosen(answer: Message) -> str:
            return str(answer.extra["arguments"]["agent_name"])

        supervisor, *workers = (agent.name for agent in self.agents)
        graph = (
            self._start(placement).add_node(ROUND, Passthrough(), before=count).add_edge(BEGIN, supervisor)
        )
        for agent in self.agents:
            graph.add_node(agent.name, self._member(agent, placement))
        graph.add_branch(supervisor, delegates, [ROUND, END]).add_branch(ROUND, chosen, workers)
        for worker in workers:
            graph.add_branch(worker, _unless_stopped, {"on": supervisor, "stop": END})
        return placement.compile(graph, 3 + 3 * self._limit, self._budget)


def check_agents(name: str, agents: Sequence[BaseAgent]) -> None:
    """Raise `GraphError` unless `agents` is a list of at least one agent."""
    if (
        not isinstance(agents, list | tuple)
        or not agents
        or not all(isinstance(a, BaseAgent) for a in agents)
    ):
        raise GraphError(f"{name!r} needs a list of at least one agent, not {agents!r:.200}.")


def choice_of(agents: Sequence[BaseAgent]) -> Any:
    """The `Literal` of the agents' names, as the type of a tool's parameter."""
    return Literal[tuple(agent.name for agent in agents)]


def roster(agents: Sequence[BaseAgent]) -> str:
    """The agents' names and descriptions, as a list for a model to choose from."""
    return "\n".join(f"- {agent.name}: {agent.description}".removesuffix(": ") for agent in agents)


def _begin_turn(_: Any, ctx: Context) -> Any:
    """Add the tool calls that a stopped turn has left out of the conversation, before this turn's input."""
    if ctx.thread is not None:
        progress = ctx.state.progress
        for key in [key for key in progress if key.startswith(_TURN)]:
            place = progress.pop(key).iteration
            ctx.state.messages[place:place] = calls_of_stopped_members(key.removeprefix(_TURN), ctx)
        progress[_TURN + ctx.run_id] = Progress()


def _unless_stopped(answer: Message) -> str:
    return "stop" if action_of(answer) else "on"
