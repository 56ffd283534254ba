"""The coordinator: a supervisor, and the child processes that do its work."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from wsgiref.simple_server import WSGIServer

from prometheus_client import REGISTRY

from ..client.schedules import declarations
from ..engine.descriptions import Describer
from ..engine.schedules import Ticker
from ..engine.stepper import RunStepper
from ..execution import tracing
from ..logs import log
from ..process import restart
from ..process.broker import Broker
from ..process.connect import check_server, open_store
from ..process.loading import App, load_app
from ..process.membership import Membership, member_id
from ..process.monitoring import bind, endpoints
from ..process.settings import Settings
from ..protocol.records import Member
from ..store.blobs.backends import BlobStoreUnavailable
from ..store.blobs.collector import Collector
from ..store.blobs.location import Locator, wanted_location
from ..store.roles import Store
from .guard import Guard
from .inbox import InboxConsumer
from .link import (
    MAIN,
    SPARE,
    Assign,
    Begin,
    Post,
    Quarantine,
    Ready,
    Recover,
    Recovered,
    Replace,
    Started,
    Stop,
)
from .metrics import CommitMetrics, FleetCollector
from .recovery import recover
from .starvation import StarvationMeter
from .stranded import StrandedRunWatcher
from .supervisor import Supervisor
from .sweeper import Sweeper

SLOW_IMPORT_SECONDS = 0.3
LARGEST_SPARE_BYTES = 300 * 2**20
"""A copy of a larger app, such as one that loads a model, might not fit in the coordinator's memory."""


def serve(settings: Settings, stopping: threading.Event, name: str | None = None) -> None:
    """Advance runs of the app's graphs until `stopping` is set. Call it while the process has one thread.

    It returns or raises in each child too. The first raises `StoreUnavailable` if Redis cannot be reached at
    the start, and the coordinator outlasts any later outage.
    """
    coordinator, server = member_id("coordinator", name), bind(settings)
    metrics = CommitMetrics() if server else None
    if (post := Supervisor(settings.callback_seconds, stopping).run()) is None:
        log.info("coordinator stopped", coordinator=coordinator)
        return
    app, worth_a_spare = _load(settings)
    # Before `Ready`, so that a mistake in a schedule ends the coordinator, as one in a graph does.
    declared = declarations(app.schedules, app.plans | app.waiting, settings.allowed_webhooks)
    tracing.export("coordinator")
    if post.first:
        check_server(settings)
    post.link.send(Ready(worth_a_spare))
    if post.number == SPARE:
        if not isinstance(begin := post.link.receive(), Begin):
            return
        post = post._replace(number=begin.number, quarantined=begin.quarantined, starting=begin.starting)
    with closing(open_store(settings)) as store, closing(Broker(settings)) as broker:
        ticker = Ticker(store, declared)
        _Child(settings, post, app, store, broker, metrics, stopping).serve(coordinator, server, ticker)


def _load(settings: Settings) -> tuple[App, bool]:
    """Import the app. Also says whether that is too slow to wait for, and small enough to keep twice."""
    starvation = StarvationMeter(os.getpid())
    starvation.read()
    began = time.monotonic()
    app = load_app(settings, runs_nodes=False)
    seconds = time.monotonic() - began - starvation.read()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return app, seconds > SLOW_IMPORT_SECONDS and peak < LARGEST_SPARE_BYTES


