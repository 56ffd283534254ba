"""Turns settings into command-line flags, so that each is described once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..process.settings import Settings, flag, variable

CONNECTION = ("redis_url", "namespace", "min_replicas")
PROCESS = ("app", *CONNECTION, "lease_seconds", "window", "webhook_prefixes", "log_level", "log_format")
COORDINATOR = ("retention_seconds", "callback_seconds")
METRICS = ("metrics_port", "metrics_address")
WORKER = ("concurrency", "pool", "task_events", "webhook_secret")

_SHORT = {"app": ["-A"], "concurrency": ["-c"], "queues": ["-Q"], "pool": ["-P"]}
_METAVARS = {"app": "MODULE", "redis_url": "URL"}

Command = Callable[..., None]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each named setting, and pass it the result as `settings`."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command, eval_str=True).parameters
        parameters = [own[name] for name in own if name != "settings"] + [_parameter(name) for name in names]

        @functools.wraps(command)
        def wrapper(**values: Any) -> None:
            settings = Settings.read(**{name: values.pop(name) for name in names})
            command(settings=settings, **values)

        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    kind: Any = field.annotation
    spelling = f"{flag(name)}/--no-{flag(name)[2:]}" if kind is bool else flag(name)
    default = "" if field.default is None else f", default {field.default}"
    option = typer.Option(
        spelling,
        *_SHORT.get(name, ()),
        help=f"{field.description} [{variable(name)}{default}]",
        metavar=_METAVARS.get(name),
        show_default=False,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
GraphName = Annotated[str, typer.Argument(metavar="GRAPH", help="The graph's name.")]
