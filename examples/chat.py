"""A browser chat on the HTTP API. Its page is chat.html.

python examples/chat.py    # Then open http://127.0.0.1:8080

A stand-in answers, unless OPENAI_MODEL is set, with OPENAI_API_KEY or OPENAI_BASE_URL. Say "stumble", and the
stand-in breaks off in the middle of its reply, so that the page has a retraction to handle.

There is no login. Each browser gets a cookie and, with it, a tenant of its own.
"""

import argparse
import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse

from orchestrator import Client
from orchestrator.ai import Agent, ChatModel, Message, ModelOptions, ModelUnavailable, OpenAIChat, Text
from orchestrator.server import App, Caller, create_app

COOKIE = "visitor"


class Echo(ChatModel):
    """Stands in for a model."""

    stumbled = False

    def generate(self, messages: list[Message], options: ModelOptions, stream: bool) -> Iterator[Message]:
        said = [message.text for message in messages if message.role == "user"]
        for word in f"Your message {len(said)} was: {said[-1]}".split(" "):
            yield Message(role="assistant", blocks=[Text(text=word + " ", index=0)])
            time.sleep(0.05)
        self.stumbled = "stumble" in said[-1] and not self.stumbled
        if self.stumbled:
            raise ModelUnavailable("The stand-in broke off.")


model = OpenAIChat(name) if (name := os.environ.get("OPENAI_MODEL")) else Echo()
assistant = Agent("assistant", model)


async def auth(request: Request) -> Caller | None:
    """Put your own login here. A tenant's name shows in ids and logs, so it is not the cookie itself."""
    if not (cookie := request.cookies.get(COOKIE)):
        return None
    visitor = hashlib.sha256(cookie.encode()).hexdigest()[:32]
    return Caller(visitor, "user", tenant=visitor)


def page(request: Request) -> FileResponse:
    response = FileResponse(Path(__file__).with_suffix(".html"), headers={"Cache-Control": "no-store"})
    if not request.cookies.get(COOKIE):
        response.set_cookie(COOKIE, secrets.token_urlsafe(), httponly=True)
    return response


def site(api: App) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_route("/", page)
    app.mount("/api", api)
    # Or a page of another site could have its own name resolve to this machine, and use your model.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app


class Server(uvicorn.Server):
    """Ends the open streams as it stops, instead of waiting for their runs."""

    def __init__(self, api: App, port: int) -> None:
        super().__init__(uvicorn.Config(site(api), port=port, ws="none"))
        self._api = api

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._api.drain()
        super().handle_exit(sig, frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8080)
    port = parser.parse_args().port
    if not 0 <= port <= 65535:
        parser.error("--port takes a number from 0 to 65535")
    # For a cluster, such as that of `orchestrator dev -A examples/chat.py`, use Client() and keep the rest.
    with Client.local(assistant) as client, contextlib.suppress(KeyboardInterrupt):
        Server(create_app(client, auth), port).run()
