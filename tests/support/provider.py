"""A loopback server that speaks Chat Completions, Responses and embeddings. Its replies fit the SDK's types.

with Provider(Reply(calls=[("add", {"a": 1})]), Status(429, retry_after=1), "Done.") as provider:
    model = OpenAIResponses("m", base_url=provider.url)
    ...
    provider.requests[0].body

Replies are given in order, and `provider.script(...)` starts afresh. One function of the request's body
instead answers every request, which suits a cluster. Under `provider.ark_url` it speaks ARK's dialect,
and under `provider.root` Anthropic's protocol.
"""

import json
import re
import select
import threading
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic import TypeAdapter
from support.provider_wire import anthropic_events, chat_chunks, chat_completion, response_events

from orchestrator.ai import PydanticAIModel


@dataclass
class Reply:
    """What a model says. `calls` are (name, arguments), where arguments are a dict or raw text."""

    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    search: str = ""
    """The query of a web search by the server. The text then cites it."""
    truncated: bool = False
    paused: bool = False
    """End with Anthropic's `pause_turn`."""
    usage: dict = field(default_factory=dict)
    """Further counts, in Anthropic's protocol."""
    cut_after: int | None = None
    """Drop the connection after this many events of a stream. A negative number counts from its end."""
    on_event: Callable | None = None
    """Called with each event before it is sent. It may block, to hold the stream there."""


@dataclass
class Status:
    code: int
    message: str = "Something went wrong."
    error_code: str | None = None
    retry_after: float | str | None = None


@dataclass
class Raw:
    """Sent unchecked: a list as events, a dict as JSON, and text as a page."""

    content: list | dict | str


@dataclass
class Verbatim:
    """A response as a real server sent it."""

    status: int
    content_type: str
    body: str


@dataclass
class Request:
    path: str
    body: dict
    headers: dict
    time: float
    finished: bool = False
    """Whether its whole reply is on its way."""
    abandoned: bool = False
    """Whether the client hung up first."""


def embed(text):
    """A bag of words, so that texts which share words are near each other."""
    vector = [0.0] * 256
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % len(vector)] += 1
    return vector


class Provider:
    def __init__(self, *replies):
        self._lock = threading.Lock()
        self._count = 0
        self.script(*replies)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        root = f"http://127.0.0.1:{self._server.server_port}"
        self.root, self.url, self.ark_url = root, f"{root}/v1", f"{root}/api/v3"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def script(self, *replies):
        self.requests, self._replies = [], list(replies)
        return self

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _take(self, request):
        """The reply to a request, and a number for its ids."""
        with self._lock:
            self.requests.append(request)
            self._count += 1
            number, first = self._count, self._replies[0] if self._replies else None
            if request.path.endswith("/embeddings") and not isinstance(first, Status | Raw | None):
                return None, number
            if self._replies and not callable(first):
                self._replies.pop(0)
        reply = first(request.body) if callable(first) else first
        return Reply(reply) if isinstance(reply, str) else reply, number


@cache
def _adapter(name):
    from openai import types
    from openai.types import chat, responses

    return TypeAdapter(next(getattr(home, name) for home in (chat, responses, types) if hasattr(home, name)))


def _valid(name, value):
    _adapter(name).validate_python(value)
    return value


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.record = Request(self.path, body, headers, time.monotonic())
        try:
            self._answer(body, *self.server.provider._take(self.record))
        except ConnectionError:
            self.record.abandoned = True

    def _answer(self, body, reply, number):
        streams = body.get("stream")
        if reply is None and self.path.endswith("/embeddings"):
            rows = [
                {"object": "embedding", "index": n, "embedding": embed(t)}
                for n, t in enumerate(body["input"])
            ]
            usage = {"prompt_tokens": 1, "total_tokens": 1}
            answer = {"object": "list", "model": body["model"], "data": rows[::-1], "usage": usage}
            return self._send(_valid("CreateEmbeddingResponse", answer))
        reply = reply or Status(400, "The script has no more replies.")
        if isinstance(reply, Status):
            error = {"message": reply.message, "type": "error", "param": None, "code": reply.error_code}
            return self._send({"error": error}, reply.code, reply.retry_after)
        if isinstance(reply, Verbatim):
            self._begin(reply.status, {"Content-Type": reply.content_type})
            return self.wfile.write(reply.body.encode())
        if isinstance(reply, Raw):
            return (
                self._stream(reply.content) if isinstance(reply.content, list) else self._send(reply.content)
            )
        if self.path.endswith("/chat/completions"):
            if not streams:
                return self._send(_valid("ChatCompletion", chat_completion(reply, body, number)))
            events = [_valid("ChatCompletionChunk", each) for each in chat_chunks(reply, body, number)]
            return self._stream([*events, "[DONE]"], reply)
        if self.path.startswith("/v1/messages"):
            whole, events = anthropic_events(reply, body, number)
            return self._stream(events, reply) if streams else self._send(whole)
        ark = self.path.startswith("/api/v3")
        events = response_events(reply, body, number, ark)
        events = events if ark else [_valid("ResponseStreamEvent", event) for event in events]
        return self._stream(events, reply) if streams else self._send(events[-1]["response"])

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def _send(self, content, status=200, retry_after=None):
        is_page = isinstance(content, str)
        data = (content if is_page else json.dumps(content)).encode()
        kind = "text/html" if is_page else "application/json"
        self.record.finished = True
        self._begin(status, {"Content-Type": kind, "Content-Length": len(data), "Retry-After": retry_after})
        self.wfile.write(data)

    def _stream(self, events, reply=None):
        reply = reply or Reply()
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for place, event in enumerate(events[: reply.cut_after], 1):
            if reply.on_event:
                reply.on_event(event)
                if select.select([self.connection], [], [], 0)[0]:
                    raise ConnectionError
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.record.finished = place == len(events)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.cut_after is None:
            self.wfile.write(b"0\r\n\r\n")


def claude(root, name="m", api_key="none", **options):
    """A `PydanticAIModel` that speaks Anthropic's protocol to the server at `root`."""

    def make():
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(name, provider=AnthropicProvider(base_url=root, api_key=api_key))

    return PydanticAIModel(make, **options)
