"""`Filesystem`: gives an agent file tools, and moves large tool results into files."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from orchestrator import Context, GraphError

from ...blocks import Media, Text, ToolCall, ToolResult
from ...tools import tool
from ..base import check_count
from ..middleware import AgentTurn
from .backend import MAX_FILE_BYTES, FileBackend
from .local import LocalFiles
from .shell import Shell
from .tools import FileTools

_TOOLS = ("ls", "read_file", "write_file", "edit_file", "glob", "grep")
_PREVIEW_LINES, _PREVIEW_WIDTH = 10, 200


class Filesystem:
    """Middleware that adds the tools `ls`, `read_file`, `write_file`, `edit_file`, `glob` and `grep`.

    `backend` keeps the files: `LocalFiles`, `RedisFiles` or your own `FileBackend`. `names` maps a tool's
    name to another name, or to None to leave the tool out. `execute`, which is True or a `Shell`, adds a tool
    that runs commands in a `LocalFiles` folder. With `media`, `read_file` shows the model images and PDFs.

    When any tool's result has more than `offload_bytes` of text, the text goes to a file, and the model gets
    the file's path and first lines. `offload_bytes=None` turns that off.
    """

    def __init__(
        self,
        backend: FileBackend,
        *,
        names: Mapping[str, str | None] | None = None,
        execute: Shell | bool = False,
        media: bool = False,
        offload_bytes: int | None = 80_000,
    ) -> None:
        if not callable(getattr(backend, "open", None)) or hasattr(backend, "__fspath__"):
            raise GraphError(f"Filesystem needs LocalFiles(folder) or RedisFiles(), not {backend!r}.")
        self.queue = getattr(backend, "queue", None)
        self._backend = backend
        self._limit = None if offload_bytes is None else check_count(offload_bytes, "offload_bytes")
        file_tools = FileTools(backend, media)
        functions = {name: getattr(file_tools, name) for name in _TOOLS}
        if execute:
            functions["execute"] = _execute(backend, Shell() if execute is True else execute)
        if unknown := [name for name in names or () if name not in functions]:
            raise GraphError(f"Filesystem has no tool {unknown[0]!r}. Its tools are {', '.join(functions)}.")
        called = {name: name for name in functions} | dict(names or {})
        self.tools = [
            tool(functions[name], name=new, queue=self.queue) for name, new in called.items() if new
        ]
        self._reader = called["read_file"]
        # If the backend has a queue, another tool's task may run on a machine without the files. Large
        # results are then offloaded before the model call, by a task on the backend's queue.
        if self._limit and self._reader and self.queue:
            self.before_model = self._offload_history
        elif self._limit and self._reader:
            self.after_tool = self._offload_result

    def _offload_history(self, turn: AgentTurn, ctx: Context) -> None:
        for message in turn.messages:
            for result in message.tool_results:
                result.content = self._shortened(result.name, result, ctx)

    def _offload_result(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult:
        if "direct" in call.extra:  # This result is the agent's answer, which no model has to read.
            return result
        return result.model_copy(update={"content": self._shortened(call.name, result, ctx)})

    def _shortened(self, name: str, result: ToolResult, ctx: Context) -> list[Text | Media]:
        content = result.text.encode(errors="replace")
        moved = any(part.extra.get("offloaded") for part in result.content)
        if moved or name == self._reader or len(content) <= (self._limit or 0):
            return result.content
        path = f"large_tool_results/{hashlib.sha256(content).hexdigest()[:16]}.txt"
        self._backend.open(ctx).write(path, content[:MAX_FILE_BYTES])
        kept = f"Its first {MAX_FILE_BYTES:,} bytes are" if len(content) > MAX_FILE_BYTES else "It is"
        lines = result.text.split("\n", _PREVIEW_LINES)[:_PREVIEW_LINES]
        notice = (
            f"The result has {len(content):,} bytes. {kept} in the file {path}: read parts of it with "
            f"{self._reader}. It begins:\n" + "\n".join(line[:_PREVIEW_WIDTH] for line in lines)
        )
        media = [part for part in result.content if isinstance(part, Media)]
        return [Text(text=notice, extra={"offloaded": path}), *media]


def _execute(backend: Any, shell: Shell) -> Callable[..., str]:
    if not isinstance(backend, LocalFiles):
        raise GraphError("execute= needs a folder to run commands in. Use LocalFiles.")

    def execute(command: str, ctx: Context) -> str:
        """Run a shell command in the top folder, and get its output and errors. It gets no input."""
        return shell.run(command, backend.open(ctx).root, ctx)

    return execute
