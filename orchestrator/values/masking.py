"""Masks the secrets in outside data, which are still plain text until the data has been validated."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import InitVar
from typing import Any, get_args

from pydantic import Secret, SecretBytes, SecretStr

from .coercion import has_alias_paths, reads_raw_input, validation_of
from .hints import class_of, fields_of, reachable, unwrap
from .trees import TAG, Tree, has_keys

MASK = "**********"


def secret_keys(hints: list[Any]) -> list[str] | None:
    """The keys under which an input for these types has secrets. None if a secret may be anywhere in it."""
    if any(map(_hides_secret, hints)):
        return None
    keys: set[str] = set()
    for hint, _ in reachable(hints):
        if not (fields := _arguments(hint)) or not _reaches_secret(list(fields.values())):
            continue
        validation = validation_of(cls := class_of(hint))
        names = [name for name, field in fields.items() if _hides_secret(field, name in validation.parsed)]
        if validation.parses or (
            names and (issubclass(cls, tuple) or "root" in names or has_alias_paths(cls))
        ):
            return None
        keys.update(names, (key for key, name in validation.keys.items() if name in names))
    return sorted(keys)


def _arguments(hint: Any) -> dict[str, Any]:
    """The hint of each field of a class, and of each `InitVar`."""
    declared = getattr(class_of(hint), "__dataclass_fields__", {})
    taken = {name: field.type.type for name, field in declared.items() if isinstance(field.type, InitVar)}
    return taken | dict(fields_of(hint))


def _is_secret(hint: Any) -> bool:
    return isinstance(cls := class_of(hint), type) and issubclass(cls, Secret | SecretStr | SecretBytes)


def _reaches_secret(hints: list[Any]) -> bool:
    return any(_is_secret(hint) for hint, _ in reachable(hints))


def _hides_secret(declared: Any, parsed: bool = False, depth: int = 0) -> bool:
    """Whether it has a secret that no key leads to: itself, an item, or one that a validator parses out."""
    hint, metadata = unwrap(declared)
    if parsed or any(map(reads_raw_input, metadata)):
        return _reaches_secret([hint])
    # An alias may refer to itself.
    return _is_secret(hint) or (
        depth < 8 and any(_hides_secret(each, depth=depth + 1) for each in get_args(hint))
    )


def masked(tree: Tree, keys: Collection[str] | None) -> Tree:
    """The tree without its typed secrets and the values of `keys`, at any depth. None masks it all."""
    if keys is None or (type(tree) is dict and tree.get(TAG, "").startswith(":secret")):
        return MASK
    if type(tree) is not dict:
        return [masked(item, keys) for item in tree] if type(tree) is list else tree
    fields = keys if has_keys(tree) else ()
    return {key: MASK if key in fields else masked(item, keys) for key, item in tree.items()}
