"""Logging for Orchestrator's own processes: text on a terminal, JSON lines elsewhere."""

from __future__ import annotations

import logging
import re
import sys
import time

import structlog
from structlog.typing import EventDict, Processor

from ..error_text import without_passwords
from .settings import Settings

_FULL_REDIS = re.compile("OutOfMemoryError|when used memory >")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text, with whatever a terminal would act on spelt out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _FullRedisFilter(logging.Filter):
    """Celery and kombu log a traceback every second while Redis is full. This leaves one line a minute."""

    _quiet_until = float("-inf")

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith(("celery", "kombu")):
            return True
        if not record.exc_info or not _FULL_REDIS.search(repr(record.exc_info[1])):
            return True
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + 60
        record.msg, record.args = "Redis is full, waiting for room", ()
        record.exc_info = record.exc_text = None
        return True


def configure_logging(settings: Settings, file: str | None = None) -> None:
    """Send structlog's and the standard library's logs to standard error, or to `file`."""
    terminal = file is None and sys.stderr.isatty()
    renderers: list[Processor] = [structlog.processors.JSONRenderer()]
    if settings.log_format == "text" or (settings.log_format == "auto" and terminal):
        plain = structlog.dev.plain_traceback  # The richer ones print local variables, secrets included.
        renderers = [_escape, structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=plain)]
    handler = logging.StreamHandler() if file is None else logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.contextvars.merge_contextvars,
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
                _mask,
                *renderers,
            ]
        )
    )
    handler.addFilter(_FullRedisFilter())
    # A server breaks off a stream under /langgraph at a drain, so that its reader connects again.
    handler.addFilter(
        lambda record: record.name != "uvicorn.error" or "without completing" not in str(record.msg)
    )
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.captureWarnings(True)
    for library in ("celery", "kombu", "redis"):  # At `info` Celery logs two lines for every task.
        logging.getLogger(library).setLevel(logging.WARNING if level == logging.INFO else level)
    for library in ("httpx", "httpx2", "mcp"):  # They log URLs, which may hold a key, and session ids.
        logging.getLogger(library).setLevel(max(level, logging.WARNING))
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )


def _mask(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {key: without_passwords(text) if isinstance(text, str) else text for key, text in event.items()}


def _escape(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {key: printable(text) if isinstance(text, str) else text for key, text in event.items()}
