"""Lists the failures that a run has collected."""

from __future__ import annotations

from functools import cache

from ..graph.plan import show_path
from ..protocol.expressions import Inline, Stored, value_ids
from ..protocol.format import read
from ..protocol.ids import ValueId, indexes_of
from ..protocol.scopes import FailureRecord, failure_name
from ..protocol.summaries import ErrorInfo, stored_summary
from ..values.blobs import opened, unpacked
from ..values.codec import Tree
from .directory import PAGE, check_after, check_limit
from .handle import Handle
from .views import FailedItem


def failures(handle: Handle, limit: int | None, after: int | None) -> list[FailedItem]:
    check_limit(limit)
    check_after(after, "the `number` of a failure")
    counts, session = stored_summary(handle.record()).items, handle.session
    values, codec = session.values(handle.id), session.codec(handle.plan, handle.id)

    @cache
    def stored(value_id: ValueId) -> Tree:
        return opened(values.packed(value_id), values.blobs)

    def view(number: int, record: FailureRecord) -> FailedItem:
        assert isinstance(record.value, Inline | Stored)
        *outer, index = indexes_of(record.item)
        tree = record.value.tree if isinstance(record.value, Inline) else stored(record.value.id)
        item = codec.decode(unpacked(tree[index] if record.in_list else tree, values.blobs), lenient=True)
        error = ErrorInfo(record.type, record.message, record.node, record.traceback)
        return FailedItem(number, show_path(record.path), index, outer, item, error)

    found: list[FailedItem] = []
    left = range((after or 0) + 1, counts.failed + 1 if counts else 0)
    # A number has no record if its failure was collected in format 1.
    while page := left[: PAGE if limit is None else min(limit - len(found), PAGE)]:
        left, names = left[len(page) :], {failure_name(number): number for number in page}
        texts = session.store.records(handle.id, list(names))
        records = {names[name]: read(FailureRecord, text, skip_unknown=True) for name, text in texts.items()}
        values.load([name for record in records.values() for name in value_ids(record.value)])
        found += [view(number, records[number]) for number in sorted(records)]
    return found
