"""The commands that need no deployment."""

from __future__ import annotations

import signal
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..error_text import without_passwords
from ..errors import Interrupted, OrchestratorError, UnknownGraph
from ..execution import tracing
from ..process.loading import load_graphs
from ..process.log_output import configure_logging
from ..process.settings import Settings
from ..protocol.summaries import WEBHOOK_GRAPH
from .connecting import has_blobs
from .inputs import Input, read_json
from .local_cluster import LocalCluster
from .local_redis import redis_program
from .options import COORDINATOR, PROCESS, SERVER, WORKER, GraphName, with_settings
from .output import one_line, say, say_json
from .processes import hide_webhook_secret
from .schedules import describe_timing

Workers = Annotated[int, typer.Option(min=1, help="How many worker processes to start.")]


@with_settings(*PROCESS, *COORDINATOR, *WORKER, *SERVER)
def dev(
    settings: Settings,
    workers: Workers = 2,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to prefer for Redis.")] = 6379,
    data: Annotated[Path, typer.Option(help="The folder in which Redis keeps runs.")] = Path(".orchestrator"),
    flower: Annotated[bool, typer.Option(help="Whether to start Flower.")] = True,
    flower_port: Annotated[int, typer.Option(min=0, max=65535, help="The port to prefer for Flower.")] = 5555,
    http: Annotated[bool, typer.Option(help="Whether to start the HTTP API.")] = True,
    http_port: Annotated[int, typer.Option(min=0, max=65535, help="The port to prefer for it.")] = 8000,
) -> None:
    """Keep a local cluster up. A coordinator, workers, the HTTP API, Flower and, without a URL, Redis."""
    hide_webhook_secret(settings)
    cluster = _cluster(settings, workers, port=port, data=data, log_level=settings.log_level)
    with suppress(KeyboardInterrupt), cluster:
        say(f"Graphs:  {', '.join(_own_graphs(cluster.plans))}")
        for each in cluster.schedules:
            whose = "" if each.attributes.tenant is None else f" of {each.attributes.tenant}"
            when = describe_timing(each.timing.cron, each.timing.zone, each.timing.every)
            say(one_line(f"Schedule {each.name}{whose}: {each.graph}, {when}"))
        say(f"Redis:   {without_passwords(cluster.url)}")
        if settings.redis_url is None:
            kept = f"Runs are kept in {data}." if redis_program() else "This is fakeredis: runs end with it."
            say(f"         {kept}")
        if flower:
            say(f"Flower:  {cluster.start_flower(flower_port)}")
        if http:
            say(f"HTTP:    {(url := cluster.start_server(http_port))}")
            say(f"Console: {url}/")
        if cluster.url != settings.url:
            say(f"Clients: export ORCHESTRATOR_REDIS_URL={cluster.url}")
        say("Ready. Ctrl-C stops everything.")
        while True:
            signal.pause()


@with_settings(*PROCESS, *COORDINATOR, *WORKER)
def run(settings: Settings, graph: GraphName, input: Input, workers: Workers = 2) -> None:
    """Run a graph once on a local cluster. Prints its result as JSON."""
    hide_webhook_secret(settings)
    value = read_json(input, lambda: settings.redis_url is None or settings.blob_url or has_blobs(settings))
    cluster = _cluster(settings, workers)
    _check_known(graph, _own_graphs(cluster.plans), settings)
    tracing.export("client")
    with cluster:
        job = cluster.client().submit(graph, value)
        try:
            say_json(job.result())
        except Interrupted:
            if settings.redis_url is not None:
                raise
            raise OrchestratorError(
                "The run paused, and cannot be resumed because its Redis ends with this command. "
                "Use `orchestrator dev` and `orchestrator submit`, or give a Redis URL."
            ) from None
        except KeyboardInterrupt:
            with suppress(OrchestratorError):
                job.cancel()
            raise


@with_settings("app")
def draw(
    settings: Settings,
    graph: Annotated[str | None, typer.Argument(help="The graph's name, if the module has several.")] = None,
) -> None:
    """Print a graph as a Mermaid flowchart."""
    graphs = load_graphs(settings.app)
    if graph is None:
        if len(graphs) > 1:
            raise OrchestratorError(f"Name one of the graphs in {settings.app}: {', '.join(graphs)}.")
        graph = next(iter(graphs))
    _check_known(graph, graphs, settings)
    say(graphs[graph].to_mermaid().rstrip("\n"))


def _own_graphs(names: Iterable[str]) -> list[str]:
    """The names without that of the built-in graph, which is in no module and cannot be submitted."""
    return [name for name in names if name != WEBHOOK_GRAPH]


def _check_known(graph: str, names: Collection[str], settings: Settings) -> None:
    if graph not in names:
        raise UnknownGraph(f"{settings.app} has no graph named {graph!r}. It has: {', '.join(names)}.")


def _cluster(settings: Settings, workers: int, **options: Any) -> LocalCluster:
    configure_logging(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    given = settings.model_dump(exclude_unset=True, exclude={"app"})
    return LocalCluster(settings.app or "", workers, **(given | options))
