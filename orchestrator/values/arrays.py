"""numpy arrays and scalars. numpy is imported only to read one, or to make one from outside input.

An array is stored as `{"$": ":ndarray", "dtype": ..., "shape": [...], "v": base64}`, with its bytes in C
order. A scalar has the tag `":npscalar"` and an empty shape. A dtype is one of:

    "<f4"                                                       numpy's own text, with the byte order
    {"names": ..., "formats": ..., "offsets": ..., "itemsize": n}   structured, as `numpy.dtype` takes it
    [dtype, shape]                                              a field that is an array itself
"""

from __future__ import annotations

import importlib
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from typing import Any, get_args

from ..errors import IncompatibleGraph
from .hints import alternatives, class_of

ARRAY, SCALAR = ":ndarray", ":npscalar"

_JSON_KINDS = {bool: "b", int: "iufc", float: "fc", complex: "c", str: "UM"}
"""The kinds of dtype that an item of outside input may become."""


def is_numpy(cls: Any) -> bool:
    """Whether `cls` is `numpy.ndarray` itself or one of numpy's scalar classes."""
    numpy = sys.modules.get("numpy") if cls.__module__ == "numpy" else None
    return numpy is not None and (cls is numpy.ndarray or issubclass(cls, numpy.generic))


def is_number(cls: Any) -> bool:
    """Whether `cls` is the class of a numpy number or boolean."""
    return is_numpy(cls) and issubclass(cls, sys.modules["numpy"].number | sys.modules["numpy"].bool_)


def is_time(cls: Any) -> bool:
    """Whether `cls` is `numpy.datetime64`. numpy counts `timedelta64` among the numbers."""
    return is_numpy(cls) and cls is sys.modules["numpy"].datetime64


def write(value: Any, refer: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """The tree of an array or a scalar. Raises `ValueError` if its bytes would not bring it back.

    `refer` stores the bytes, and gives what stands for them in place of base64.
    """
    numpy = sys.modules["numpy"]
    array = numpy.asarray(value)
    is_scalar = type(value) is not numpy.ndarray
    described = _describe(array.dtype)
    if _dtype(numpy, described) != array.dtype or array.dtype.type is numpy.record:
        raise ValueError(f"numpy cannot rebuild its dtype, {array.dtype}. Convert it with astype(...)")
    if is_scalar and array.dtype.kind in "SU" and len(array[()]) != len(value):
        raise ValueError("numpy drops the NUL at its end. Use a plain str or bytes")
    if array.dtype.names:
        # The gaps between fields hold arbitrary memory, which must neither leak nor look like a change.
        source, array = array, numpy.zeros(array.shape, array.dtype)
        _copy_fields(source, array)
    if refer:
        content = refer(numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8))
    else:
        content = b64encode(array.tobytes()).decode()
    return {"$": SCALAR if is_scalar else ARRAY, "dtype": described, "shape": list(array.shape), "v": content}


def import_numpy() -> Any:
    try:
        return importlib.import_module("numpy")
    except ImportError:
        raise IncompatibleGraph(
            "A stored value is a numpy array or scalar, and this process has no numpy. Install it."
        ) from None


def read(tree: dict[str, Any], data: bytearray | None = None) -> Any:
    """A new, writable array, or a scalar. `data` has the bytes, if the tree only refers to them."""
    numpy = import_numpy()
    dtype, data = _dtype(numpy, tree["dtype"]), bytearray(b64decode(tree["v"])) if data is None else data
    if dtype.hasobject:  # Outside input could otherwise pass bytes off as pointers.
        raise ValueError("an array of objects cannot be read from bytes")
    array = numpy.ndarray(tree["shape"], dtype, data)
    if array.nbytes != len(data):
        raise ValueError("the bytes do not fill the array's shape")
    return array[()] if tree["$"] == SCALAR else array


def from_json(value: Any, hint: Any) -> Any:
    """The array or the scalar of the type `hint` for nested lists or a number. Raises `ValueError`."""
    numpy, cls = sys.modules["numpy"], class_of(hint)
    cells = numpy.array(value, dtype=object)
    kinds = set(map(type, cells.flat))
    if (cls is numpy.ndarray) != (type(value) is list) or not kinds <= _JSON_KINDS.keys():
        raise ValueError("an array is nested lists of equal length, and a scalar is a single item")
    allowed = _declared_classes(hint)
    dtype = allowed[0] if len(allowed) == 1 and allowed[0] in numpy.sctypeDict.values() else None
    if dtype is None and allowed and not issubclass(numpy.array(value).dtype.type, allowed):
        usual = (numpy.int64, numpy.uint64, numpy.float64, numpy.complex128, *allowed)
        fitting = [each for each in usual if issubclass(each, allowed) and each in numpy.sctypeDict.values()]
        dtype = next((each for each in fitting if _holds(numpy.dtype(each), kinds)), (*fitting, None)[0])
    try:
        with numpy.errstate(over="raise"):
            array = numpy.array(value, dtype=dtype)
    except FloatingPointError:
        raise ValueError(f"an item is too large for the dtype {numpy.dtype(dtype).name}") from None
    if dtype is None and kinds == {int} and array.dtype.kind not in "iu":
        raise ValueError("no integer dtype holds all of its items")
    for kind in kinds:
        if not _holds(array.dtype, [kind]):
            raise ValueError(f"an item of type {kind.__name__} does not fit the dtype {array.dtype.name}")
    if not isinstance(result := array if cls is numpy.ndarray else array[()], cls):
        raise ValueError(f"its dtype would be {array.dtype.name}")
    return result


def _holds(dtype: Any, kinds: Iterable[type]) -> bool:
    return all(dtype.kind in _JSON_KINDS[kind] for kind in kinds)


def _declared_classes(hint: Any) -> tuple[type, ...]:
    """The scalar classes that a hint such as `NDArray[floating]` allows. Empty if it allows any."""
    options = [hint]
    if class_of(hint) is sys.modules["numpy"].ndarray:
        dtypes = get_args(hint)[1:]
        options = [each for dtype in dtypes for inner in get_args(dtype) for each in alternatives(inner)]
    classes = [cls for cls in map(class_of, options) if cls and is_numpy(cls)]
    return tuple(classes) if len(classes) == len(options) else ()


def _describe(dtype: Any) -> Any:
    if dtype.hasobject:
        raise ValueError(f"its dtype, {dtype}, holds pointers. Convert it with tolist() or astype(...)")
    if dtype.metadata or dtype.char in "gG":
        raise ValueError(f"its dtype, {dtype}, has metadata or differs between machines. Use astype(...)")
    if dtype.subdtype:
        return [_describe(dtype.base), list(dtype.shape)]
    if dtype.names is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(dtype.names),
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _dtype(numpy: Any, described: Any) -> Any:
    if type(described) is list:
        return numpy.dtype((_dtype(numpy, described[0]), tuple(described[1])))
    if type(described) is dict:
        described = {**described, "formats": [_dtype(numpy, each) for each in described["formats"]]}
    return numpy.dtype(described)


def _copy_fields(source: Any, target: Any) -> None:
    if source.dtype.names is None:
        target[...] = source
    for name in source.dtype.names or ():
        _copy_fields(source[name], target[name])
