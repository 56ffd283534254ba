"""Where the `deps` of an agent or a tool come from."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from orchestrator import Context, GraphError, InvalidInput
from orchestrator.ai.awaiting import as_async
from orchestrator.ai.messages import explain

MakeDeps = Callable[[Context], Any]
"""A user's function, sync or async, that gives the deps of a task."""


def deps_reader(
    wanted: Any, make: MakeDeps | None, user: str, remedy: str
) -> Callable[[Context], Awaitable[Any]]:
    """A function that calls `make`, or without that validates the run's option `deps` as the type `wanted`.

    Raises `GraphError` if no option could be such a value.
    """
    if make is not None:
        if not callable(make):
            raise GraphError(f"deps is a {type(make).__name__}. Pass a function: deps=lambda ctx: ...")
        return as_async(make)
    name = getattr(wanted, "__name__", wanted)
    try:
        adapter = TypeAdapter(Any if wanted is object or isinstance(wanted, TypeVar) else wanted)
    except PydanticUserError:
        raise GraphError(
            f"{user} needs deps of the type {name}, which a run's options cannot hold. "
            f"Make them on the worker: {remedy}"
        ) from None

    async def read(ctx: Context) -> Any:
        try:
            return adapter.validate_python(ctx.options.get("deps"))
        except ValidationError as error:
            raise InvalidInput(
                f"{user} needs deps of the type {name}. Pass them as options={{'deps': ...}}. "
                f"{explain(error)}"
            ) from None

    return read
