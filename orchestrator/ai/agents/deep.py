"""`DeepAgent`: an agent for long tasks, with a to-do list and sub-agents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from orchestrator import END, START, Context, Graph, GraphError

from ..models import ChatModel
from ..tools import Tool, repeated, tool
from .agent import Agent, AgentOptions, Tools
from .base import BaseAgent
from .state import Todo
from .teams import check_agents, choice_of, roster

_TODOS = "For work of three steps or more, keep a list with `write_todos`, and update it as each step ends."
_TASKS = (
    "Hand a part that is long and stands alone to a sub-agent with `task`. "
    "Parts that do not depend on each other can go out in one reply."
)
_INHERITED = (
    "middleware",
    "max_iterations",
    "max_result_chars",
    "retry",
    "failover",
    "on_tool_error",
    "queue",
    "limits",
)


@tool
def write_todos(todos: list[Todo], ctx: Context) -> str:
    """Replace your to-do list. Give all its items, with the one that you are working on `in_progress`."""
    ctx.state.todos = todos
    return "\n".join(f"[{todo.status}] {todo.content}" for todo in todos) or "The list is empty."


class DeepAgent(Agent):
    """An `Agent` for long tasks, with a to-do list and sub-agents.

    It has two more tools. `write_todos` keeps the list in `AgentState.todos`, and `task` runs one of `agents`
    on a fresh conversation. Unless `general_purpose` is false, there is one more sub-agent, which has this
    agent's model, tools and middleware. The other parameters are those of `Agent`.
    """

    def __init__(
        self,
        name: str,
        model: ChatModel,
        tools: Tools = (),
        instruction: str = "",
        *,
        agents: Sequence[BaseAgent] = (),
        general_purpose: bool = True,
        **options: Unpack[AgentOptions],
    ) -> None:
        if agents:
            check_agents(name, agents)
        helpers = list(agents)
        if general_purpose:
            inherited: Any = {key: value for key, value in options.items() if key in _INHERITED}
            about = "Has your tools. Suits any task that no other agent is meant for."
            brief = f"{instruction}\n\nDo the task that you are given, and reply with its full result."
            helpers.append(
                _Copy(
                    "general-purpose",
                    model,
                    [*tools, write_todos],
                    brief.strip(),
                    description=about,
                    **inherited,
                )
            )
        guidance = "\n\n".join(filter(None, [instruction, _TODOS, _TASKS if helpers else ""]))
        more = [write_todos, *([_task_tool(name, helpers)] if helpers else [])]
        super().__init__(name, model, [*tools, *more], guidance, **options)


class _Copy(Agent):
    """A deep agent's general-purpose sub-agent: a copy of the deep agent without the tool `task`."""

    def _check_names(self, name: str) -> None:
        """Check nothing. The middleware may name `task`, and the deep agent checks the same names."""


def _task_tool(name: str, agents: Sequence[BaseAgent]) -> Tool:
    """The tool `task`. Its function returns `{agent: request}`, and a graph routes that to the agent."""
    names = [agent.name for agent in agents]
    if twice := repeated(names):
        raise GraphError(f"Two sub-agents of {name!r} are named {twice!r}. Rename one of them.")

    def task(subagent_type: str, description: str) -> dict[str, str]:
        """
        Args:
            description: The whole task, and what to report. The agent sees nothing else of this conversation.
        """
        return {subagent_type: description}

    def chosen(request: dict[str, str]) -> str:
        return next(iter(request))

    task.__annotations__["subagent_type"] = choice_of(agents)
    graph: Graph[dict[str, str], Any] = Graph(dict[str, str], Any).add_branch(START, chosen, names)
    for agent in agents:
        graph.add_node(agent.name, agent, input_key=agent.name).add_edge(agent.name, END)
    return tool(
        task, then=graph, description=f"Have a sub-agent do a task, and get its report.\n{roster(agents)}"
    )
