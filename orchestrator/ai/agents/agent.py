"""`Agent`: a model that calls tools until it has an answer, as a graph."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Literal, TypedDict, Union, Unpack

from orchestrator import (
    END,
    START,
    Budget,
    CompiledGraph,
    GraphError,
    Limit,
    MaxStepsExceeded,
    Retry,
)

from ..blocks import ToolCall
from ..errors import ModelUnavailable
from ..messages import Message
from ..models import ChatModel
from ..shortening import MAX_RESULT_CHARS
from ..tools import Tool, as_tools
from ..tools_node import ToolsNode
from ..unlisted import is_marker
from .actions import action_of
from .base import AgentPlacement, BaseAgent, check_count
from .middleware import Hooks
from .model_node import ModelNode
from .output import OutputMode, TypedOutput
from .recovery import Recovery
from .retry import CORRECT_ANSWERS, RETRY_OUTAGES, Failover, ModelRetry
from .state import add_input
from .state_view import AgentStateView
from .steps import Steps, ToolGuard

Tools = Sequence[Tool | BaseAgent | Callable[..., Any] | object]
"""`object` stands for the tools of LangChain and Pydantic AI."""


class AgentOptions(TypedDict, total=False):
    """The keyword options of `Agent` and `DeepAgent`."""

    description: str
    """What another agent is told about this one."""
    max_iterations: int
    """The most model calls in a run, 20 unless set. Retries do not count."""
    max_result_chars: int | None
    """The most characters of a tool's result that the model is sent, 100,000 unless set. None sends all."""
    return_directly: Sequence[str]
    """The names of the tools whose result is the answer."""
    output: Any
    """The type of the answer, if it is not to be a `Message`."""
    output_mode: OutputMode | None
    """How the model is asked for that type: by default `tool` if the agent has tools, and else `native`."""
    output_key: str | None
    """The session value that gets the answer's text, or its typed form."""
    retry: ModelRetry | Sequence[ModelRetry] | None
    """When to repeat a model call. Of several policies, the first that asks for a retry gets it.

    Without this and `failover`, an outage is retried three times, and an invalid answer twice.
    """
    failover: Failover | None
    """The models to try once a call has failed and its retries are spent."""
    middleware: Sequence[Any]
    """Objects with hooks such as `before_model` or `before_tool`, or with further `tools`."""
    on_tool_error: Literal["result", "fail"]
    """Whether a tool's failure goes to the model as an error result, the default, or fails the run."""
    sequential_tools: bool
    """Whether the tool calls of one reply run one after another, and not side by side."""
    unknown_tool: Callable[[ToolCall], Any] | None
    """A function that answers a call to a tool that the agent does not have."""
    queue: str | None
    """The queue of the agent's tasks. A tool may have a queue of its own."""
    limits: Sequence[Limit]
    """Fleet-wide limits on the agent's model calls."""
    budget: Budget | None
    """The most that the agent may spend in one run, with its tools and sub-agents."""


