"""The role `TaskStore`. Claims tasks and takes their reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from ....errors import OrchestratorError
from ....protocol.records import (
    Charge,
    Claim,
    Report,
    Value,
)
from ...roles import Claimed, Unsubscribe
from .. import pages, wire
from ..transport import TooFewReplicas
from ..wire import Argument, counted, optional
from .base import RedisBase


class RedisClaiming(RedisBase):
    def watch_claims(
        self, worker: str, callback: Callable[[str, Literal["fenced", "amended"]], None]
    ) -> Unsubscribe:
        return self._subscriber.watch(
            self._keys.claims_channel(worker),
            lambda message: None if message is None else callback(*wire.unpack_claim_message(message)),
        )

    def claim(self, claim: Claim, worker: str, *, log_start: bool = True) -> tuple[str, int] | None:
        arguments = claim.task_id, claim.token, worker, int(log_start)
        while True:
            try:
                reply = self._call_on(claim.run_id, "claim", *arguments)
                return (reply[0], reply[1]) if reply else None
            except TooFewReplicas:
                # Starting now could run the attempt twice, because a failover would forget the claim. Giving
                # up would cost the task an attempt, because the claim stands. So it is kept until it is safe.
                if self.renew([claim]):
                    return None

    def claims(self, claims: Sequence[Claim], worker: str) -> list[Claimed | OrchestratorError]:
        scripts = [(claim.run_id, self._script("claim", *claim, worker, 1)) for claim in claims]
        while True:
            try:
                replies = self._transport.send_each(scripts)
                return [(reply[0], reply[1]) if isinstance(reply, list) else reply for reply in replies]
            except TooFewReplicas:  # See `claim`.
                if len(self.renew(claims)) == len(claims):
                    return [None] * len(claims)

    def charge(self, run_id: str, charge: Charge) -> str | None:
        ceilings, amounts = (wire.pack_counters(each) for each in (charge.ceilings, charge.amounts))
        full: str | None = self._call_on(run_id, "charge", charge.id, *ceilings, *amounts)
        return full

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        return [
            page[position]
            for page in pages.paged(claims)
            for position in self._call("renew", len(page), *(field for claim in page for field in claim))
        ]

    def report(
        self,
        claim: Claim,
        seq: int,
        *,
        log: Sequence[str] = (),
        values: Mapping[str, Value] | None = None,
        message: str | None = None,
        final: bool = False,
        quiet: bool = False,
    ) -> bool:
        arguments = _report_arguments(Report(claim, seq, log, values, message, final, quiet))
        return bool(self._call_on(claim.run_id, "report", *arguments))

    def reports(self, reports: Sequence[Report]) -> list[bool | OrchestratorError]:
        scripts = [
            (each.claim.run_id, self._script("report", each.claim.run_id, *_report_arguments(each)))
            for each in reports
        ]
        replies = self._transport.send_each(scripts)
        return [reply if isinstance(reply, OrchestratorError) else bool(reply) for reply in replies]


def _report_arguments(report: Report) -> list[Argument]:
    claim, seq, log, values, message, final, quiet = report
    head = claim.task_id, claim.token, seq, optional(message), int(final), int(quiet)
    return [*head, *counted(log), *wire.pack_values(values or {})]
