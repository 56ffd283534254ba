"""`PlanExecuteAgent`: plan, carry out the first step, and plan again."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from orchestrator import END, Budget, CompiledGraph, GraphError, MaxStepsExceeded, Passthrough

from ..messages import Message
from ..models import ChatModel
from .actions import action_of, action_tool
from .agent import Agent
from .base import AgentPlacement, BaseAgent, check_count
from .retry import ModelRetry
from .state import AgentState
from .teams import BEGIN, ROUND, Team

_INSTRUCTION = (
    "You plan the work on the user's request, and another agent carries it out one step at a time. "
    "Call `plan` with the steps that remain, each complete in itself. After each step you are asked again. "
    "Once the results are enough, call `respond` with the answer for the user."
)


def _plan(steps: Annotated[list[str], Field(min_length=1)]) -> str:
    """Set the steps that remain, in order. The first is carried out next."""
    return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))


def respond(response: str) -> str:
    """Give the final answer to the user."""
    return response


class PlanExecuteAgent(Team):
    """A team in which `model` makes a plan and `executor` carries out the plan's first step.

    After each step the model plans again, until it responds to the user instead. `replanner` is another model
    for the plans after the first. `instruction` is added to the planning prompt. `retry` and `queue` apply to
    the planning agents, as they do in `Agent`. The run fails with `MaxStepsExceeded` if a plan is left after
    `max_iterations` steps.

    `name` names the team's graph, and `description` is what another agent is told about the team.
    """

    def __init__(
        self,
        name: str,
        model: ChatModel,
        executor: BaseAgent,
        *,
        replanner: ChatModel | None = None,
        instruction: str = "",
        max_iterations: int = 10,
        retry: ModelRetry | None = None,
        queue: str | None = None,
        description: str = "",
        budget: Budget | None = None,
    ) -> None:
        if not isinstance(model, ChatModel) or not isinstance(replanner, ChatModel | None):
            raise GraphError(f"{name!r} needs a chat model to plan with, such as OpenAIChat(...).")
        self._limit = check_count(max_iterations, "max_iterations")
        planner, again = (
            Agent(
                f"{name}.{role}",
                # Some models refuse to be forced. Such a model comes bound to `auto`.
                role_model
                if role_model.options.get("tool_choice") == "auto"
                else role_model.bind(tool_choice="required"),
                [action_tool("plan", _plan, name="plan"), respond],
                f"{_INSTRUCTION}\n\n{instruction}".strip(),
                return_directly=["respond"],
                retry=retry,
                queue=queue,
            )
            for role, role_model in {"planner": model, "replanner": replanner or model}.items()
        )
        super().__init__(name, [planner, executor, again], description, budget)

    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        planner, executor, replanner = (agent.name for agent in self.agents)

        def assign(plan: Message, state: AgentState) -> Message:
            if self._count_round(state) > self._limit:
                raise MaxStepsExceeded(
                    f"{self.name!r} carried out {self._limit} steps and has no answer yet. "
                    "Raise max_iterations."
                )
            step = plan.extra["arguments"]["steps"][0]
            state.messages.append(Message.user(f"{executor}, carry out this step and no other: {step}"))
            return plan

        def planned(answer: Message) -> str:
            return ROUND if action_of(answer) == "plan" else END

        def executed(answer: Message) -> str:
            return END if action_of(answer) else replanner

        graph = self._start(placement).add_node(ROUND, Passthrough(), before=assign)
        for agent in self.agents:
            graph.add_node(agent.name, self._member(agent, placement))
        graph.add_edge(BEGIN, planner).add_edge(ROUND, executor)
        graph.add_branch(planner, planned, [ROUND, END]).add_branch(replanner, planned, [ROUND, END])
        return placement.compile(
            graph.add_branch(executor, executed, [replanner, END]), 3 + 3 * self._limit, self._budget
        )
