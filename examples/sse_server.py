"""Serves runs as server-sent events. A reader that reconnects goes on from its Last-Event-ID.

orchestrator dev -A examples/sse_server.py    # the cluster
python examples/sse_server.py                 # then open http://127.0.0.1:8000

curl -d "Call 555 0100 today" http://127.0.0.1:8000/runs
curl -N http://127.0.0.1:8000/runs/ID/events [-H "Last-Event-ID: CURSOR"]

The server keeps nothing, so a reader may reconnect to any copy of it. It has no login: whoever knows a run's
id can read its output. Tornado comes with Flower; any async framework does as well.
"""

import argparse
import asyncio
import contextlib
import json
import re
import time
from collections.abc import Iterator

from pydantic_core import to_jsonable_python
from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from orchestrator import AsyncClient, Chain, Event, InvalidId, OrchestratorError, Stream, UnknownRun

HEARTBEAT_SECONDS = 15
"""Proxies close a connection that stays silent."""


def speak(text: str) -> Iterator[str]:
    """Stands in for a model."""
    for word in text.split():
        yield word + " "
        time.sleep(0.1)


def redact(words: Iterator[str]) -> Iterator[str]:
    for word in words:
        yield re.sub(r"\d", "#", word)


speech = Chain(str, str).append(speak).append(redact).compile(name="speech")

PAGE = """<!doctype html>
<meta charset="utf-8"><title>Speech</title>
<form><input size="60" required value="Call 555 0100 today, and ask for room 12."> <button>Run</button></form>
<p></p>
<script>
const answer = document.querySelector("p");
let source;
document.forms[0].onsubmit = async (event) => {
  event.preventDefault();
  source?.close();
  const reply = await (await fetch("/runs", {method: "POST", body: event.target[0].value})).json();
  answer.textContent = reply.error ?? "";
  if (reply.error) return;
  let chunks = [];
  source = new EventSource(`/runs/${reply.id}/events`);
  const on = (kind, apply) => source.addEventListener(kind, (message) => {
    apply(JSON.parse(message.data));
    answer.textContent = chunks.map((chunk) => chunk.data).join("");
  });
  on("chunk", (chunk) => chunks.push(chunk));
  on("attempt_retracted", ({stream}) => { chunks = chunks.filter((chunk) => chunk.stream !== stream); });
  on("run_failed", () => chunks.push({data: "[failed]"}));
};
</script>
"""


def frame(event: Event) -> str:
    # JSON has no line breaks, so no chunk can end the frame or forge another.
    data = json.dumps({"stream": event.stream, "data": event.data}, default=to_jsonable_python)
    return f"id: {event.cursor}\nevent: {event.kind}\ndata: {data}\n\n"


class Handler(RequestHandler):
    def initialize(self, client: AsyncClient) -> None:
        self.client = client

    def refuse(self, status: int, reason: object) -> None:
        self.clear()
        self.set_status(status)
        self.finish({"error": str(reason)})


class Page(Handler):
    def get(self) -> None:
        self.finish(PAGE)


class Runs(Handler):
    async def post(self) -> None:
        try:
            text = self.request.body.decode("utf-8-sig")
            if not text.strip():
                return self.refuse(400, "The body is empty. Send some words.")
            run = await self.client.submit(speech, text, stream=True)
        except UnicodeDecodeError:
            return self.refuse(400, "The body is not UTF-8 text.")
        except OrchestratorError as error:
            return self.refuse(503, error)
        self.set_status(201)
        self.finish({"id": run.id})


class Events(Handler):
    reading: asyncio.Task[None] | None = None

    async def get(self, run_id: str) -> None:
        try:
            run = self.client.run(run_id, speech)
            if (await run.summary()).graph != speech.name:
                return self.refuse(404, f"Run {run_id!r} is of another graph.")
            async with run.events(self.request.headers.get("Last-Event-ID"), output=True) as events:
                self.reading = asyncio.current_task()
                await self.relay(events)
        except UnknownRun as error:
            self.refuse(404, error)
        except InvalidId as error:
            self.refuse(400, error)
        except OrchestratorError as error:
            self.refuse(503, error)
        except (asyncio.CancelledError, StreamClosedError):
            pass  # The reader has gone. The run goes on.

    async def relay(self, events: Stream[Event]) -> None:
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("Cache-Control", "no-cache")
        self.set_header("X-Accel-Buffering", "no")
        # An EventSource reconnects whenever a response ends, unless it is a 204.
        self.set_status(204)
        while True:
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):  # A read that is cancelled loses nothing.
                    text = frame(await anext(events))
            except TimeoutError:
                text = ": waiting\n\n"
            except StopAsyncIteration:
                return
            self.set_status(200)
            self.write(text)
            await self.flush()

    def on_connection_close(self) -> None:
        if self.reading:
            self.reading.cancel()


async def serve(port: int) -> None:
    async with AsyncClient() as client:
        routes = {"/": Page, "/runs": Runs, "/runs/([^/]+)/events": Events}
        application = Application([(path, handler, {"client": client}) for path, handler in routes.items()])
        sockets = bind_sockets(port, "127.0.0.1")
        HTTPServer(application, max_body_size=2**16).add_sockets(sockets)
        print(f"Serving on http://127.0.0.1:{sockets[0].getsockname()[1]}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(port))
    except (OSError, OverflowError, OrchestratorError) as error:
        parser.exit(1, f"Cannot serve on port {port}: {error}\n")
