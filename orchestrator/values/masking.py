"""Masks the secrets in outside data, which are still plain text until the data has been validated."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, get_args

from pydantic import Secret, SecretBytes, SecretStr

from .coercion import has_alias_paths, validation_of
from .hints import class_of, fields_of, reachable, unwrap
from .trees import TAG, Tree, has_keys

MASK = "**********"


def secret_keys(hints: list[Any]) -> list[str] | None:
    """The keys under which an input for these types has secrets. None if a secret may be anywhere in it."""
    if any(map(_holds_secret, hints)):
        return None
    keys: set[str] = set()
    for hint, _ in reachable(hints):
        if names := [name for name, field in fields_of(hint).items() if _holds_secret(field)]:
            validation = validation_of(cls := class_of(hint))
            if validation.parses or issubclass(cls, tuple) or "root" in names or has_alias_paths(cls):
                return None
            keys.update(key for key, name in validation.keys.items() if name in names)
    return sorted(keys)


def _holds_secret(declared: Any, depth: int = 0) -> bool:
    """Whether it is a secret, or a container of them. The fields of a class do not count."""
    hint, _ = unwrap(declared)
    if isinstance(cls := class_of(hint), type) and issubclass(cls, Secret | SecretStr | SecretBytes):
        return True
    # An alias may refer to itself.
    return depth < 8 and any(_holds_secret(each, depth + 1) for each in get_args(hint))


def masked(tree: Tree, keys: Collection[str] | None) -> Tree:
    """The tree without its typed secrets and the values of `keys`, at any depth. None masks it all."""
    if keys is None or (type(tree) is dict and tree.get(TAG, "").startswith(":secret")):
        return MASK
    if type(tree) is not dict:
        return [masked(item, keys) for item in tree] if type(tree) is list else tree
    fields = keys if has_keys(tree) else ()
    return {key: MASK if key in fields else masked(item, keys) for key, item in tree.items()}
