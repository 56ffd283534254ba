"""The Celery message that tells workers about a task: protocol 2, in kombu's envelope.

Redis writes each message to disk, so a queue holds only what Celery cannot do without. The worker that takes
a message works out the rest. A worker of the first release does not, and can still run the task.
"""

from __future__ import annotations

import json
import secrets
from contextlib import suppress
from typing import Any

from ..graph.plan import show_path
from ..protocol.records import Dispatch

TASK_NAME = "orchestrator.task"

URGENT, NORMAL = -1, 0
"""kombu keeps one list for each priority and serves the lowest number first. Only 0 has the queue's plain
name, which autoscalers watch, so 0 is for the backlog."""

_compact = json.JSONEncoder(separators=(",", ":")).encode


def write_message(dispatch: Dispatch) -> str:
    arguments = [dispatch.run_id, dispatch.task_id, dispatch.graph, dispatch.node, dispatch.step]
    # `complete` replaces the id and the tag. They tell apart the few messages that an older worker holds.
    headers = {"task": TASK_NAME, "id": secrets.token_urlsafe(2), "sent_at": dispatch.sent_at}
    properties = {"delivery_tag": secrets.randbelow(1000)}
    if dispatch.urgent:
        properties["priority"] = URGENT
    body = _compact([arguments, {}, {}])
    return _compact(
        {"body": body, "content-type": "application/json", "headers": headers, "properties": properties}
    )


def complete(message: dict[str, Any], queue: str) -> None:
    """Add what Flower shows, and the queue. A message that is whole, or is not ours, stays as it is."""
    with suppress(LookupError, TypeError, ValueError):
        headers, properties = message["headers"], message["properties"]
        if headers["task"] == TASK_NAME and "delivery_info" not in properties:
            run_id, _, graph, node, step = json.loads(message["body"])[0]
            tag = secrets.token_hex(6)
            headers["id"] = f"{run_id}.{tag}"  # A revoke names only this id, and must lead to the run.
            headers["shadow"] = f"{graph}.{show_path(node)}"
            headers["argsrepr"] = f"run {run_id}, step {step}"
            properties.update(delivery_tag=tag, delivery_info={"routing_key": queue})


def run_id_of(message_id: str) -> str:
    return message_id.rpartition(".")[0]


def sent_at(message: bytes) -> float:
    try:
        return float(json.loads(message)["headers"]["sent_at"])
    except (ValueError, KeyError, TypeError):
        return 0  # A foreign message says nothing about when the messages behind it were sent.
