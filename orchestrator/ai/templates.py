"""`ChatTemplate`: a node from variables to messages."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from .blocks import Media, Text
from .errors import TemplateError
from .extras import require
from .messages import Message, explain

Render = Callable[[Mapping[str, Any]], str]


@dataclass(frozen=True)
class Placeholder:
    """An entry of a `ChatTemplate` that stands for the list of messages in the variable `name`.

    The messages are inserted as they are, and not rendered. If `optional` is true, the variable may be
    missing.
    """

    name: str
    optional: bool = False


class ChatTemplate:
    """A node that fills a list of message templates from a dict of variables.

    Each of `entries` is a `Message`, a `(role, text)` pair, a `Placeholder`, or a list of those. Their text,
    and the URL or data of their media, are templates. `format` is `"braces"`, as in `str.format`, or
    `"jinja2"`, which runs in a sandbox. A variable's value is never rendered, so braces in a user's text stay
    text.
    """

    def __init__(
        self,
        *entries: Message | Placeholder | tuple[str, str] | Sequence[Message | Placeholder | tuple[str, str]],
        format: Literal["braces", "jinja2"] = "braces",
    ) -> None:
        if format not in _COMPILERS:
            raise TemplateError(f"A template cannot have format={format!r}. Pass 'braces' or 'jinja2'.")
        flat = [each for entry in entries for each in (entry if isinstance(entry, list) else [entry])]
        self._entries = [_entry(entry) for entry in flat]
        self._renders = {
            getattr(block, name): _COMPILERS[format](getattr(block, name))
            for entry in self._entries
            if isinstance(entry, Message)
            for block, name in _slots(entry)
        }

    def invoke(self, variables: dict[str, Any]) -> list[Message]:
        """The messages for these variables. Raises `TemplateError` if one is missing."""
        if not isinstance(variables, Mapping):
            raise TemplateError(f"A template takes a dict of variables, not a {type(variables).__name__}.")
        messages: list[Message] = []
        for entry in self._entries:
            if isinstance(entry, Placeholder):
                messages += _spliced(entry, variables)
                continue
            messages.append(message := entry.model_copy(deep=True))
            for block, name in _slots(message):
                setattr(block, name, self._render(getattr(block, name), variables))
        return messages

    def format(self, /, **variables: Any) -> list[Message]:
        """Fill the template as `invoke` does, with the variables as keywords."""
        return self.invoke(variables)

    def _render(self, source: str, variables: Mapping[str, Any]) -> str:
        try:
            return self._renders[source](variables)
        except Exception as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise TemplateError(
                f"The template {source!r:.80} cannot be filled: {problem}. "
                f"The variables are: {', '.join(map(str, variables)) or 'none'}."
            ) from error


def _entry(given: Any) -> Message | Placeholder:
    match given:
        case Placeholder():
            return given
        case Message():
            return given.model_copy(deep=True)
        case ("system" | "user" | "assistant" as role, str(text)):
            return Message(role=role, blocks=[Text(text=text)])
    raise TemplateError(
        f"A template cannot hold {given!r:.80}. Pass a Message, a Placeholder or a pair: ('user', text)."
    )


def _slots(message: Message) -> list[tuple[Any, str]]:
    """Each field of the message that is a template, as its block and the field's name."""
    parts = [*message.blocks, *(part for result in message.tool_results for part in result.content)]
    names = {Text: ["text"], Media: ["url", "data"]}
    return [(part, name) for part in parts for name in names.get(type(part), [])]


def _spliced(placeholder: Placeholder, variables: Mapping[str, Any]) -> list[Message]:
    name, given = placeholder.name, variables.get(placeholder.name)
    if given is None:
        if placeholder.optional:
            return []
        raise TemplateError(
            f"The messages {name!r} are missing. Pass them, or make the placeholder optional."
        )
    if not isinstance(given, list | tuple):
        raise TemplateError(
            f"The variable {name!r} must be a list of messages, not a {type(given).__name__}."
        )
    try:
        return [Message.model_validate(item) for item in given]
    except ValidationError as error:
        raise TemplateError(f"The variable {name!r} must be a list of messages. {explain(error)}") from None


def _braces(source: str) -> Render:
    advice = "Write a literal brace twice, as {{ or }}."
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(source) if field is not None]
    except ValueError as error:
        raise TemplateError(f"The template {source!r:.80} is malformed: {error}. {advice}") from None
    for field in fields:
        if not re.fullmatch(r"[^\W\d]\w*(\.[^\W_]\w*|\[[^]]+\])*", field):
            raise TemplateError(
                f"The template {source!r:.80} has {field!r:.40} in place of a variable. {advice}"
            )
    return source.format_map


def _jinja2(source: str) -> Render:
    require("jinja2", "A template with format='jinja2'")
    from jinja2 import StrictUndefined, TemplateSyntaxError, nodes
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    try:
        tree = environment.parse(source)
        if any(tree.find(kind) for kind in (nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)):
            raise TemplateError(f"The template {source!r:.80} loads another, which no template may.")
        return environment.from_string(tree).render
    except TemplateSyntaxError as error:
        raise TemplateError(
            f"The template {source!r:.80} is malformed on line {error.lineno}: {error}"
        ) from None


_COMPILERS = {"braces": _braces, "jinja2": _jinja2}