class Agent(BaseAgent):
    """Calls `model`, runs the tools that the reply asks for, and repeats until a reply asks for none.

    An agent is a compiled graph named `name`, in which each model call and each tool call is a checkpointed
    task. `tools` are `Tool`s, plain functions, other agents, or tools of LangChain or Pydantic AI.
    `instruction` is the system prompt, in which `{key}` stands for the session value of that name.

    The options are `description` (what another agent is told about this one), `max_iterations` (the most
    model calls in a run, 20 by default), `max_result_chars` (how much of a tool's result the model is sent),
    `return_directly` (the names of tools whose result is the answer), `output` (the answer's type, if not
    `Message`), `output_mode` (how the model is asked for that type), `output_key` (the session value that
    gets the answer), `retry` (a `ModelRetry` or a list of them), `failover` (a `Failover`), `middleware`
    (objects with hooks), `queue` (where the tasks run), `limits` (limits on the model calls) and `budget`.
    `on_tool_error`, `sequential_tools` and `unknown_tool` are the `on_error`, `sequential` and `fallback` of
    `ToolsNode`.
    """

    def __init__(
        self,
        name: str,
        model: ChatModel,
        tools: Tools = (),
        instruction: str = "",
        **options: Unpack[AgentOptions],
    ) -> None:
        known = AgentOptions.__annotations__
        if unknown := [key for key in options if key not in known]:
            raise GraphError(f"An agent has no option {unknown[0]!r}. Use {', '.join(known)}.")
        if not isinstance(model, ChatModel):
            raise GraphError(
                f"The agent {name!r} needs a chat model, such as OpenAIChat(...), not {model!r}."
            )
        if not isinstance(instruction, str):
            raise GraphError(
                f"The instruction of {name!r} must be text. A before_agent hook can compute one."
            )
        for key, given in {"tools": tools, **options}.items():
            if key in ("tools", "return_directly", "middleware") and not isinstance(given, list | tuple):
                raise GraphError(f"The agent {name!r} needs a list for {key}=, not a {type(given).__name__}.")
        retry = options.get("retry") or ()
        self._policies = list(retry) if isinstance(retry, Sequence) else [retry]
        if not all(isinstance(policy, ModelRetry) for policy in self._policies):
            raise GraphError(f"The agent {name!r} needs a ModelRetry, or a list of them, for retry=.")
        if not isinstance(options.get("failover"), Failover | None):
            raise GraphError(f"The agent {name!r} needs Failover([model, ...]) for failover=.")
        self.model, self.instruction = model, instruction
        self._given, self._options = list(tools), options
        self._hooks = Hooks(options.get("middleware", ()))
        offered = [*tools, *(each for more in self._hooks.given("tools") for each in more)]
        self.tools = as_tools([each.as_tool() if isinstance(each, BaseAgent) else each for each in offered])
        self._check_names(name)
        output, mode, self._typed = options.get("output"), options.get("output_mode"), None
        if output not in (None, str):
            self._typed = TypedOutput(output, mode, [each.name for each in self.tools])
        elif mode is not None:
            raise GraphError(f"The agent {name!r} has an output_mode, and no type for it. Pass output=.")
        super().__init__(name, options.get("description", ""), options.get("budget"))

    def _check_names(self, name: str) -> None:
        """Refuse unknown tool names. A misspelt one would let a tool run unapproved, or not end the run."""
        have = [each.name for each in self.tools]
        named = chain(self._options.get("return_directly", ()), *self._hooks.given("tool_names"))
        if (unknown := [each for each in named if each not in have]) and not any(map(is_marker, self.tools)):
            raise GraphError(
                f"The agent {name!r} has no tool {unknown[0]!r}. Its tools are: {', '.join(have) or 'none'}."
            )

    @property
    def _queue(self) -> str | None:
        return self._options.get("queue")

    def _with_tool(self, extra: Tool) -> Agent:
        return Agent(self.name, self.model, [*self._given, extra], self.instruction, **self._options)

    def _default_policies(self) -> list[ModelRetry]:
        if self._options.get("retry") is None and self._options.get("failover") is None:
            return [CORRECT_ANSWERS, RETRY_OUTAGES] if self._typed else [RETRY_OUTAGES]
        # Outside the native mode nothing holds the model to the type, so asking again is part of the mode.
        return [CORRECT_ANSWERS] if self._typed and self._typed.mode != "native" else []

    def _hook_retry(self) -> Retry | None:
        """The retry policy of the `prepare` node, taken from the agent's most generous `ModelRetry`.

        A `before_model` hook may call a model itself, as for a summary, and one outage should not end a long
        run.
        """
        policies = self._policies or [each for each in self._default_policies() if each is RETRY_OUTAGES]
        if not policies:
            return None
        most = max(policies, key=lambda policy: policy.max_retries)
        return Retry(most.max_retries + 1, most.delay, max_delay=most.max_delay, on=ModelUnavailable)

    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        options, hooks = self._options, self._hooks
        limit = check_count(options.get("max_iterations", 20), "max_iterations")
        cap = options.get("max_result_chars", MAX_RESULT_CHARS)
        cap = sys.maxsize if cap is None else check_count(cap, "max_result_chars")
        output, queue = options.get("output"), options.get("queue")
        actions = {each.name: action for each in self.tools if (action := action_of(each))}
        view = AgentStateView(
            self.name,
            "\n\n".join(filter(None, [self.instruction, *hooks.given("instruction")])),
            [each.name for each in self.tools],
            [
                *options.get("return_directly", ()),
                *(t.name for t in self.tools if t.returns_directly),
                *actions,
            ],
            placement.in_parallel,
        )
        steps = Steps(view, placement, hooks, actions, output, self._typed, options.get("output_key"))
        failover = options.get("failover") or Failover(())
        recovery = Recovery(view, hooks, self._policies, self._default_policies(), failover, cap)
        model = ModelNode(view, self.model, self.tools, self._typed, hooks, recovery)
        tools = ToolsNode(
            self.tools,
            on_error=options.get("on_tool_error", "result"),
            sequential=options.get("sequential_tools", False),
            fallback=options.get("unknown_tool"),
            middleware=[ToolGuard(), *hooks.for_tools()],
        )

        def within_limit(iteration: int) -> int:
            if iteration > limit:
                raise MaxStepsExceeded(
                    f"The agent {self.name!r} made {limit} model calls and has no answer yet. "
                    "Raise max_iterations, or check that its tools give the model what it needs."
                )
            return iteration

        begin, prepare = steps.node(steps.begin, "before_agent"), steps.node(steps.prepare, "before_model")
        review, finish = steps.node(steps.review, "after_model"), steps.node(steps.finish, "after_agent")
        # The annotation makes the type known to the codec, even where it is only a session value.
        gives = (output or Message) if placement.standalone else Union[Message, output]  # noqa: UP007
        finish.__annotations__["return"] = gives

        preparers = hooks.having("before_model")
        head = "prepare" if preparers else "model"

        def onward(value: Message | int) -> str:
            return head if isinstance(value, int) else "tools" if value.tool_calls else "finish"

        graph = placement.graph(output)
        graph.add_node("begin", begin, queue=queue, before=add_input if placement.standalone else None)
        if preparers:
            pinned = next((each.queue for each in preparers if getattr(each, "queue", None)), queue)
            graph.add_node("prepare", prepare, queue=pinned, before=within_limit, retry=self._hook_retry())
            graph.add_edge("prepare", "model")
        graph.add_node("model", model, queue=queue, limits=options.get("limits", ()), before=within_limit)
        graph.add_node("review", review, queue=queue).add_node("tools", tools, queue=queue)
        graph.add_node("record", steps.record, queue=queue).add_node("finish", finish, queue=queue)
        graph.add_edge(START, "begin").add_edge("begin", head).add_edge("model", "review")
        graph.add_branch("review", onward, [head, "tools", "finish"]).add_edge("tools", "record")
        graph.add_branch("record", onward, [head, "finish"]).add_edge("finish", END)
        return placement.compile(graph, 2 + limit * (5 if preparers else 4), self._budget)
