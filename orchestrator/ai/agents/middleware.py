"""What middleware is given, and how its hooks are called. `ToolsNode` calls the tool hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from orchestrator import Context, GraphError
from orchestrator.callables import is_async

from ..messages import Message
from ..models import ChatModel, ModelOptions
from ..routines import STARTER, Relay, Routine, is_mirrored, routine_of
from ..tool_tasks import HOOKS as TOOL_HOOKS

_HOOKS = (
    "before_agent",
    "before_model",
    "wrap_model",
    "on_overflow",
    "after_model",
    *TOOL_HOOKS,
    "after_agent",
)


@dataclass(slots=True)
class AgentTurn:
    """An agent's view of the current turn, as middleware hooks receive it.

    A hook changes the object in place. The changes are checkpointed, so they hold for later model calls.
    """

    agent: str
    """The agent's name."""
    iteration: int
    """The number of the model call that is next, or that has just ended."""
    instruction: str
    """The system prompt, before session values are filled in."""
    messages: list[Message]
    """The conversation so far."""
    tools: list[str]
    """The names of the tools that the model may call."""
    return_directly: list[str]
    """The names of the tools whose result becomes the agent's answer."""
    answer: Message | None = None
    """In `after_agent`, the answer that the agent is about to give. None in the other hooks."""


@dataclass(slots=True)
class ModelRequest:
    """One attempt at a model call, as a `wrap_model` hook receives it.

    Changes to the request apply to this attempt only, and are not stored.
    """

    model: ChatModel
    """The model to call."""
    instruction: str
    """The system prompt, with session values filled in."""
    messages: list[Message]
    """The conversation to send, without the system prompt."""
    options: ModelOptions
    """The options of this call, which override those of the model and of the run."""


Proceed = Callable[[ModelRequest], Routine[None]]


class Hooks:
    """An agent's middleware, in the order of registration."""

    def __init__(self, middleware: Sequence[Any]) -> None:
        for each in middleware:
            if isinstance(each, type):
                raise GraphError(f"The middleware {each.__name__} is a class. Pass an instance of it.")
            if not any(hasattr(each, name) for name in (*_HOOKS, "tools", "instruction")):
                raise GraphError(f"The middleware {each!r} has none of {', '.join(_HOOKS)} or tools.")
        self._middleware = list(middleware)

    def given(self, name: str) -> list[Any]:
        """Each middleware's hook or attribute of this name."""
        return [found for each in self._middleware if (found := getattr(each, name, None))]

    def having(self, *names: str) -> list[Any]:
        """The middleware objects that have at least one of these hooks."""
        return [each for each in self._middleware if any(getattr(each, name, None) for name in names)]

    def for_tools(self) -> list[Any]:
        """The tool hooks of each middleware, for `ToolsNode`.

        `tool_names` is left out, so that `ToolsNode` does not check those names. The agent checks them
        itself, and a deep agent's general-purpose sub-agent may lack a named tool on purpose.
        """
        return [
            SimpleNamespace(**{name: getattr(each, name, None) for name in TOOL_HOOKS})
            for each in self.having(*TOOL_HOOKS)
        ]

    def need_no_thread(self, name: str) -> bool:
        """Whether every hook of this name can wait on the event loop."""
        return all(
            not hook.__self__._needs_thread if is_mirrored(hook) else is_async(hook)
            for hook in self.given(name)
        )

    def are_idle(self, name: str, ctx: Context) -> bool:
        """Whether all hooks of this name are our own, and can tell cheaply that they have nothing to do."""
        return all(is_mirrored(hook) and hook.__self__._is_idle(hook, ctx) for hook in self.given(name))

    def call(self, name: str, turn: AgentTurn, ctx: Context) -> Routine[None]:
        """Call each middleware's hook `name`, which changes `turn` in place."""
        for hook in self.given(name):
            if is_mirrored(hook):
                yield from routine_of(hook)(turn, ctx)
                continue
            result = yield partial(hook, turn, ctx)
            if result is not None and result is not turn:
                raise TypeError(
                    f"A {name} hook returned a {type(result).__name__}. Change the turn in place instead."
                )

    def around_model(self, call: Proceed, ctx: Context) -> Proceed:
        """Wrap the model call in the `wrap_model` hooks. The first middleware is outermost."""
        for hook in reversed(self.given("wrap_model")):
            call = partial(_wrapped, hook, call, ctx)
        return call


def _wrapped(hook: Callable[..., Any], inner: Proceed, ctx: Context, request: ModelRequest) -> Routine[None]:
    start = yield STARTER
    reply = yield partial(hook, request, ctx, lambda edited: start(inner(edited)))
    if reply is None:
        raise TypeError("A wrap_model hook returned None. Return proceed(request), or a Message.")
    reply = Message.assistant(reply) if isinstance(reply, str) else reply
    yield Relay([reply] if isinstance(reply, Message) else reply)
