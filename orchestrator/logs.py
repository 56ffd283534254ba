"""The one logger that all of Orchestrator writes to: `log.warning("what happened", run=run_id)`.

It is structlog's, and writes to the standard logger named "orchestrator". So in a user's own process the
user's logging configuration applies, and in a coordinator or a worker `process.log_output` does.
"""

from __future__ import annotations

import logging
import sys
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from .error_text import prints_well, traceback_of

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger
    from structlog.typing import EventDict


class _Fields(dict[str, Any]):
    """A message that structlog's formatter reads as fields, and any other formatter as one line of text."""

    def __str__(self) -> str:
        details = [f"{name}={value!r}" for name, value in self.items() if name not in ("event", "exc_info")]
        return " ".join([self["event"], *details])


@cache
def _logger() -> BoundLogger:
    import structlog

    def to_record(logger: logging.Logger, method: str, event: EventDict) -> Any:
        if event.get("exc_info") and (error := sys.exception()) is not None and not prints_well(error):
            event.update(exc_info=None, exception=traceback_of(error))
        arguments, options = structlog.stdlib.ProcessorFormatter.wrap_for_formatter(
            logger, method, _Fields(event)
        )
        return arguments, {**options, "exc_info": event.get("exc_info")}

    return structlog.stdlib.BoundLogger(
        logging.getLogger("orchestrator"), [structlog.stdlib.filter_by_level, to_record], {}
    )


class _Deferred:
    """structlog is slow to import, and most in-process runs log nothing."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_logger(), name)


log = cast("BoundLogger", _Deferred())
