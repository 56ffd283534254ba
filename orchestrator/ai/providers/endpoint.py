"""One server that speaks OpenAI's protocol: its client, its key, and what its failures become."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ..errors import ModelError, ModelUnavailable
from ..extras import require
from .async_clients import AsyncClients
from .failures import classify, error_object, retry_after

if TYPE_CHECKING:
    from openai import OpenAI

Json = dict[str, Any]

_CONNECT_SECONDS = 5
_NO_KEY = "no-key"
"""The SDK wants a key even for a local server that takes none."""


@dataclass(frozen=True)
class Service:
    """A provider's default URL, and the prefix of its `_API_KEY` and `_BASE_URL` variables."""

    prefix: str
    url: str


OPENAI = Service("OPENAI", "https://api.openai.com/v1")


@dataclass(eq=False)
class Endpoint:
    """Sends requests to one server. Variables are read at each request, so only workers need the key."""

    service: Service
    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    api_key_env: str | None
    timeout: float
    headers: Mapping[str, str] | None = field(repr=False)

    def __post_init__(self) -> None:
        self._clients: dict[tuple[int, str, str], OpenAI] = {}
        self._async_clients: dict[tuple[str, str], AsyncClients] = {}
        self._locks: dict[int, threading.Lock] = {}

    def post(self, path: str, body: Json) -> Iterator[Json]:
        """The answer to one request, or its events if the body asks for a stream. Nothing is retried."""
        url, key = self._address()
        client, body = self._client(url, key), encodable(body)
        import openai

        try:
            if not body.get("stream"):
                yield _checked(client.post(path, body=body, cast_to=object))
                return
            events: Any = client.post(
                path, body=body, cast_to=object, stream=True, stream_cls=openai.Stream[object]
            )
            with events:
                for event in events:
                    yield _checked(event)
            return
        except (openai.APIError, ValueError) as error:
            failure = self._translate(error)
        # Raised outside the `except` block, the error is not chained to the SDK's, which may quote the key.
        raise failure

    async def apost(self, path: str, body: Json) -> AsyncGenerator[Json, None]:
        """Like `post`, holding no thread while it waits."""
        url, key = address = self._address()
        if address not in self._async_clients:
            settings = await asyncio.to_thread(self._settings, url, key)  # The SDK is slow to import.
            self._async_clients.setdefault(address, AsyncClients(**settings))
        import openai

        try:
            async with self._async_clients[address].borrow() as client:
                body = encodable(body)
                if not body.get("stream"):
                    yield _checked(await client.post(path, body=body, cast_to=object))
                    return
                events: Any = await client.post(
                    path, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
                )
                async with events:
                    async for event in events:
                        yield _checked(event)
                return
        except (openai.APIError, ValueError) as error:
            failure = self._translate(error)
        raise failure

    def _translate(self, error: Exception) -> ModelError:
        import openai

        if isinstance(error, openai.APIStatusError):
            return self.failure(error.body, error.status_code, retry_after(error.response.headers))
        if isinstance(error, openai.APITimeoutError):
            connecting = type(error.__cause__).__name__ == "ConnectTimeout"
            return ModelUnavailable(
                f"The connection to {self.host} was not made within {self._connect_timeout:g} s."
                if connecting
                else f"{self.host} was silent for {self.timeout:g} s."
            )
        if isinstance(error, openai.APIConnectionError):
            return ModelUnavailable(self._masked(f"The connection to {self.host} failed: {error.__cause__}"))
        if isinstance(error, openai.APIError):
            return self.failure(error.body)
        return ModelUnavailable(self._masked(f"{self.host} sent something unreadable: {error}"))

    def failure(self, body: Any, status: int | None = None, wait: float | None = None) -> ModelError:
        """The exception for a provider's error, from an HTTP response or from inside a reply."""
        error = error_object(body)
        code = error.get("code") or error.get("type")
        what = "reported an error" if status is None else f"answered {status}"
        text = self._masked(
            f"{self.host} {what}{f' ({code})' if code else ''}: {error.get('message') or error}"
        )
        if 401 in (status, code):
            text += (
                f" Check {self._key_variable} on the worker." if self.api_key is None else " Check api_key."
            )
        failure = classify(error, text, status, wait)
        failure.code = failure.code and self._masked(failure.code)
        return failure

    @property
    def host(self) -> str:
        return _host_of(self._url)

    @property
    def _url(self) -> str:
        return (
            self.base_url or os.environ.get(f"{self.service.prefix}_BASE_URL", "").strip() or self.service.url
        )

    @property
    def _key_variable(self) -> str:
        return self.api_key_env or f"{self.service.prefix}_API_KEY"

    @property
    def _key(self) -> str:
        return (os.environ.get(self._key_variable, "") if self.api_key is None else self.api_key).strip()

    def _address(self) -> tuple[str, str]:
        url, key = self._url, self._key
        if not url.startswith(("http://", "https://")):
            raise ModelError("A model's base URL must begin with http:// or https://, as in http://host/v1.")
        if not key and (self.api_key_env or url.rstrip("/") == self.service.url):
            raise ModelError(
                f"There is no key for {self.host}. Set {self._key_variable} on the worker.", denied=True
            )
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"The key for {self.host} has a character that no HTTP header can hold.", denied=True
            )
        return url, key or _NO_KEY

    def _client(self, url: str, key: str) -> OpenAI:
        # A forked process must not share its parent's sockets, or wait for its parent's lock.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if (name := (os.getpid(), url, key)) not in self._clients:
                settings = self._settings(url, key)
                from openai import OpenAI

                client = self._clients[name] = OpenAI(**settings)
                weakref.finalize(self, client.close)
            return self._clients[name]

    def _settings(self, url: str, key: str) -> dict[str, Any]:
        require("openai", "Calling a model or an embedder")
        from openai import Timeout

        return {
            "base_url": url,
            "api_key": key,
            "timeout": Timeout(self.timeout, connect=self._connect_timeout),
            "max_retries": 0,
            "default_headers": {**self._without_foreign_headers(key), **(self.headers or {})},
        }

    @property
    def _connect_timeout(self) -> float:
        return min(self.timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)

    def _without_foreign_headers(self, key: str) -> dict[str, Any]:
        """Undo the headers that the SDK reads from `OPENAI_*` variables, unless this is their host."""
        from openai import Omit

        urls = (OPENAI.url, os.environ.get("OPENAI_BASE_URL", "").strip())
        if self.service is OPENAI and self.host in map(_host_of, urls):
            return {}
        custom = [
            line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        names = ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        return {name: f"Bearer {key}" if name.lower() == "authorization" else Omit() for name in names}

    def _masked(self, text: str) -> str:
        # A short secret is a placeholder such as `x`, and masking it would garble the text.
        for secret in (self._key, urlsplit(self._url).password or "", *(self.headers or {}).values()):
            text = text.replace(secret, "***") if len(secret) >= 8 else text
        return text[:2000]


def _host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def encodable(value: Any) -> Any:
    """`value` with its lone surrogates replaced.

    A file name that is not UTF-8 has them, and in a conversation they would make every later request fail.
    """
    if isinstance(value, dict):
        return {key: encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [encodable(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _checked(answer: Any) -> Json:
    if not isinstance(answer, dict):
        raise ValueError("it is not a JSON object. Check the base URL, which usually ends in /v1.")
    return answer
