"""`PydanticAIModel`: any of Pydantic AI's providers as a chat model."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Unpack

from ...errors import ModelError
from ...extras import require
from ...messages import Message
from ...models import ChatModel, ModelOptions
from ...routines import mirrored

if TYPE_CHECKING:
    from .calls import Call


class PydanticAIModel(ChatModel):
    """A model of Anthropic, Google, Bedrock or any other provider that Pydantic AI supports.

    `model` is a name such as `anthropic:claude-sonnet-5-6`, a Pydantic AI `Model`, or a function that returns
    one. A name or a function is resolved by the process that makes the call, so only workers need the key.
    `settings` are Pydantic AI's `ModelSettings`, such as `{"cache": True}` for prompt caching. Other keywords
    are `ModelOptions`, which override the settings.
    """

    def __init__(  # type: ignore[misc]
        self, model: Any, *, settings: Mapping[str, Any] | None = None, **options: Unpack[ModelOptions]
    ) -> None:
        if isinstance(model, str):
            options["model"] = model
        elif not callable(model) and not hasattr(model, "request_stream"):
            raise TypeError(
                f"PydanticAIModel takes a name such as 'anthropic:claude-sonnet-5-6', a Pydantic AI Model, "
                f"or a function that returns one, not a {type(model).__name__}."
            )
        super().__init__(**options)
        self._model, self._settings = model, dict(settings or {})
        self._resolved: dict[tuple[int, str | None], Any] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __repr__(self) -> str:
        return f"PydanticAIModel({self.options.get('model') or getattr(self._model, 'model_name', ...)!r})"

    @mirrored
    def generate(self, messages: list[Message], options: ModelOptions, stream: bool) -> Iterator[Message]:
        """Make one request through Pydantic AI, and yield the reply's chunks."""
        yield from self._call(messages, options, stream).chunks()

    async def _agenerate(
        self, messages: list[Message], options: ModelOptions, stream: bool
    ) -> AsyncGenerator[Message, None]:
        # The first call imports an SDK, which would block the event loop.
        call = await asyncio.to_thread(self._call, messages, options, stream)
        async with aclosing(call.achunks()) as chunks:
            async for chunk in chunks:
                yield chunk

    def _call(self, messages: list[Message], options: ModelOptions, stream: bool) -> Call:
        require("pydantic-ai", "PydanticAIModel", "pydantic_ai")
        from .calls import Call

        return Call(self._resolve(options.get("model")), messages, options, self._settings, stream)

    def _resolve(self, name: str | None) -> Any:
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        # A forked process must not share its parent's sockets, or wait for its parent's lock.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if (key := (os.getpid(), name)) not in self._resolved:
                try:
                    self._resolved[key] = infer_model(
                        name or (self._model() if callable(self._model) else self._model)
                    )
                except UserError as error:
                    raise ModelError(str(error), denied="_API_KEY" in str(error)) from None
            return self._resolved[key]
