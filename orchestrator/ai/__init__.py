"""Messages, prompts, models, tools and agents, built on the public graph API."""

from .blocks import (
    Block,
    Media,
    Reasoning,
    ServerToolCall,
    ServerToolResult,
    Text,
    ToolCall,
    ToolResult,
    UnknownBlock,
)
from .chunks import concat_messages
from .errors import (
    InvalidOutput,
    ModelError,
    ModelUnavailable,
    OutputTruncated,
    RateLimited,
    TemplateError,
    ToolError,
)
from .messages import Message, Usage
from .models import ChatModel, ModelOptions
from .tools import Tool, ToolSpec, tool
from .tools_node import ToolsNode

__all__ = [
    "Block",
    "ChatModel",
    "InvalidOutput",
    "Media",
    "Message",
    "ModelError",
    "ModelOptions",
    "ModelUnavailable",
    "OutputTruncated",
    "RateLimited",
    "Reasoning",
    "ServerToolCall",
    "ServerToolResult",
    "TemplateError",
    "Text",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "ToolsNode",
    "UnknownBlock",
    "Usage",
    "concat_messages",
    "tool",
]
