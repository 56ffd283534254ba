"""Joins the runs that coordinators have marked as stranded with those that no coordinator can even read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...protocol.records import StrandedRuns
from . import wire


def unpack_stranded(reply: Sequence[Any], members: Sequence[str]) -> list[StrandedRuns]:
    """Takes the replies of the scripts `read_stranded` and `read_members`."""
    marked, overdue = reply
    totals: dict[str, int] = {graph: total for graph, total, _ in marked}
    reasons: dict[str, dict[str, str]] = {graph: dict(pairs) for graph, _, pairs in marked}
    readable = _newest_formats(members)
    for run_id, graph, format in dict.fromkeys(map(tuple, overdue)):
        if format > readable.get(graph, format):
            totals[graph] = totals.get(graph, 0) + 1
            reasons.setdefault(graph, {})[run_id] = (
                f"A newer release of Orchestrator wrote the run in format {format}, and the coordinators "
                f"read only up to format {readable[graph]}. Upgrade them."
            )
    return [StrandedRuns(graph, totals[graph], reasons[graph]) for graph in sorted(totals)]


def _newest_formats(members: Sequence[str]) -> dict[str, int]:
    """For each graph, the newest format that one of its live coordinators reads."""
    newest: dict[str, int] = {}
    for text in members:
        member, format = wire.unpack_member(text), wire.member_format(text)
        for graph in member.graphs if member.role == "coordinator" else ():
            newest[graph] = max(newest.get(graph, 0), format)
    return newest
