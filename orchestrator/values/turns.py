"""The state that a thread's next turn starts from."""

from __future__ import annotations

from typing import Any

from ..errors import InvalidInput
from .codec import Codec
from .coercion import field_names, ignores_other_keys, untagged
from .hints import class_of, fields_of, is_struct, unwrap
from .rules import Replace, markers
from .structs import layout_of
from .trees import CUSTOM, RESERVED, ROOT, TAG, Tree, has_keys


def next_turn(carried: Tree, given: Tree, state_type: Any, codec: Codec) -> Tree:
    """The carried state with the fields of `given`, which is outside input. Raises `InvalidInput`.

    A given field replaces the carried one, except that a list extends it unless it is marked `Replace`.
    """
    if (
        is_struct(class_of(unwrap(state_type)[0]))
        and type(carried) is dict
        and not has_keys(carried)
        and carried[TAG] == CUSTOM
    ):
        raise InvalidInput(
            f"A {carried['t']} is stored whole by its model_serializer, so a turn cannot set its fields. "
            "Give the fields that need one a serializer of their own."
        )
    if not (has_keys(carried) and has_keys(given)) or ROOT in carried:
        return codec.coerce(given, state_type)
    hint, _ = unwrap(state_type)
    names = field_names(class_of(hint))
    fields = {names.get(key, key): item for key, item in given.items() if key not in RESERVED}
    head = {TAG: given[TAG]} if TAG in given else {}
    valid = _validate(head | fields, carried, state_type, codec)

    state = dict(carried)
    for name in filter(valid.__contains__, fields):
        field = fields_of(hint).get(name, Any)
        state[name] = valid[name]
        replaces = any(marker is Replace or isinstance(marker, Replace) for marker in markers(field))
        if type(carried.get(name)) is list and type(valid[name]) is list and not replaces:
            state[name] = carried[name] + valid[name]
            if markers(field):  # A limit such as `max_length` is on the whole list.
                whole = {name: state[name]}
                _validate({TAG: valid[TAG]} | whole if TAG in valid else whole, valid, state_type, codec)
    return state


def refuse_unknown_fields(given: Tree, state_type: Any) -> None:
    """Raise `InvalidInput` for a key of plain data that a model would drop. It is most often misspelt."""
    cls = class_of(unwrap(state_type)[0])
    if type(given) is dict and TAG not in given and ignores_other_keys(cls):
        known = {*field_names(cls), *cls.model_computed_fields}
        if unknown := [key for key in given if key not in known]:
            raise InvalidInput(
                f"Not a valid {cls.__name__}: it has no field {unknown[0]!r:.80}. "
                f"Its fields are {', '.join(map(repr, cls.model_fields))}."
            )


def _validate(given: Tree, carried: Tree, state_type: Any, codec: Codec) -> Tree:
    """Validate `given` beside the carried fields, which validators that compare fields need to see."""
    cls = class_of(unwrap(state_type)[0])
    context = untagged(carried)
    if is_struct(cls) and not layout_of(cls).open:
        context = {name: item for name, item in context.items() if name in layout_of(cls).names}
    skeleton = codec.skeleton(state_type)
    doubtful = set(context) - set(given)
    while True:
        try:
            return codec.coerce(context | given, state_type)
        except InvalidInput as error:
            # Nodes are free to leave what a validator would refuse, and that must not block the thread.
            name = getattr(error, "field", None)
            if name not in doubtful:
                raise
            doubtful.remove(name)
            del context[name]
            if has_keys(skeleton) and name in skeleton:
                context[name] = skeleton[name]
