"""Describes the public API of the installed package, and finds what a later version breaks.

To pin a release, run this file with that release installed:

    python tests/compatibility/public_api.py > tests/compatibility/api/VERSION.json

A description maps each public name to a list: its kind, and then its details. The details of a class are its
public base classes. Those of a function are its parameters as Python writes them, with the keys of a typed
`**options` spelled out as `key=...`.
"""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import json
import os
import re
import textwrap
import typing
from inspect import Parameter

import pydantic
import typer

MODULES = (
    "orchestrator",
    "orchestrator.ai",
    "orchestrator.ai.testing",
    "orchestrator.cli.local_cluster",
    "orchestrator.errors",
    "orchestrator.testing",
)

# Users are handed instances of these classes, and never construct them.
INTERNAL_CONSTRUCTORS = {
    *("AgentRun", "Asked", "AsyncRun", "AsyncThread", "CompiledGraph", "Context", "FakeContext"),
    *("Resource", "Run", "Runnable", "StreamWriter", "Thread"),
}
# These have since gained a name in an earlier module.
FIRST_RELEASED_AS = ["orchestrator.ai.Usage"]
# Users only construct and close a store. Its other members are the engine's.
STORES = {"FileStore", "MemoryStore"}
SPECIAL_METHODS = re.compile(r"__(a?(enter|exit|iter|next)|await|call|add|sub|or|len|getitem|contains)__")


def describe():
    """Every public name, with its kind and details."""
    api, exported = {}, dict(_exported())
    first_names = {id(exported[name]): name for name in FIRST_RELEASED_AS}
    for name, value in exported.items():
        first_names.setdefault(id(value), name)
    for name, value in exported.items():
        if first_names[id(value)] != name:
            api[name] = ["alias", first_names[id(value)]]
        elif inspect.isclass(value):
            api.update(_class(name, value, first_names))
        elif inspect.isfunction(value):
            api[name] = _function(value)
        elif members := typing.get_args(value):
            api[name] = ["union", *(member.__name__ for member in members)]
        else:
            api[name] = ["value", _show(value)]
    api["orchestrator.workers.app"] = ["value", _show(importlib.import_module("orchestrator.workers").app)]
    return api | dict(_returned_objects()) | dict(_command_line())


def without_inherited(api):
    """The description without the members that a class shares with a public base class."""

    def inherited(name, entry):
        owner, _, member = name.rpartition(".")
        kind, *bases = api.get(owner, [None])
        return kind == "class" and any(api.get(f"{base}.{member}") == entry for base in bases)

    return {name: entry for name, entry in api.items() if not inherited(name, entry)}


def breaks(released, current):
    """A sentence for each way in which `current` breaks a program written against `released`."""
    found = []
    for name, (kind, *old) in _with_inherited(released).items():
        if name not in current:
            found.append(f"{name} is gone")
            continue
        new_kind, *new = current[name]
        if new_kind != kind:
            problems = [f"its kind changed from {kind} to {new_kind}"]
        elif kind.endswith(("function", "method", "command")):
            problems = _parameter_breaks(old, new)
        else:
            problems = [f"{detail} is gone or has changed" for detail in old if detail not in new]
            if kind == "fields" and not problems and [field for field in new if field in old] != old:
                problems = ["the order has changed"]
        found += [f"{name}: {problem}" for problem in problems]
    return found


def _with_inherited(api):
    """Undo `without_inherited`, so that a subclass cannot override an inherited member incompatibly."""
    members = {}
    for name, entry in api.items():
        owner, _, member = name.rpartition(".")
        members.setdefault(owner, {})[member] = entry
    whole = dict(api)
    for name, (kind, *bases) in api.items():
        for base in bases if kind == "class" else ():
            for member, entry in members.get(base, {}).items():
                if member != "__init__" or name.rpartition(".")[2] not in INTERNAL_CONSTRUCTORS:
                    whole.setdefault(f"{name}.{member}", entry)
    return whole


