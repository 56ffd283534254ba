"""The kinds of stored records, and their keys. `write_samples.py` pins those of each format from 2 on."""

from dataclasses import fields
from typing import get_type_hints

from orchestrator import Limit
from orchestrator.client import keys
from orchestrator.coordinator import notes
from orchestrator.engine import descriptions
from orchestrator.planner import lists
from orchestrator.protocol import attributes, checkpoint, events, messages, schedules, scopes, timing
from orchestrator.protocol.format import from_json, to_json
from orchestrator.store.blobs import location

_NAMES = {
    attributes: "Attributes",
    checkpoint: "Head LargeOutput OpenStreams Parked RecordCopy Stranding StreamTables",
    descriptions: "Description",
    events: "OutputChange",
    keys: "_KeyRecord",
    lists: "Link",
    location: "Location",
    messages: "InterruptRecord ItemCounts OffloadedCall Outcome Reply Request RunSpec Summary TaskSpec "
    "Waiting WaitPoint",
    notes: "Note",
    schedules: "Definition ScheduleState",
    scopes: "Bucket EditIndex FailureRecord FieldParts HistoryEntry NodeRecord Result SavedResult Scope",
    timing: "Timing",
}
KINDS = {name: getattr(module, name) for module, names in _NAMES.items() for name in names.split()}
KINDS["Limit"] = Limit
"""By the name that a pin has for it. A class that is renamed keeps that name here."""

REQUIRED = {
    messages.Outcome: {"kind": "done"},
    messages.Request: {"kind": "wake"},
    scopes.FailureRecord: {"item": "/1:a/0", "path": ["a"], "value": ["lit", 1]},
    Limit: {"name": "a", "concurrency": 1},
}
"""The keys without which there is no such record, each with a value."""


def defaults_of(kind):
    """Each other key of a record, with its default as it would be stored."""
    required, hints = REQUIRED.get(kind, {}), get_type_hints(kind)
    record = from_json(kind, required)
    return {
        field.metadata.get("key", field.name): to_json(hints[field.name], getattr(record, field.name))
        for field in fields(kind)
        if field.name not in required
    }
