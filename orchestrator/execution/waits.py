"""The calls at which a node waits: for a person's answer, for a time, and for a signal.

Each looks for its answer among the task's `Answers`. If there is none, it ends the attempt with `Asked`.
"""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..errors import InvalidInput
from ..protocol.durations import MAX_WAIT_SECONDS, Deadline, deadline_of
from ..protocol.messages import InterruptRecord, WaitKind
from ..values.codec import Codec, Tree
from ..values.json_schemas import schema_of
from ..values.masking import secret_keys
from ..values.trees import same
from .fingerprint import Fingerprint, fingerprint

if TYPE_CHECKING:
    from .context import ContextBackend

MAX_SIGNAL_NAME_LENGTH = 200


class Asked(BaseException):
    """What `ctx.interrupt` raises while it has no answer, and so does `ctx.receive`.

    `info` is the question, or the name of the signal.
    """

    def __init__(self, info: Any, question: InterruptRecord) -> None:
        super().__init__(info)
        self.info, self.question = info, question


@dataclass
class Memo:
    """What an attempt works out only once, however many of its calls need it."""

    sources: dict[str, str] = field(default_factory=dict)
    """The `source_digest` of each module."""
    codecs: deque[tuple[Any, Codec]] = field(default_factory=lambda: deque(maxlen=8))
    """The latest types of answers, each with a codec that knows that very object."""


@dataclass
class Waits:
    context: object
    codec: Codec
    backend: ContextBackend
    answered: dict[int, Callable[..., Asked]]
    """For each answer that has been read, how to ask the question of the call that read it."""
    memo: Memo

    def interrupt(
        self, info: Any, type: Any, timeout: float | None, default: Any, save: Any, key: str | None
    ) -> Any:
        _refuse_await("interrupt")
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 <= timeout <= MAX_WAIT_SECONDS
        ):
            raise ValueError(
                f"An interrupt needs a timeout of 0 seconds or more, up to 100 years, not {timeout!r}. "
                "Leave it out to wait for ever."
            )
        if not isinstance(key, str | None):
            raise TypeError(f"An interrupt's key must be a string, not {key!r:.80}.")
        codec, typed = self.codec, self._typed(type)
        question, fallback = codec.encode(info), typed.encode(default, type)

        def record() -> InterruptRecord:
            return _for_type(type, info=question, timeout=timeout, default=fallback, saved=codec.encode(save))

        ordinal = self._take("question", key, question, info, record)
        answer, asked = self.backend.answers.trees[ordinal], self.backend.answers.points[ordinal]
        # Format 1 did not record whether the deadline had passed.
        if asked.expired if asked else timeout is not None and same(answer, fallback):
            return default if same(answer, fallback) else typed.decode(answer, lenient=True)
        return self._validated(answer, typed, type, ordinal)

    def sleep(self, duration: object) -> None:
        _refuse_await("sleep")
        seconds, time = deadline_of(duration, "ctx.sleep")
        record = None if seconds == 0 else lambda: InterruptRecord(timeout=seconds, deadline=time)
        self._take("sleep", None, [None if seconds is None else float(seconds), time], duration, record)

    def receive(self, name: str, type: Any, timeout: object, default: Any) -> Any:
        _refuse_await("receive")
        check_signal_name(name)
        seconds, time = Deadline(None, None) if timeout is None else deadline_of(timeout, "ctx.receive")
        ordinal = self._take(
            "signal", name, None, name, lambda: _for_type(type, timeout=seconds, deadline=time)
        )
        if (point := self.backend.answers.points[ordinal]) is None or point.signal is None:
            return default
        return self._validated(self.backend.evaluate(point.signal), self._typed(type), type, ordinal)

    def _take(
        self,
        kind: WaitKind,
        key: str | None,
        question: Tree,
        info: Any,
        record: Callable[[], InterruptRecord] | None,
    ) -> int:
        """The ordinal of the call's answer. With no `record`, the call needs no answer, and may get -1."""
        code = Fingerprint()
        if key is None:
            code = fingerprint(question, self.context, self.backend.own_objects(), self.memo.sources)
        point, ordinal, misread = self.backend.answers.take(key, question, code, kind)
        unused = len(self.backend.answers.trees)

        def ask(ordinal: int = unused, refusal: str | None = None) -> Asked:
            asked = record() if record else InterruptRecord(timeout=0)
            return Asked(info, replace(asked, ordinal=ordinal, point=point, refusal=refusal))

        if ordinal is not None:
            self.answered[ordinal] = ask
            return ordinal
        if misread is None and record is None:
            return -1
        raise ask() if misread is None else self.answered[misread]()

    def _validated(self, answer: Tree, typed: Codec, type: Any, ordinal: int) -> Any:
        try:
            return typed.decode(typed.coerce(answer, type))
        except InvalidInput as error:  # A validator refused what the schema let through.
            refusal = str(error)
        raise self.answered[ordinal](ordinal, refusal)

    def _typed(self, type: Any) -> Codec:
        if type is Any:
            return self.codec
        if not (codec := next((codec for known, codec in self.memo.codecs.copy() if known is type), None)):
            self.memo.codecs.append((type, codec := Codec([*self.codec.types, type])))
        return codec


def _refuse_await(method: str) -> None:
    """Python would reach the `await`, and fail there, only once the wait is over, which may take days."""
    caller = sys._getframe(3)  # Past this function, the method of `Waits` and that of `Context`.
    code = caller.f_code.co_code
    opcodes = (dis.opname[code[at]] for at in range(caller.f_lasti + 2, len(code), 2))
    if next((name for name in opcodes if name != "CACHE"), None) == "GET_AWAITABLE":
        raise TypeError(f"Call ctx.{method} without await, even in an async node.")


def check_signal_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_SIGNAL_NAME_LENGTH):
        raise InvalidInput(
            f"A signal's name is a text of 1 to {MAX_SIGNAL_NAME_LENGTH} characters, not {name!r:.80}."
        )


def _for_type(answer_type: Any, **fields: Any) -> InterruptRecord:
    schema, by_name = _schema(answer_type, by_alias=True), _schema(answer_type, by_alias=False)
    by_name = None if by_name == schema else by_name
    return InterruptRecord(
        schema=schema, schema_by_name=by_name, secrets=secret_keys([answer_type]), **fields
    )


def _schema(answer_type: Any, *, by_alias: bool) -> dict[str, Any] | None:
    """The JSON schema against which a coordinator checks an answer, without running the node."""
    if answer_type is Any:
        return None
    return schema_of(answer_type, by_alias=by_alias)