def _parameter_breaks(old_details, new_details):
    old, new = _parse(old_details), _parse(new_details)
    for name, (position, by_keyword, default) in old.items():
        if name not in new:
            yield f"the parameter {name} is gone"
            continue
        new_position, new_by_keyword, new_default = new[name]
        if position is not None and new_position != position:
            yield f"the parameter {name} has left position {position}"
        if by_keyword and not new_by_keyword:
            yield f"the parameter {name} cannot be passed by keyword"
        if default is not None and new_default is None:
            yield f"the parameter {name} has become required"
        elif default not in (None, "...", new_default):
            yield f"the default of {name} changed from {default} to {new_default}"
    for name, (_, _, default) in new.items():
        if name not in old and default is None:
            yield f"the new parameter {name} is required"


def _parse(details):
    """Each parameter's position (None if it is keyword-only), whether it takes a keyword, and its default."""
    parameters, positional, by_keyword = {}, True, "/" not in details
    for detail in details:
        name, has_default, default = detail.partition("=")
        position = len(parameters) + 1 if positional else None
        if name == "/":
            by_keyword = True
        elif name.startswith("*"):
            positional = False
            if name.startswith("**"):  # No caller can tell what these two are named.
                parameters["**kwargs"] = (None, False, "...")
            elif name != "*":
                parameters["*args"] = (position, False, "...")
        else:
            parameters[name] = (position, by_keyword, default if has_default else None)
    return parameters


def _exported():
    for module in map(importlib.import_module, MODULES):
        own = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
        ]
        for name in getattr(module, "__all__", own):
            yield f"{module.__name__}.{name}", getattr(module, name)


def _returned_objects():
    """The methods of objects that public calls return, and whose classes a release may not export."""
    from orchestrator import Stream
    from orchestrator.ai import RedisFiles

    classes = {
        "the writer of Stream.pipe()": inspect.getmodule(Stream).StreamWriter,
        "the files of RedisFiles.of_run()": typing.get_type_hints(RedisFiles.of_run)["return"],
    }
    for name, cls in classes.items():
        for member, entry in sorted(_members(cls).items()):
            if _is_public(member) and entry[0].endswith("method"):
                yield f"{name}.{member}", entry


def _is_public(member):
    return not member.startswith("_") or SPECIAL_METHODS.fullmatch(member)


def _class(name, cls, public_names):
    bases = [public_names.get(id(base)) or _outside_name(base) for base in cls.__mro__[1:-1]]
    yield name, ["class", *filter(None, bases)]
    if issubclass(cls, enum.Enum):
        yield f"{name} members", ["members", *(f"{each.name}={each.value!r}" for each in cls)]
    if typing.is_typeddict(cls):
        yield f"{name} keys", ["function", "*", *_keys(cls)]
        return
    if fields := _fields(cls):
        yield f"{name} fields", ["fields", *fields.values()]
    if cls.__name__ not in INTERNAL_CONSTRUCTORS:
        if issubclass(cls, pydantic.BaseModel):
            required = [field for field, detail in fields.items() if "=" not in detail]
            yield f"{name}.__init__", ["method", "*", *required, "**fields"]
        elif inspect.isfunction(cls.__init__) and _is_ours(cls.__init__) and not _is_protocol(cls):
            yield f"{name}.__init__", _function(cls.__init__, "method")
    for member, entry in sorted(_members(cls).items()):
        if _is_public(member) and member not in fields and (cls.__name__ not in STORES or member == "close"):
            yield f"{name}.{member}", entry


def _members(cls):
    members = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        for name in (*inspect.get_annotations(owner), *_assigned_to_self(owner)):
            members[name] = ["attribute"]
        for name, value in vars(owner).items():
            if isinstance(value, classmethod):
                members[name] = _function(value.__func__, "class method")
            elif isinstance(value, staticmethod):
                members[name] = _function(value.__func__)
            elif inspect.isfunction(value):
                members[name] = _function(value, "method")
            elif isinstance(value, property) and value.fset:
                members[name] = ["attribute", "settable"]
            elif name != "model_config" and not isinstance(value, enum.Enum):
                members[name] = ["attribute"]
    return members


@functools.cache
def _assigned_to_self(cls):
    """The names of a class's instance attributes, which only its source shows."""
    sources = [
        textwrap.dedent(inspect.getsource(method))
        for method in vars(cls).values()
        if inspect.isfunction(method) and inspect.unwrap(method).__code__.co_filename.endswith(".py")
    ]
    return [
        node.attr
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", None) == "self"
    ]


