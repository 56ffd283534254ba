"""Turns settings into command-line flags, so that each is described once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..process.settings import Settings, flag, variable

CONNECTION = ("redis_url", "namespace", "min_replicas")
PROCESS = (
    "app",
    *CONNECTION,
    "lease_seconds",
    "window",
    "blob_url",
    "webhook_prefixes",
    "log_level",
    "log_format",
)
COORDINATOR = ("retention_seconds", "callback_seconds", "blob_threshold", "blob_grace_seconds")
METRICS = ("metrics_port", "metrics_address")
WORKER = ("concurrency", "pool", "task_events", "webhook_secret")
SERVER = (
    "cors_origins",
    "flower_url",
    "user_allow",
    "max_body_bytes",
    "max_streams",
    "max_tenant_streams",
    "requests_per_minute",
    "heartbeat_seconds",
)

_SHORT = {"app": ["-A"], "concurrency": ["-c"], "queues": ["-Q"], "pool": ["-P"]}
_METAVARS = {"app": "MODULE", "redis_url": "URL", "blob_url": "URL"}

Command = Callable[..., None]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each named setting, and pass it the result as `settings`."""
    return _with_flags("settings", [_parameter(name) for name in names], Settings.read)


def with_flags_of(read: Callable[..., Any], argument: str) -> Callable[[Command], Command]:
    """Give a command the parameters of `read` as flags, and pass it what `read` returns as `argument`."""
    return _with_flags(argument, list(inspect.signature(read, eval_str=True).parameters.values()), read)


def _with_flags(
    argument: str, flags: list[inspect.Parameter], read: Callable[..., Any]
) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        own = inspect.signature(command, eval_str=True).parameters

        def wrapper(**values: Any) -> None:
            value = read(**{each.name: values.pop(each.name) for each in flags})
            command(**{argument: value}, **values)

        return _disguised(wrapper, command, [*(own[name] for name in own if name != argument), *flags])

    return decorate


def as_default(command: Command) -> Command:
    """A group's callback, which runs `command` if no other command of the group is named."""

    def callback(context: typer.Context, **values: Any) -> None:
        if context.invoked_subcommand is None:
            command(**values)
        elif any(value != own[name].default for name, value in values.items()):
            # Or `schedules --tenant acme delete x` would delete the schedule of no tenant.
            context.fail(f"Put the flags after `{context.invoked_subcommand}`.")

    own = inspect.signature(command, eval_str=True).parameters
    first = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    return _disguised(callback, command, [first, *own.values()])


def _disguised(wrapper: Command, command: Command, parameters: list[inspect.Parameter]) -> Command:
    """The wrapper, with the command's name and help, and with the parameters that Typer is to see."""
    functools.update_wrapper(wrapper, command)
    by_keyword = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    wrapper.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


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
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
RunTenant = Annotated[
    str | None, typer.Option(help="The run's tenant, so that RUN can be the id that it was submitted with.")
]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Show events until the run pauses or ends.")]
Limit = Annotated[int, typer.Option(min=1, help="The most rows to show.")]
