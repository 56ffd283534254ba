"""Tools that end an agent's work, and tell the enclosing team what to do next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from ..messages import Message
from ..tools import Tool, tool

Action = Literal["exit", "break", "transfer", "plan"]


def action_tool(action: Action, fn: Callable[..., Any], **options: Any) -> Tool:
    """Make a tool whose result is the agent's answer.

    The answer's `extra` gets the `action` and the call's `arguments`, on which the team then branches.
    """
    vars(fn)["action"] = action
    made: Tool = tool(fn, **options)
    return made


def action_of(given: Tool | Message) -> Action | None:
    """The action that a tool stands for or that an answer carries, if any."""
    return getattr(given.fn, "action", None) if isinstance(given, Tool) else given.extra.get("action")


def _exit(final_result: str) -> str:
    """End all work on the task, and give its final result."""
    return final_result


def _break(final_result: str) -> str:
    """End the loop, because no further round is needed, and give its result."""
    return final_result


exit_tool = action_tool("exit", _exit, name="exit")
"""A tool, named `exit`, with which a model gives a final result and ends the work of its whole team."""
break_loop_tool = action_tool("break", _break, name="break_loop")
"""A tool, named `break_loop`, with which a model gives a result and ends the innermost `LoopAgent`."""
