"""Works out from a function's signature how to call it, and what it takes and gives."""

from __future__ import annotations

import inspect
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any, Literal, get_args, get_origin

from ..callables import is_generator, layers_of, name_of
from ..errors import GraphError
from ..streams.stream import Stream
from ..values.hints import unwrap
from ..values.namespaces import Names, Namespace
from .foreign import unsafe_forms
from .plan import Call, Form, Work

Role = Literal["node", "state function", "condition", "route", "merge", "extractor"]

_STREAMS = (abc.Iterator, abc.AsyncIterator, abc.Generator, abc.AsyncGenerator, Stream)
_ITERABLES = (*_STREAMS, abc.Iterable, abc.AsyncIterable)
_VAGUE = (Any, abc.Iterable, abc.AsyncIterable)
"""Return types that do not say whether a decorated generator still gives a stream."""
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
_FORMS: dict[tuple[bool, bool], Form] = {
    (False, False): "invoke",
    (False, True): "stream",
    (True, False): "collect",
    (True, True): "transform",
}
_HOOKS = ("on_start", "on_end", "on_error", "on_start_stream", "on_end_stream", "on_pause")
_USAGE: dict[Role, str] = {
    "node": "(value) or (value, ctx)",
    "state function": "(value, state) or (value)",
    "condition": "(value) or (value, state)",
    "route": "(item) or (item, state)",
    "merge": "(parent, branches)",
    "extractor": "(value)",
}


@dataclass(frozen=True)
class Signature:
    """A call with the types that it takes and gives. For a stream, these are the types of one chunk."""

    call: Call
    takes: Any = Any
    gives: Any = Any
    second: Any = Any
    """The type of the second argument: the state, or a merge's branches."""

    def call_given(self, proven: bool | None) -> Call:
        """The call, with a run-time check of its argument unless that is `proven` to fit."""
        return self.call if proven else replace(self.call, expects=self.takes)


def read_work(node: Any, names: Names) -> tuple[Work, list[Signature]]:
    """The forms of a function or an object, and their signatures. Raises `GraphError` if it has none."""
    unsafe = unsafe_forms(node)
    # Our models have async twins of their forms, which hold no thread while they wait.
    twins = node._async_forms if isinstance(getattr(type(node), "_async_forms", None), property) else {}
    methods = {
        streams: method
        for streams, form in _FORMS.items()
        if form not in unsafe and callable(method := twins.get(form) or getattr(node, form, None))
    }
    if methods and isinstance(node, type):
        raise GraphError(f"it is the class {node.__name__}. Pass an instance: {node.__name__}(...).")
    if not methods and not callable(node):
        raise GraphError(
            f"a {type(node).__name__} cannot be a node. Pass a function, a graph, an Each, a Passthrough, "
            "or an object with invoke, stream, collect or transform."
        )
    signatures = [read_call(method, "node", names, streams) for streams, method in methods.items()]
    signatures = signatures or [read_call(node, "node", names)]
    forms = {_FORMS[each.call.takes_stream, each.call.gives_stream]: each.call for each in signatures}
    describe = node.describe_inner_graph if hasattr(type(node), "describe_inner_graph") else None
    return Work(forms, type(node).__name__ if methods else name_of(node), describe), signatures


def read_call(fn: Any, role: Role, names: Names, streams: tuple[bool, bool] | None = None) -> Signature:
    """The signature of `fn`. Raises `GraphError` if `fn` cannot be called in this role.

    `streams` says whether `fn` takes a stream and whether it gives one, if its name as a method decides that.
    """
    if not callable(fn):
        raise GraphError(f"a {type(fn).__name__} is not a function. Pass one that takes {_USAGE[role]}.")
    layers = layers_of(fn)
    outer, inner = layers[0], layers[-1]
    namespace = Namespace(inner, names)
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):  # Many builtins have none.
        signature = inspect.Signature([Parameter("value", Parameter.POSITIONAL_ONLY)])
    call, arguments = _bind(fn, signature, role)
    takes, second = (namespace.resolve(parameter.annotation) for parameter in arguments)
    gives = inner if isinstance(inner, type) else namespace.resolve(signature.return_annotation)

    is_async = inspect.iscoroutinefunction(outer) or inspect.isasyncgenfunction(outer)
    if _origin(gives) in (abc.Awaitable, abc.Coroutine) and not is_async:
        is_async, gives = True, (get_args(_bare(gives)) or (Any,))[-1]
    yields = is_generator(outer)
    if (
        role == "node"
        and not (yields or streams)
        and any(map(is_generator, layers))
        and _origin(gives) in _VAGUE
    ):
        call, gives, yields = replace(call, may_give_value=True), Any, True
    takes_stream, gives_stream = streams or (_origin(takes) in _STREAMS, yields or _origin(gives) in _STREAMS)
    if yields and not gives_stream:
        raise GraphError(f"{name_of(fn)} yields chunks. Name it {_FORMS[takes_stream, True]} instead.")
    if role not in ("node", "state function") and (gives_stream or (takes_stream and role != "condition")):
        verb = "gives" if gives_stream else "takes"
        raise GraphError(f"{name_of(fn)} {verb} a stream, which no {role} can. Use a whole value.")
    return Signature(
        replace(call, is_async=is_async, takes_stream=takes_stream, gives_stream=gives_stream),
        _chunk(takes) if takes_stream else takes,
        _chunk(gives) if gives_stream else gives,
        second,
    )


def check_handler(handler: Any) -> None:
    """Raise `GraphError` for a handler that would never be called."""
    if isinstance(handler, type):
        raise GraphError(f"{handler.__name__} is a class. Pass an instance: {handler.__name__}(...).")
    if not any(hasattr(handler, hook) for hook in _HOOKS):
        raise GraphError(f"{name_of(handler)} is no handler. Give it one of the methods {', '.join(_HOOKS)}.")


def _bind(fn: Callable[..., Any], signature: inspect.Signature, role: Role) -> tuple[Call, list[Parameter]]:
    """The call, and the parameters that get its first two arguments."""
    takes_ctx = role == "node" and "ctx" in signature.parameters
    absent = Parameter("absent", Parameter.POSITIONAL_ONLY, default=None)
    positional = [each for each in signature.parameters.values() if each.kind in _POSITIONAL]
    first, second = [*positional, absent, absent][:2]
    # A second parameter with a default is usually a captured value, as in `lambda value, key=key: ...`.
    takes_state = role in ("state function", "condition", "route") and (
        second.name == "state"
        or (second.default is Parameter.empty and second.kind is not Parameter.VAR_POSITIONAL)
        or (role == "state function" and Parameter.VAR_POSITIONAL in (first.kind, second.kind))
    )
    if takes_state and second.name == "ctx":
        raise GraphError(f"{name_of(fn)} asks for ctx, which only nodes get. Make it take {_USAGE[role]}.")
    count = 2 if takes_state or role == "merge" else 1
    try:
        signature.bind(*[None] * count, **({"ctx": None} if takes_ctx else {}))
    except TypeError:
        listed = ", ".join(signature.parameters)
        raise GraphError(f"{name_of(fn)}({listed}) cannot be called. Make it take {_USAGE[role]}.") from None
    return Call(fn, takes_ctx=takes_ctx, takes_state=takes_state), [first, second if count == 2 else absent]


def _bare(hint: Any) -> Any:
    return unwrap(hint, keep_new_type=True)[0]


def _origin(hint: Any) -> Any:
    return get_origin(_bare(hint)) or _bare(hint)


def _chunk(hint: Any) -> Any:
    return (get_args(_bare(hint)) or (Any,))[0] if _origin(hint) in _ITERABLES else Any
