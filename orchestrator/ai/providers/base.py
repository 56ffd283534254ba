"""What the models on OpenAI's two protocols share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Any, ClassVar, Unpack

from ..blocks import Block, ToolCall
from ..errors import ModelError
from ..messages import Message, Usage
from ..models import ChatModel, ModelOptions
from ..prices import cache_writes
from ..routines import mirrored
from .endpoint import OPENAI, Endpoint, Json, Service

CHOICES = ("auto", "none", "required")

Reader = Generator[Message | None, Json | None, None]
"""Turns a reply's events into chunks. It yields None to be sent the next event, or None if there is none."""


class HostedModel(ChatModel):
    """A model behind an HTTP endpoint. `OpenAIChat` describes the parameters."""

    provider: ClassVar[str]
    """Marks this class's replies, so that provider-specific blocks are never sent to another provider."""
    service: ClassVar[Service] = OPENAI
    """The provider's default URL, and the prefix of its environment variables."""

    def __init__(  # type: ignore[misc]
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        timeout: float = 600,
        headers: Mapping[str, str] | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        options["model"] = model
        super().__init__(**options)
        self._endpoint = Endpoint(self.service, base_url, api_key, api_key_env, timeout, headers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.options.get('model')!r})"

    @mirrored
    def generate(self, messages: list[Message], options: ModelOptions, stream: bool) -> Iterator[Message]:
        """Make one request, and yield the reply's chunks."""
        next(reader := self._reader(stream))
        for event in self._endpoint.post(*self._request(messages, options, stream)):
            yield from _feed(reader, event)
        yield from _feed(reader, None)

    async def _agenerate(
        self, messages: list[Message], options: ModelOptions, stream: bool
    ) -> AsyncGenerator[Message, None]:
        next(reader := self._reader(stream))
        async with aclosing(self._endpoint.apost(*self._request(messages, options, stream))) as events:
            async for event in events:
                for each in _feed(reader, event):
                    yield each
        for each in _feed(reader, None):
            yield each

    @abstractmethod
    def _request(self, messages: list[Message], options: ModelOptions, stream: bool) -> tuple[str, Json]:
        """The path and the body."""

    @abstractmethod
    def _reader(self, stream: bool) -> Reader: ...

    def _is_own(self, message: Message) -> bool:
        """Whether this protocol and host made `message`. A message that names neither also counts."""
        return all(message.extra.get(name, own) == own for name, own in self._origin.items())

    @property
    def _origin(self) -> dict[str, str]:
        return {"provider": self.provider, "host": self._endpoint.host}

    def _last_chunk(self, answer: Json, usage: Usage | None, finish_reason: str) -> Message:
        extra = {**self._origin, "model": answer.get("model"), "response_id": answer.get("id")}
        counts = answer.get("usage") or {}
        details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
        extra |= cache_writes(details.get("cache_write_tokens"))
        return Message(role="assistant", usage=usage, finish_reason=finish_reason, extra=without_none(extra))

    def _refuse(self, what: str, code: str | None = None) -> ModelError:
        return ModelError(f"{type(self).__name__} cannot send {what}.", code=code)


def _feed(reader: Reader, event: Json | None) -> Iterator[Message]:
    with suppress(StopIteration):
        made = reader.send(event)
        while made is not None:
            yield made
            made = next(reader)


def chunk(*blocks: Block) -> Message:
    return Message(role="assistant", blocks=list(blocks))


def without_none(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def without(fields: Mapping[str, Any], *names: str) -> Json:
    """The fields that are neither None nor among `names`."""
    return {name: value for name, value in without_none(fields).items() if name not in names}


def merge_body(body: Json, extra: Mapping[str, Any]) -> Json:
    """The request's body with the user's `extra` fields. Objects are merged, and None removes a field."""
    body = dict(body)
    for name, value in extra.items():
        both = isinstance(value, Mapping) and isinstance(body.get(name), dict)
        body[name] = merge_body(body[name], value) if both else value
    return without_none(body)


def read_usage(counts: Json | None, input: str, output: str) -> Usage | None:
    """A provider's token counts as `Usage`. `input` and `output` are the prefixes of its field names."""
    if not counts:
        return None
    read, written = counts.get(f"{input}_tokens") or 0, counts.get(f"{output}_tokens") or 0
    return Usage(
        input_tokens=read,
        output_tokens=written,
        total_tokens=counts.get("total_tokens") or read + written,
        cached_tokens=(counts.get(f"{input}_tokens_details") or {}).get("cached_tokens") or 0,
        reasoning_tokens=(counts.get(f"{output}_tokens_details") or {}).get("reasoning_tokens") or 0,
    )


def replayed_arguments(call: ToolCall) -> str:
    """The arguments of a past call, to send again. Invalid ones become `{}`.

    Some servers parse past calls, and refuse the whole conversation if one call's arguments are not JSON.
    """
    return "{}" if call.invalid or not call.arguments.strip() else call.arguments