class _Child:
    """The main process, or one that serves quarantined graphs and does nothing else."""

    def __init__(
        self,
        settings: Settings,
        post: Post,
        app: App,
        store: Store,
        broker: Broker,
        metrics: CommitMetrics | None,
        stopping: threading.Event,
    ) -> None:
        self._settings, self._post, self._app, self._stopping = settings, post, app, stopping
        self._store, self._broker, self._metrics = store, broker, metrics
        self._locator = Locator(store, settings.blob_url)
        self._graphs = self._own_graphs(post.quarantined)
        self._duties = ExitStack()
        """Ends what only the main process does."""
        self._ending = threading.Lock()
        self._replaced = False

    def serve(self, coordinator: str, server: WSGIServer | None, ticker: Ticker) -> None:
        settings, post, store = self._settings, self._post, self._store
        allowed = settings.allowed_webhooks
        graphs = list(self._app.plans)
        member = Member(
            coordinator, "coordinator", graphs, schedules=ticker.digests, webhook_prefixes=allowed
        )
        stepper = RunStepper(
            store,
            self._app.plans,
            callback_seconds=settings.callback_seconds,
            retention_seconds=settings.retention_seconds,
            locator=self._locator,
        )
        guard = Guard(
            store,
            stepper,
            post.board,
            settings.callback_seconds,
            main=post.number == MAIN,
            quarantine=self._quarantine,
            on_overrun=self._on_overrun,
        )
        on_commit = partial(self._metrics.observe, store) if self._metrics else None
        inbox = InboxConsumer(
            store, lambda: self._graphs, guard.plan, self._broker.send, self._stopping, post.board, on_commit
        )
        try:
            if post.number == MAIN:
                self._begin_duties(member, ticker, server)
            threading.Thread(target=self._obey, name="link", daemon=True).start()
            restart.when_ready(self._app.missing_parts, self._ask_for_successor)
            inbox.serve()
        finally:
            self._end_duties()

    def _begin_duties(self, member: Member, ticker: Ticker, server: WSGIServer | None) -> None:
        store, duties, stopping = self._store, self._duties, self._stopping
        settings = self._settings
        wanted = wanted_location(settings.blob_url, settings.blob_threshold, settings.blob_grace_seconds)
        collector = Collector(self._locator, wanted, settings.namespace)
        # Before the graphs are registered, so that no client finds one without its description.
        (describer := Describer(store, self._app.plans | self._app.waiting)).refresh()
        if self._post.starting:
            try:
                collector.publish()
            except BlobStoreUnavailable as error:  # Runs that need no blob can go on without it.
                log.error("blob store cannot be set up", error=str(error))
            # Clients may submit to the graphs that wait, too.
            store.register(replace(member, graphs=[*self._app.plans, *self._app.waiting]))
            for warning in store.warnings():
                log.warning(warning)
            ticker.declare(starting=True)
        membership = Membership(store, member)
        duties.callback(lambda: membership.leave(retire=not self._replaced))
        if self._metrics:
            self._metrics.collect(self._app.plans)
        REGISTRY.register(FleetCollector(store))
        sweeper = Sweeper(store, self._broker, ticker, stopping)
        store.watch_due(lambda: sweeper.sweep_within(0))
        for name, duty in (
            ("sweeper", sweeper),
            ("stranded", StrandedRunWatcher(store, self._app.plans, stopping)),
        ):
            thread = threading.Thread(target=duty.serve, name=name, daemon=True)
            thread.start()
            duties.callback(thread.join)
        # Nothing waits for this thread, since a blob store that is away can hold it for long.
        threading.Thread(target=collector.serve, args=(stopping,), name="blobs", daemon=True).start()
        threading.Thread(target=describer.serve, args=(stopping,), name="describer", daemon=True).start()
        duties.callback(sweeper.sweep_within, 0)
        duties.callback(stopping.set)

        def ready() -> bool:
            return membership.listed and (self._replaced or not stopping.is_set())

        duties.enter_context(endpoints(self._settings, ready, server=server))
        if self._post.starting:
            log.info("coordinator ready", coordinator=member.id, graphs=member.graphs)
            self._post.link.send(Started())
        else:
            log.info("main process replaced", coordinator=member.id, pid=os.getpid())

    def _end_duties(self) -> None:
        with self._ending:
            self._duties.close()

    def _obey(self) -> None:
        while (message := self._post.link.receive()) is not None:
            match message:
                case Assign(quarantined):
                    self._graphs = self._own_graphs(quarantined)
                case Recover():
                    recover(self._store, self._broker, message)
                    self._post.link.send(Recovered(message.holder))
                case Stop(coordinator_goes_on):
                    self._replaced = coordinator_goes_on
                    self._stopping.set()
                    if self._replaced:
                        self._end_duties()
        os._exit(1)  # The supervisor was killed.

    def _own_graphs(self, quarantined: Mapping[str, int]) -> list[str]:
        return [graph for graph in self._app.plans if quarantined.get(graph, MAIN) == self._post.number]

    def _quarantine(self, graph: str) -> None:
        self._post.link.send(Quarantine(graph))
        if self._post.number == MAIN:
            self._graphs = [each for each in self._graphs if each != graph]

    def _on_overrun(self, graph: str) -> None:
        """A thread cannot be stopped, so the process goes."""
        self._quarantine(graph)
        self._ask_for_successor()

    def _ask_for_successor(self) -> None:
        if self._metrics:
            self._metrics.stop_collecting()
        self._post.link.send(Replace())
