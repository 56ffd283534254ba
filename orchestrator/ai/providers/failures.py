"""Which error a provider's refusal is. Providers agree on few codes, so their wording counts too."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from ..errors import ContextOverflow, ModelError, ModelUnavailable, RateLimited

# These are matched against an error's `code`, `type` and `status`, in lower case and without underscores.
_DENIED_CODES = re.compile(
    "insufficient(quota|balance)|creditbalance|spendlimit|billing|overdue|^(setlimit|quota)exceeded"
    "|authentication|invalidapikey|permission(error|denied)|accessdenied"
)
_OVERFLOW_CODES = re.compile("context(length|size|window)|requesttoolarge|stringabovemaxlength")
_LIMIT_CODES = re.compile("ratelimit|resourceexhausted|toomanyrequests|throttling")
_TRANSIENT_CODES = re.compile("servererror|overloaded|slowdown|unavailable|^internal|^apierror|timeout")

# These are matched against its message, in lower case.
_DENIED_WORDS = re.compile(
    "credit balance is too low|api usage limits|api key (not valid|expired)|a valid api key"
)
_OVERFLOW_WORDS = re.compile(
    "context (length|size|window|limit)|(prompt|input) (is )?too long|maximum (prompt|model) length"
    "|input token count.*exceeds|max message tokens|reduce the length of the messages"
)
_MEDIA_WORDS = re.compile("(image|audio|video) input is not supported|support (image|audio|video|file) input")

_FILTER_CODES = re.compile("contentfilter|contentpolicy|invalidprompt|sensitivecontent|datainspection")


def is_filtered(error: Exception) -> bool:
    """Whether the provider's content filter refused the request."""
    code = error.code if isinstance(error, ModelError) else None
    return bool(_FILTER_CODES.search(str(code).lower().replace("_", "")))


def classify(error: Mapping[str, Any], text: str, status: int | None, wait: float | None) -> ModelError:
    """The exception for a provider's `error` object, with `text` as its message.

    `status` is the HTTP status, which an error inside a stream lacks. `wait` is what the headers asked for.
    """
    codes = [str(error[name]) for name in ("code", "type", "status") if error.get(name)]
    kind = status or next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), 0)
    message = str(error.get("message") or "").lower()

    def coded(pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(code.lower().replace("_", "")) for code in codes)

    details: dict[str, Any] = {"status": status, "code": codes[0] if codes else None}
    if kind in (401, 402, 403) or coded(_DENIED_CODES) or _DENIED_WORDS.search(message):
        return ModelError(text, denied=True, **details)
    if kind == 413 or (kind != 429 and (coded(_OVERFLOW_CODES) or _OVERFLOW_WORDS.search(message))):
        return ContextOverflow(text, **details)
    if _MEDIA_WORDS.search(message):  # llama.cpp says so with a 500.
        return ModelError(text, status=status, code="unsupported_media")
    wait = _retry_delay(error) if wait is None else wait
    if kind == 429 or (not kind and coded(_LIMIT_CODES) and not coded(_TRANSIENT_CODES)):
        return RateLimited(text, retry_after=wait, **details)
    if kind in (408, 409) or kind >= 500 or (not kind and coded(_TRANSIENT_CODES)):
        return ModelUnavailable(text, retry_after=wait, **details)
    return ModelError(text, **details)


def error_object(body: Any) -> Mapping[str, Any]:
    """The error in a response's body. Some servers put it under `error`, and Gemini in a list too."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, Mapping) and isinstance(body.get("error"), Mapping):
        body = body["error"]
    return body if isinstance(body, Mapping) else {"message": body}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response's headers ask to wait."""
    readers: list[tuple[str, Any]] = [
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ]
    for name, read in readers:
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := read(headers[name])):
                return max(float(seconds), 0)
    return None


def _retry_delay(error: Mapping[str, Any]) -> float | None:
    """Gemini has no `Retry-After` header, and puts the wait among the error's details."""
    found = re.search(r"'retryDelay': '([0-9]{1,9}(\.[0-9]+)?)s'", str(error.get("details")))
    return float(found[1]) if found else None
