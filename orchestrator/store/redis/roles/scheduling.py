"""The role `Scheduler`. Leases, commits and sweeps."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from ....errors import OrchestratorError
from ....protocol.format import FORMAT
from ....protocol.records import (
    HOT_RECORDS,
    MAX_LEASE_MESSAGES,
    Commit,
    Dispatch,
    Lease,
    RunRecord,
    Sweep,
)
from ...roles import Committed, Unsubscribe
from .. import pages, wire
from ..checks import is_nearly_full
from ..wire import Argument, counted, micros, optional
from .base import RedisBase, is_committing


class RedisScheduling(RedisBase):
    def watch_due(self, callback: Callable[[], None]) -> Unsubscribe:
        return self._subscriber.watch(self._keys.due_channel(), lambda _: callback())

    def lease(self, graphs: Sequence[str], wait: float) -> Lease | None:
        return next(iter(self.leases(graphs, wait, 1)), None)

    def leases(self, graphs: Sequence[str], wait: float, most: int, holder: str = "") -> list[Lease]:
        if not graphs:
            time.sleep(max(wait, 0))
            return []
        deadline, stem = time.monotonic() + wait, holder + secrets.token_hex(7)
        take = self._script("lease", stem, most, MAX_LEASE_MESSAGES, *counted(graphs), *counted(HOT_RECORDS))
        wakeup_lists = [self._keys.key("bell", graph) for graph in graphs]
        # Only the first trip signals, or a run that is left for others would end every wait at once. And
        # the script that gave the previous leases has just signalled for all that it left.
        signal = [] if self._just_leased else [self._script("signal_ready")]
        while True:
            # Redis reads a timeout below a millisecond as for ever.
            block = (
                "BLPOP",
                *wakeup_lists,
                f"{min(max(wait, 0.002), self._transport.reply_seconds - 1):.3f}",
            )
            reply = self._transport.send(*([*signal, block] if wait > 0 else []), take, replicated=False)[-1]
            signal, wait = [], deadline - time.monotonic()
            self._just_leased = bool(reply)
            if reply or wait <= 0:
                return [wire.unpack_lease(lease, self.connection_epoch) for lease in reply]

    def extend(self, lease: Lease) -> None:
        self._call_on(lease.run.id, "extend", lease.token)

    def commit(self, lease: Lease, commit: Commit) -> list[Dispatch] | None:
        [outcome] = self.commits([(lease, commit)])
        if isinstance(outcome, OrchestratorError):
            raise outcome
        return outcome

    def commits(self, batch: Sequence[tuple[Lease, Commit]]) -> list[Committed]:
        calls: dict[int, tuple[str, list[Argument]]] = {}
        replies: dict[int, Any] = {}
        for position, (lease, commit) in enumerate(batch):
            try:
                calls[position] = lease.run.id, self._stage(lease, commit)
            except OrchestratorError as error:
                replies[position] = error
        scripts = [(run_id, self._script("commit", run_id, *rest)) for run_id, rest in calls.values()]
        replies.update(zip(calls, self._transport.send_each(scripts) if scripts else (), strict=True))
        for position, (run_id, rest) in calls.items():
            if replies[position] == "committing" or is_committing(replies[position]):
                try:
                    replies[position] = self._call_on(run_id, "commit", *rest)
                except OrchestratorError as error:
                    replies[position] = error
        return [
            wire.unpack_dispatches(reply) if isinstance(reply, list) else reply
            for _, reply in sorted(replies.items())
        ]

    def _stage(self, lease: Lease, commit: Commit) -> list[Argument]:
        """Gives the arguments of the script `commit`, having sent the changes ahead if they are too many."""
        call_id, staged = secrets.token_hex(4), 0
        for page in pages.split_commit(commit):
            changes = counted(wire.pack_changes(page))
            self._transport.send(
                self._script("stage", lease.run.id, call_id, staged, *changes),
                self._script("extend", lease.run.id, lease.token),
                run_id=lease.run.id,
                replicated=False,
            )
            staged += len(changes)
        return wire.pack_commit(lease, commit, call_id, staged)

    def release(self, lease: Lease, delay: float) -> None:
        self._call_on(lease.run.id, "release", lease.token, micros(delay))

    def release_all(self, holder: str) -> None:
        self._call("release_all", holder)

    def note(self, lease: Lease, text: str | None) -> None:
        self._call_on(lease.run.id, "note", lease.token, optional(text))

    def strand(self, run: RunRecord, reason: str | None) -> None:
        self._call_on(run.id, "strand", micros(run.created), run.version, optional(reason))

    def sweep(self) -> Sweep:
        lost = 0
        while True:
            # Batches let other clients in between.
            more, due, stale, lost_now, ticks = self._call("sweep")
            lost += lost_now
            if not more:
                return Sweep(None if due is None else wire.seconds(due), sorted(stale), lost, bool(ticks))

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        before = optional(None if sent_before is None else micros(sent_before))
        # A worker of an older release drops the message of every task whose run it cannot read. If the wait
        # doubled each time, a run would stand still for minutes beside workers that could take it.
        older_worker = any(
            queue in wire.unpack_member(text).queues and wire.member_format(text) < FORMAT
            for text in self._call("read_members")
        )
        # Likewise, a Redis that is at its limit lets some messages through, and then refuses their claims.
        back_off = not older_worker and not is_nearly_full(self._transport)
        dispatches, passed = [], 0
        while passed is not None:
            page, passed = self._call("resend", queue, before, int(back_off), passed)
            dispatches += wire.unpack_dispatches(page)
        return dispatches

    def check_room(self) -> None:
        # This changes nothing, and only a full Redis refuses it.
        self._transport.send(("ZADD", self._keys.key("due"), "XX", 0, ""))
