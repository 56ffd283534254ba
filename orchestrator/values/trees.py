"""Trees: the self-describing JSON in which values are stored.

Lists, scalars and dicts are themselves. A struct (a model or a dataclass) is a dict whose `"$"` key holds
its class's tag. Any other value is an atom: a dict whose tag starts with a colon. Patches, merges and field
paths never look inside an atom. Nobody changes a tree once it is made, so trees share their parts freely.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

from pydantic_core import SchemaSerializer, core_schema, from_json, to_jsonable_python

from orchestrator import limits

from ..errors import LimitExceeded
from .array_json import plain_array
from .arrays import ARRAY, SCALAR, is_numpy
from .arrays import write as write_array
from .text import brief_repr

Tree: TypeAlias = Any

TAG = "$"
ROOT = "$root"
"""Marks the struct of a `RootModel`, whose plain form is its one field."""
VARS = "$vars"
"""Holds the attributes of a dataclass that are not fields."""
RESERVED = frozenset({TAG, ROOT, VARS})
BLOB = ":blob"
"""The tag of a reference to data outside the store. See `blobs`."""
CUSTOM = ":custom"
"""The tag of a value that a pydantic serializer wrote. Its key "at" names the serializer's place."""

to_text = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode
_to_json = SchemaSerializer(core_schema.any_schema()).to_json
_SURROGATE = re.compile("[\ud800-\udfff]")


def dumps(tree: Tree) -> str:
    """Compact JSON that is always valid UTF-8. Raises `LimitExceeded` past `MAX_VALUE_BYTES`."""
    return checked_text(to_bytes(tree))


def checked_text(data: bytes) -> str:
    if len(data) > limits.MAX_VALUE_BYTES:
        raise too_large(f"{len(data):,}")
    return data.decode()


def to_bytes(tree: Tree) -> bytes:
    """The JSON of a tree, whatever its size."""
    try:
        return _to_json(tree)
    except ValueError:  # The fast encoder refuses lone surrogates and very deep trees.
        return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", to_text(tree)).encode()


def too_large(size: str) -> LimitExceeded:
    """The error for a value that takes `size` bytes."""
    return LimitExceeded(
        f"A value takes {size} bytes, and the limit is {limits.MAX_VALUE_BYTES:,}. "
        "Larger inputs, outputs and states need a blob store: --blob-url on a cluster's coordinators, or "
        "Client.local(graph, blob_url=...) in one process. graph.invoke() and its like have none."
    )


def digest(*parts: object) -> str:
    """A stable id for these parts."""
    return hashlib.blake2b(dumps(list(parts)).encode(errors="surrogatepass"), digest_size=12).hexdigest()


def loads(text: str | bytes | bytearray) -> Tree:
    """The tree that `dumps` wrote."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):  # The fast parser refuses lone surrogates and very deep trees.
        return json.loads(text)


def escape(key: Tree) -> str:
    """The text under which a dict stores the key that has this tree."""
    return key if type(key) is str and key[:1] != "$" else "$" + to_text(key)


def unescape(key: str) -> Tree:
    """The tree of a stored key. Outside JSON may hold keys such as `$schema`, which stand for themselves."""
    if key[:1] != "$":
        return key
    try:
        return json.loads(key[1:])
    except ValueError:
        return key


def has_keys(tree: Tree) -> bool:
    """Whether the tree is a dict or a struct."""
    return type(tree) is dict and tree.get(TAG, "")[:1] != ":"


def same(a: Tree, b: Tree) -> bool:
    """Equality in which `True`, `1` and `1.0` all differ, and so do dicts in different orders."""
    if a is b:
        return True
    kind = type(a)
    if kind is not type(b):
        return False
    if kind is list:
        return len(a) == len(b) and all(map(same, a, b))
    if kind is dict:
        if list(a) == list(b):
            if all(map(same, a.values(), b.values())):
                return True
            # Two blobs have the same data if their names begin with the same hash.
            return bool(a.get(TAG) == BLOB == b[TAG] and a["v"][:64] == b["v"][:64])
        return TAG in a and a.keys() == b.keys() and all(same(item, b[key]) for key, item in a.items())
    return bool(a == b) and (kind is not float or a != 0 or str(a) == str(b))


def pick(tree: Tree, path: Sequence[str]) -> Tree:
    """The subtree at `path`. Raises `KeyError` with the first step that is missing."""
    for step in path:
        key = escape(step)
        if not has_keys(tree) or key not in tree:
            raise KeyError(step)
        tree = tree[key]
    return tree


def place(tree: Tree, path: Sequence[str], subtree: Tree) -> Tree:
    """A tree with `subtree` at `path`. Dicts are made on the way where there is no container."""
    if not path:
        return subtree
    container = tree if has_keys(tree) else {}
    key = escape(path[0])
    return {**container, key: place(container.get(key), path[1:], subtree)}


def wrap(key: str, tree: Tree) -> Tree:
    """The tree of `{key: value}`."""
    return {escape(key): tree}


def classes_in(tree: Tree) -> frozenset[str]:
    """The names of the users' classes that a tree refers to."""
    names, pending = set(), [tree]
    for part in pending:
        if type(part) is dict:
            if tag := part.get(TAG):
                names.add(part.get("t") if tag[0] == ":" else tag)
            pending += part.values()
        elif type(part) is list:
            pending += part
    return frozenset(filter(None, names))


