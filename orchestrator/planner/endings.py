"""The runs that a run's ending starts: its `then` graph, and the delivery of its `webhook`."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

from ..protocol.attributes import Attributes
from ..protocol.expressions import Inline
from ..protocol.format import write
from ..protocol.messages import Request, RunSpec, Summary
from ..protocol.records import Commit, Lease, Outgoing, Submission
from ..protocol.summaries import WEBHOOK_GRAPH, summarize
from ..protocol.tenants import prefix_of
from ..values.codec import Codec, Tree
from ..values.trees import digest


def announce(lease: Lease, summary: Summary, commit: Commit, trace: dict[str, str]) -> None:
    """For a commit that leaves its run finished. The new runs exist if and only if the commit is applied."""
    run, own = lease.run, lease.run.attributes
    if summary.announced or not (own.then or own.webhook):
        return
    summary.announced = True
    ended = summarize(replace(run, status=commit.status, updated=lease.now, summary=write(summary)))
    data = {**asdict(ended), "status": ended.status.value}
    inherited = Attributes(own.tenant, own.labels, own.priority, parent=run.id)

    def start(graph: str, input: Tree, attributes: Attributes) -> None:
        uid = digest(run.id, run.created, run.version, len(commit.outbox))
        spec = RunSpec(uid, Inline(input), follows=graph != WEBHOOK_GRAPH, trace=trace)
        text = write(Request("submit", spec=spec))
        commit.outbox.append(
            Outgoing(Submission(prefix_of(run.id) + uid, graph, uid, text, attributes=attributes))
        )

    if own.then:
        start(own.then, Codec().encode(data), inherited)
    if own.webhook:
        start(WEBHOOK_GRAPH, {"url": own.webhook, "body": json.dumps(data)}, replace(inherited, labels={}))
