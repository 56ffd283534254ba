"""Posts a run's summary to a URL, signed as Standard Webhooks specifies.

A delivery is a run of a built-in graph. So it is stored, retried, listed and watched like any other run.
"""

from __future__ import annotations

import base64
import binascii
import hmac
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ..errors import InvalidInput, OrchestratorError
from ..execution.context import Context
from ..execution.resources import resource
from ..graph.chain import Chain
from ..graph.plan import Plan
from ..graph.policies import Retry
from ..protocol.summaries import WEBHOOK_GRAPH

if TYPE_CHECKING:
    from httpx2 import URL, AsyncClient

TIMEOUT_SECONDS = 20
MAX_URL_LENGTH = 2000
SHORTEST_SECRET_BYTES = 24


class WebhookFailed(Exception):
    """The receiver could not be reached, or did not take the delivery. It is tried again."""


class WebhookRefused(Exception):
    """The delivery is not tried again."""


RETRY = Retry(attempts=36, delay=1, backoff=3, max_delay=3600, on=(WebhookFailed, TimeoutError))
"""For a little over a day."""


def check_prefixes(prefixes: Sequence[str]) -> None:
    for position, prefix in enumerate(prefixes, 1):
        if (url := _parsed(prefix)) is None or url.query or url.userinfo:
            raise OrchestratorError(
                f"Webhook prefix number {position} is not valid. "
                "Give a scheme, a host and perhaps a path, as in https://example.com/hooks/."
            )


def check_allowed(url: object, prefixes: Sequence[str]) -> None:
    """A URL may hold a token, so no error shows more of one than its host."""
    if (wanted := _parsed(url)) is None:
        raise InvalidInput(
            f"webhook= takes an http or https URL of up to {MAX_URL_LENGTH:,} characters, "
            "with no '..' or backslash in its path."
        )
    for prefix in filter(None, map(_parsed, prefixes)):
        same_server = (prefix.scheme, prefix.host, prefix.port) == (wanted.scheme, wanted.host, wanted.port)
        if same_server and _folder(wanted).startswith(_folder(prefix)):
            return
    raise InvalidInput(
        f"This webhook to {wanted.host!r} starts with no allowed prefix. The operator lists them in "
        "ORCHESTRATOR_WEBHOOK_PREFIXES, or in the `webhook_prefixes` of Client.local."
    )


def _parsed(text: object) -> URL | None:
    import httpx2  # Slow to import, and most runs never need it.

    if not isinstance(text, str) or len(text) > MAX_URL_LENGTH:
        return None
    try:
        url = httpx2.URL(text)
    except (httpx2.InvalidURL, UnicodeError):
        return None
    path = unquote(url.path)  # A server that decodes the path again must not be led out of the prefix.
    valid = url.scheme in ("http", "https") and url.host and ".." not in path and "\\" not in path
    return url if valid else None


def _folder(url: URL) -> bytes:
    return url.raw_path.partition(b"?")[0].rstrip(b"/") + b"/"


def signing_keys(secrets: str | None) -> list[bytes]:
    """`secrets` has one or more, with commas or spaces between them. Each signs every delivery."""
    try:
        words = (secrets or "").replace(",", " ").split()
        keys = [base64.b64decode(word.removeprefix("whsec_"), validate=True) for word in words]
    except (binascii.Error, ValueError):
        keys = []
    if not keys or min(map(len, keys)) < SHORTEST_SECRET_BYTES:
        raise OrchestratorError(
            f"Webhooks need a secret: whsec_ and then at least {SHORTEST_SECRET_BYTES} bytes in base64. "
            'Set ORCHESTRATOR_WEBHOOK_SECRET, or `webhook_secret`, to "whsec_$(openssl rand -base64 32)".'
        )
    return keys


@resource
async def _http() -> AsyncIterator[AsyncClient]:
    from http.cookiejar import DefaultCookiePolicy

    import httpx2

    # Without a limit on connections, so that one slow receiver holds up no other.
    async with httpx2.AsyncClient(timeout=None, limits=httpx2.Limits(max_connections=None)) as client:
        client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # Tenants may share a host.
        yield client


def delivery_plans(prefixes: Sequence[str], keys: Sequence[bytes]) -> dict[str, Plan]:
    """The built-in graph by its name, or nothing if no webhook is allowed."""

    async def post(delivery: dict[str, str], ctx: Context) -> int:
        import httpx2

        try:
            check_allowed(delivery["url"], prefixes)
        except InvalidInput as error:
            raise WebhookRefused(str(error)) from None
        body = delivery["body"].encode()
        headers = _signed(f"msg_{ctx.idempotency_key}", body, keys)
        client = await ctx.aresource(_http)
        try:
            # The reply's body is not read, and a redirect is not followed.
            async with client.stream("POST", delivery["url"], content=body, headers=headers) as response:
                status = response.status_code
        except httpx2.HTTPError as error:
            raise WebhookFailed(f"The receiver could not be reached: {error!r}") from None
        if not 200 <= status < 300:
            raise (WebhookRefused if status == 410 else WebhookFailed)(f"The receiver answered {status}.")
        return status

    if not prefixes:
        return {}
    check_prefixes(prefixes)
    chain = Chain(dict[str, str], int).append(post, key="post", retry=RETRY, timeout=TIMEOUT_SECONDS)
    return {WEBHOOK_GRAPH: replace(chain.compile().plan, name=WEBHOOK_GRAPH)}


def _signed(message_id: str, body: bytes, keys: Sequence[bytes]) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signed = f"{message_id}.{timestamp}.".encode() + body
    signatures = [base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys]
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }
