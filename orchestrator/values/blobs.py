"""How a tree refers to data that is kept outside the store, in *blobs*.

A reference is `{"$": ":blob", "v": NAME}`. A name is the SHA-256 of the data, a dot and a random suffix. So
no name is used twice, and a blob can be deleted without racing a new writer of the same data.

- Large bytes and arrays have a reference in place of their base64, and are fetched when they are decoded.
  Patches, merges and joins handle such a tree like any other, without the data.
- A stored value whose JSON is large is *packed* into `{"$": ":json", "v": REFERENCE, "has": [...]}`, where
  `has` repeats the references inside it. A reader *unpacks* it as it loads the value.
"""

from __future__ import annotations

import asyncio
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Container
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from .. import limits
from ..errors import LimitExceeded, UnreadableRecord
from .trees import BLOB, TAG, Tree, checked_text, dumps, loads, to_bytes

T = TypeVar("T")

PACKED = ":json"
NAME_PATTERN = r"[0-9a-f]{64}\.[0-9a-f]{16}"

_PACKED_MARK = f'{{"{TAG}":"{PACKED}"'
_NAME = re.compile(rf'":blob\\*",\\*"v\\*":\\*"({NAME_PATTERN})')
"""The backslashes are for a reference inside a dict's key."""

_refused: ContextVar[tuple[str, ...]] = ContextVar("refused", default=())
"""A context variable, because a node's other threads may use the same blobs meanwhile."""


class BlobNeeded(BaseException):
    """Ends code that would have to fetch or write a blob, while its caller is trying to do without."""


class Blobs(ABC):
    """One reader's and writer's access to the blobs of one tenant."""

    def __init__(self) -> None:
        self.bytes_read = 0
        self._sparing = self._stood_in = self._needed = False
        self._reachable: Callable[[], Container[str]] = frozenset

    @abstractmethod
    def threshold(self, *, urgent: bool = False) -> int | None:
        """The size above which data goes to a blob, or None if there is no blob store.

        The answer may be a few seconds old, unless it is `urgent` because a value depends on it to fit.
        """

    @abstractmethod
    def write(self, data: memoryview) -> str:
        """Store data, and give the blob's name."""

    @abstractmethod
    def read(self, name: str) -> bytearray:
        """Raises `UnreadableRecord` if the blob is missing or damaged."""

    def takes(self, size: int) -> bool:
        """Whether data of this size goes to a blob."""
        if size <= limits.MIN_BLOB_THRESHOLD:
            return False
        threshold = self.threshold(urgent=size > limits.MAX_BLOB_THRESHOLD)
        return threshold is not None and size > threshold

    def refer(self, data: Any) -> Tree:
        """Store an object's bytes, and give a reference to them."""
        if (view := memoryview(data)).nbytes > limits.MAX_BLOB_BYTES:
            raise _too_large("An array or a run of bytes", view.nbytes, limits.MAX_BLOB_BYTES)
        if "write" in _refused.get():
            raise BlobNeeded
        return reference(self.write(view))

    def fetch(self, name: str, cls: Any = None) -> Any:
        """A blob's data. Given the class that the data is decoded as, this may give a `StandIn` instead."""
        if self._sparing and cls is not None:
            names = self._reachable()  # Most values have no blob, so this is put off until one is met.
            self._reachable = lambda: names
            if name not in names:
                self._stood_in = True
                return StandIn(cls, self._need)
        if "read" in _refused.get():
            raise BlobNeeded
        self.bytes_read += len(data := self.read(name))
        return data

    @staticmethod
    def refusing(call: Callable[[], T], *, writes: bool = True) -> T:
        """Make a call that raises `BlobNeeded` in place of any fetch or, if `writes`, any write."""
        token = _refused.set(("read", "write") if writes else ("read",))
        try:
            return call()
        finally:
            _refused.reset(token)

    def sparing(self, call: Callable[[], T]) -> T:
        """Make a call that can be repeated: with stand-ins for bytes and arrays, and again if it uses any."""
        self._sparing, self._stood_in, self._needed = True, False, False
        try:
            result = call()
            if not self._needed:
                return result
        except (Exception, BlobNeeded):
            if not self._stood_in:
                raise
        finally:
            self._sparing, self._reachable = False, frozenset
        return call()

    def expose(self, reachable: Callable[[], Container[str]]) -> None:
        """Within `sparing`, give no stand-in for the blobs that users' code could reach. See `reach`."""
        if self._sparing:
            self._reachable = reachable

    def _need(self) -> NoReturn:
        self._needed = True  # Even if users' code catches the exception.
        raise BlobNeeded


class StandIn:
    """Takes the place of bytes or an array in our own checks, and where users' code cannot reach it."""

    def __init__(self, cls: type, need: Callable[[], NoReturn]) -> None:
        object.__setattr__(self, "held", (cls, need))

    def __getattribute__(self, name: str) -> Any:
        cls, need = object.__getattribute__(self, "held")
        return cls if name == "__class__" else need()

    def _use(self, *_: object) -> Any:
        return self.used

    # Python looks these up on the class, and has a default for each. Other operators raise `TypeError`.
    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __str__ = __format__ = __sizeof__ = _use
    __len__ = __iter__ = __getitem__ = __contains__ = __setattr__ = _use


async def off_loop_for_blobs(call: Callable[[], T]) -> T:
    """Make a call that can be repeated: on the event loop, and again on a thread if it needs a blob."""
    with suppress(BlobNeeded):
        return Blobs.refusing(call)
    return await asyncio.to_thread(call)


def reference(name: str) -> Tree:
    return {TAG: BLOB, "v": name}


def names_in(text: str) -> list[str]:
    """The blobs that a stored text needs."""
    return list(dict.fromkeys(_NAME.findall(text))) if BLOB in text else []


def pack(tree: Tree, blobs: Blobs | None) -> str:
    """The text to store for a value. Raises `LimitExceeded` if it is too large."""
    return dumps(tree) if blobs is None else pack_json(to_bytes(tree), blobs)


def pack_json(data: bytes, blobs: Blobs | None) -> str:
    if blobs is None or not blobs.takes(len(data)):
        return checked_text(data)
    if len(data) > limits.MAX_BLOB_JSON_BYTES:
        raise _too_large("A value's JSON", len(data), limits.MAX_BLOB_JSON_BYTES)
    inside = names_in(data.decode()) if BLOB.encode() in data else []
    return dumps({TAG: PACKED, "v": blobs.refer(data), "has": list(map(reference, inside))})


def is_packed(tree: Tree) -> bool:
    return type(tree) is dict and tree.get(TAG) == PACKED


def refers(tree: Tree) -> bool:
    """Whether decoding the tree may fetch a blob."""
    return type(tree) in (dict, list) and BLOB.encode() in to_bytes(tree)


def has_packed(text: str) -> bool:
    return _PACKED_MARK in text


def opened(tree: Tree, blobs: Blobs | None) -> Tree:
    """A packed value's own tree, whose parts may be packed in their turn. Any other tree is as it was."""
    while is_packed(tree):
        tree = loads(required(blobs).fetch(tree["v"]["v"]))
    return tree


def unpacked(tree: Tree, blobs: Blobs | None) -> Tree:
    """The tree with nothing in it packed."""
    if is_packed(tree):
        data = required(blobs).fetch(tree["v"]["v"])
        return unpacked(loads(data), blobs) if _PACKED_MARK.encode() in data else loads(data)
    if type(tree) is dict:
        return {key: unpacked(item, blobs) for key, item in tree.items()}
    return [unpacked(item, blobs) for item in tree] if type(tree) is list else tree


def inlined(tree: Tree, blobs: Blobs | None) -> Tree:
    """The tree as it would be with no blob store."""
    if type(tree := opened(tree, blobs)) is not dict:
        return [inlined(item, blobs) for item in tree] if type(tree) is list else tree
    if tree.get(TAG) == BLOB:
        return b64encode(required(blobs).fetch(tree["v"])).decode()
    return {key: inlined(item, blobs) for key, item in tree.items()}


def without_suffixes(text: str) -> str:
    """A text that is equal for equal values, whichever blobs hold their data."""
    return _NAME.sub(lambda found: found[0].rpartition(".")[0], text) if BLOB in text else text


def required(blobs: Blobs | None) -> Blobs:
    if blobs is None:
        raise UnreadableRecord("A stored value is in a blob, and this process has no way to the blob store.")
    return blobs


def _too_large(what: str, size: int, limit: int) -> LimitExceeded:
    return LimitExceeded(f"{what} takes {size:,} bytes, and the limit is {limit:,}. Split it into parts.")
