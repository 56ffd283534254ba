"""The coordinator process."""

from __future__ import annotations

import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from prometheus_client import REGISTRY

from ..engine.stepper import RunStepper
from ..execution import tracing
from ..logs import log
from ..process import restart
from ..process.broker import Broker
from ..process.connect import check_server, open_store
from ..process.loading import load_app
from ..process.membership import Membership, member_id
from ..process.monitoring import endpoints
from ..process.settings import Settings
from ..protocol.records import Member
from .inbox import InboxConsumer
from .metrics import FleetCollector, observe_commit
from .stranded import StrandedRunWatcher
from .sweeper import Sweeper


def serve(settings: Settings, stopping: threading.Event, name: str | None = None) -> None:
    """Advance runs of the app's graphs until `stopping` is set.

    Raises `StoreUnavailable` if Redis cannot be reached at the start, and outlasts any later outage.
    """
    plans, waiting, placeholders = load_app(settings.app)
    tracing.export("coordinator")
    member = Member(member_id("coordinator", name), "coordinator", list(plans))
    check_server(settings)
    with ExitStack() as stack:
        store = stack.enter_context(closing(open_store(settings)))
        broker = stack.enter_context(closing(Broker(settings)))
        store.register(replace(member, graphs=[*plans, *waiting]))  # So that clients may submit to them all.
        membership = Membership(store, member)
        stack.callback(membership.leave)
        REGISTRY.register(fleet := FleetCollector(store))
        stack.callback(REGISTRY.unregister, fleet)
        stack.enter_context(endpoints(settings, lambda: membership.listed and not stopping.is_set()))
        for warning in store.warnings():
            log.warning(warning)

        stepper = RunStepper(
            store,
            plans,
            callback_seconds=settings.callback_seconds,
            retention_seconds=settings.retention_seconds,
        )
        sweeper = Sweeper(store, broker, stopping)
        store.watch_due(lambda: sweeper.sweep_within(0))
        sweeping = threading.Thread(target=sweeper.serve, name="sweeper", daemon=True)
        sweeping.start()
        watcher = StrandedRunWatcher(store, plans, stopping)
        watching = threading.Thread(target=watcher.serve, name="stranded", daemon=True)
        watching.start()
        log.info("coordinator ready", coordinator=member.id, graphs=list(plans))
        restart.when_ready(placeholders, stopping.set)
        on_commit = None if settings.metrics_port is None else partial(observe_commit, store)
        InboxConsumer(store, member.graphs, stepper.plan, broker.send, stopping, on_commit).serve()
        sweeper.sweep_within(0)
        sweeping.join()
        watching.join()
    log.info("coordinator stopped", coordinator=member.id)
    restart.perform_if_wanted()
