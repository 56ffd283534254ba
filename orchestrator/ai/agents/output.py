"""`TypedOutput`: how an agent asks its model for an answer of a given type, and reads that answer."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, Literal, get_args

from pydantic import PydanticUserError

from orchestrator import GraphError

from ..blocks import Reasoning, Text, ToolCall
from ..errors import InvalidOutput
from ..messages import Message
from ..schemas import object_schema
from ..tools import ToolSpec

OutputMode = Literal["tool", "native", "prompt"]

_DESCRIPTION = "Give your final answer by calling this, on its own, once you have all that you need."
_PROMPT = "Give your final answer as one JSON object that fits this JSON Schema, with no other text:\n"


class TypedOutput:
    """Whatever the mode, the answer enters the conversation as a reply whose text is JSON.

    The answer tool is therefore no node of the graph, and needs no result.
    """

    def __init__(self, type: Any, mode: OutputMode | None, tool_names: Collection[str]) -> None:
        if mode not in (None, *get_args(OutputMode)):
            raise GraphError(f"An agent has output_mode={mode!r}. Pass 'tool', 'native' or 'prompt'.")
        # A server that holds a reply to a schema leaves the model no way to call a tool.
        self.type, self.mode = type, mode or ("tool" if tool_names else "native")
        self._chosen = mode is not None
        self.tool: ToolSpec | None = None
        """The answer tool, in the tool mode."""
        self.instruction = ""
        """What to add to the agent's instruction, in the prompt mode."""
        if self.mode == "native":
            return
        try:
            schema = object_schema(type)
        except PydanticUserError as error:
            raise GraphError(f"output={type!r:.80} has no JSON Schema to show to a model.") from error
        if self.mode == "prompt":
            self.instruction = _PROMPT + json.dumps(schema, ensure_ascii=False)
            return
        name = "final_answer"
        while name in tool_names:
            name += "_"
        self.tool = ToolSpec(name=name, description=_DESCRIPTION, parameters={"properties": {}, **schema})

    def options(self, tools: list[ToolSpec], used_tools: bool, reminders: int) -> dict[str, Any]:
        """The `tools` and `output_schema` of a request.

        `reminders` is how often in this call the model has answered in prose. One that has `used_tools`
        before has finished with them, and might only repeat a call, so it is left with the answer tool. A
        model that does not take the reminder is held to the schema, unless the tool mode was asked for.
        """
        if self.mode == "native":
            return {"tools": tools, "output_schema": self.type}
        if self.tool is None:
            return {"tools": tools}
        if reminders > 1 and not self._chosen:
            return {"tools": [], "output_schema": self.type}
        return {"tools": [self.tool] if reminders and used_tools else [*tools, self.tool]}

    def without_answer_call(self, reply: Message) -> Message:
        """The reply, with a call to the answer tool turned into text.

        An answer beside other calls is dropped, since the model gave it without their results.
        """
        answers = [call for call in reply.tool_calls if self.tool and call.name == self.tool.name]
        if not answers:
            return reply
        if len(answers) < len(reply.tool_calls):
            return reply.model_copy(update={"blocks": [b for b in reply.blocks if b not in answers]})
        # Providers tie signed reasoning to the call that followed it, so only the readable part stays.
        blocks = [
            Reasoning(text=block.text, summary=block.summary, extra=_field_only(block))
            if isinstance(block, Reasoning)
            else block
            for block in reply.blocks
            if not isinstance(block, Text | ToolCall)
        ]
        finish = "stop" if reply.finish_reason == "tool_calls" else reply.finish_reason
        return reply.model_copy(
            update={"blocks": [*blocks, Text(text=answers[0].arguments)], "finish_reason": finish}
        )

    def correction(self, reply: Message, error: InvalidOutput) -> list[Message]:
        """The messages that show the model its invalid `reply`, and tell it what was wrong."""
        if reply.tool_calls:
            said = f"{error} Correct it, and call the tool again."
            return [reply, *(Message.tool(call, said, is_error=True) for call in reply.tool_calls)]
        how = f"by calling {self.tool.name}" if self.tool else "as JSON, with no other text"
        return [*([reply] if reply.text.strip() else []), Message.user(f"{error}\nGive your answer {how}.")]


def _field_only(block: Reasoning) -> dict[str, Any]:
    return {name: value for name, value in block.extra.items() if name == "field"}
