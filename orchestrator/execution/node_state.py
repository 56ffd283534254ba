"""The state as one call of a node has it: decoded at its first use, and stored as a patch if it changes."""

from __future__ import annotations

import inspect
from typing import Any

from ..errors import GraphError
from ..lazy import cached_property
from ..protocol.ids import ValueId, state_id
from ..protocol.records import Value
from ..store.cache import StoredValues
from ..values.blobs import pack
from ..values.codec import Codec, Tree
from ..values.patches import diff
from ..values.reuse import Copier
from .attempt import Attempt
from .resolved_node import ResolvedNode

_UNREAD: Any = object()


class NodeState:
    def __init__(self, attempt: Attempt, node: ResolvedNode, values: StoredValues, codec: Codec) -> None:
        self._attempt, self._node, self._values, self._codec = attempt, node, values, codec
        self.value = _UNREAD
        """The node's own copy, once it has asked for one."""
        self._ahead = _UNREAD
        self.version: ValueId | None = None
        """The version that the node left, if it has finished and changed the state."""

    @cached_property
    def _copier(self) -> Copier:
        return self._values.copier(self._codec)

    @property
    def is_read(self) -> bool:
        return self.value is not _UNREAD

    def get(self) -> Any:
        if not self.is_read:
            self.value = self.copy(self.version)
        return self.value

    def copy(self, version: ValueId | None = None) -> Any:
        """A new copy of a version, or of the one that the task began with."""
        if self._attempt.spec.layer is None:
            raise GraphError("ctx.state was used in a graph that has none. Pass state= to its builder.")
        state, self._ahead = self._ahead, _UNREAD
        if state is _UNREAD or version:
            state = self._copier.decode(self.tree(version))
        return self._node.cloner(state) if self._node.cloner else state

    def tree(self, version: ValueId | None = None) -> Tree:
        spec = self._attempt.spec
        return self._values.tree(version or spec.state or "")[spec.layer]

    def fetch_ahead(self) -> None:
        """`ctx.state` cannot be awaited, so a state that has blobs is decoded before an async node asks."""
        spec, node = self._attempt.spec, self._node
        if spec.state is None or spec.layer is None or spec.provisional or not node.call.takes_ctx:
            return
        if self.is_read or self._ahead is not _UNREAD or not has_blob_store(self._codec):
            return
        if (node.reads_state_on_loop or _names_state(node.call.fn)) and self._values.refers(spec.state):
            self._ahead = self._copier.decode(self.tree())

    def finish(self) -> dict[str, Value]:
        """Set `version`, and give the patch that must be stored under it, if the node has made one."""
        stored = self._changes()
        self.value = _UNREAD  # The next task can reuse the state's objects once nothing refers to them.
        return stored

    def _changes(self) -> dict[str, Value]:
        spec, state = self._attempt.spec, self.value
        if state is _UNREAD or spec.state is None:
            return {}
        if type(state) is not self._node.state_type:
            self._codec.check(state, self._node.state_type)
        old = self._values.tree(spec.state)
        new = {**old, spec.layer: self._copier.encode(state, self._node.state_type)}
        if not (patch := diff(old, new)):
            return {}
        assert spec.attempt_id
        version = state_id(spec.attempt_id, spec.thread is not None)
        self._values.made(version, value := Value(pack(patch, self._codec.blobs), spec.state), patch)
        self.version = version
        return {version: value}


def has_blob_store(codec: Codec) -> bool:
    return codec.blobs is not None and codec.blobs.threshold() is not None


def _names_state(fn: Any) -> bool:
    """Whether a function's code, or that of one inside it, has an attribute `state`."""
    code = getattr(inspect.unwrap(fn), "__code__", fn)
    return inspect.iscode(code) and ("state" in code.co_names or any(map(_names_state, code.co_consts)))