def plain(tree: Tree) -> Any:
    """Ordinary JSON with no tags, for people and for JSON Schema. Secrets are masked."""
    if type(tree) is list:
        return [plain(item) for item in tree]
    if type(tree) is not dict:
        return tree
    if not has_keys(tree):
        if type(content := tree.get("v")) is dict and content.get(TAG) == BLOB:
            return f"<blob {content['v'][:64]} {tree.get('dtype', '')} {tree.get('shape', '')}>"
        return plain_array(tree) if tree[TAG] in (ARRAY, SCALAR) else _plain_atom(tree[TAG], tree["v"])
    if TAG not in tree:
        entries = {plain_key(key): plain(item) for key, item in tree.items()}
        # Keys such as 1 and "1" have one spelling in JSON, so they keep their stored ones.
        return entries if len(entries) == len(tree) else {key: plain(item) for key, item in tree.items()}
    if ROOT in tree:
        return plain(tree.get("root"))
    return {plain_key(key): plain(item) for key, item in tree.items() if key not in RESERVED}


def plain_json(tree: Tree) -> Any:
    """Like `plain`, for programs: bytes are always base64, so that a reader need not guess."""

    def spelt(part: Tree) -> Tree:
        if type(part) is not dict:
            return [spelt(item) for item in part] if type(part) is list else part
        if part.get(TAG) in (":bytes", ":bytearray"):
            return part["v"]
        return {key: spelt(item) for key, item in part.items()}

    return plain(spelt(tree))


def plain_object(value: Any) -> Any:
    """What to show for an object that pydantic has no JSON for: an array's items, or else its text."""
    with suppress(ValueError):
        if is_numpy(type(value)):
            return plain_array(write_array(value))
    return str(value)


def plain_key(key: str) -> str:
    """A stored key as ordinary JSON would spell it."""
    value = plain(unescape(key))
    try:
        return value if type(value) is str else to_text(value)
    except ValueError:  # Python refuses to print an int of thousands of digits.
        return hex(value) if type(value) is int else key


def _plain_atom(tag: str, content: Tree) -> Any:
    match tag:
        case ":int":
            return int(content, 16)
        case ":timedelta":
            return to_jsonable_python(timedelta(*content))
        case ":secret" | ":secretstr" | ":secretbytes":
            return "**********"
        case ":ref":
            return "<object>"
        case ":bytes" | ":bytearray":
            try:
                return base64.b64decode(content).decode()
            except UnicodeDecodeError:
                return content
    return plain(content)


def spell(path: Sequence[Any], root: str = "") -> str:
    """A path as a message shows it, such as `docs[2].title`."""
    text = root
    for step in path:
        if type(step) is str and len(step) <= 80 and step.isidentifier():
            text += f".{step}" if text else step
        else:
            text += f"[{brief_repr(step)}]"
    return text