def _fields(cls):
    """A model's fields with their defaults, or a dataclass's fields, whose defaults `__init__` shows."""
    if issubclass(cls, pydantic.BaseModel):
        return {
            name: name
            if field.is_required()
            else f"{name}={_show(field.get_default(call_default_factory=True))}"
            for name, field in cls.model_fields.items()
        }
    names = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return {name: name for name in names or getattr(cls, "_fields", ()) if not name.startswith("_")}


def _function(function, kind="function"):
    parameters = list(inspect.signature(function).parameters.values())
    if kind != "function" and parameters[0].kind is not Parameter.VAR_POSITIONAL:
        del parameters[0]  # self or cls
    details = []
    for parameter, following in zip(parameters, [*parameters[1:], None], strict=False):
        keys = _unpacked_keys(function, parameter) if parameter.kind is Parameter.VAR_KEYWORD else []
        if (keys or parameter.kind is Parameter.KEYWORD_ONLY) and not any(d[0] == "*" for d in details):
            details.append("*")
        named = [each.name for each in parameters]
        details += [key for key in keys if key.partition("=")[0] not in named]
        stars = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is Parameter.empty else f"={_show(parameter.default)}"
        details.append(f"{stars}{parameter.name}{default}")
        if parameter.kind is Parameter.POSITIONAL_ONLY and getattr(following, "kind", None) != parameter.kind:
            details.append("/")
    if function.__name__ in ("__exit__", "__aexit__"):  # Only Python calls these.
        details = []
    return [f"async {kind}" if inspect.iscoroutinefunction(function) else kind, *details]


def _unpacked_keys(function, parameter):
    if "Unpack[" not in str(parameter.annotation):
        return []
    hint = parameter.annotation
    hint = eval(hint, inspect.unwrap(function).__globals__) if isinstance(hint, str) else hint
    return _keys(typing.get_args(hint)[0])


def _keys(typed_dict):
    return [
        key if key in typed_dict.__required_keys__ else f"{key}=..." for key in typed_dict.__annotations__
    ]


def _command_line():
    from orchestrator.cli import commands, options

    yield from _command("orchestrator", typer.main.get_command(commands._build()))
    for name, field in options.Settings.model_fields.items():
        yield options.variable(name), ["variable", f"default {field.default!r}"]


def _command(name, command):
    """A command's arguments and flags as parameters, and the spellings and choices of each flag."""
    arguments, flags = [], []
    for parameter in command.params:
        default = "" if parameter.required else f"={_show(parameter.default)}"
        if parameter.param_type_name == "argument":
            arguments.append(f"{parameter.name}{'...' * (parameter.nargs == -1)}{default}")
            continue
        flag, *others = [*parameter.opts, *parameter.secondary_opts]
        flags.append(flag + default)
        details = [*others, *_choices(parameter), *["no value"] * parameter.is_flag]
        if details:
            yield f"$ {name} {flag}", ["flag", *details]
    helps = [f"{flag}=..." for flag in command.context_settings.get("help_option_names", ())]
    passed_on = ["**others"] * bool(command.context_settings.get("ignore_unknown_options"))
    yield f"$ {name}", ["command", *arguments, "*", *flags, *helps, *passed_on]
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def _choices(parameter):
    if not hasattr(parameter, "type_descriptor"):  # Older releases of Typer use Click's types.
        return getattr(parameter.type, "choices", ())
    annotation = parameter.type_descriptor.annotation
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


def _show(value):
    """A value as text that is the same in every process, and has no private name in it."""
    if isinstance(value, enum.Enum):
        return _show(value.value)
    if value is None or isinstance(value, str | int | float | tuple | list | dict):
        return repr(value)
    if value is typing.Any or (inspect.isclass(value) and not _is_ours(value)):
        return value.__name__
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    outside = [name for base in type(value).__mro__ if (name := _outside_name(base))]
    return "<factory>" if repr(value) == "<factory>" else f"<{outside[0]}>"


def _outside_name(cls):
    """The name of another package's class. None for our own, and for those that only serve typing."""
    return None if _is_ours(cls) or cls.__module__ in ("abc", "typing") else cls.__name__


def _is_ours(thing):
    return thing.__module__.partition(".")[0] == "orchestrator"


def _is_protocol(cls):
    return typing.Protocol in cls.__bases__


if __name__ == "__main__":
    entries = without_inherited(describe()).items()
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries) + "\n}")
