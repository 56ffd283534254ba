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
from .documents import Document, Embedder, Indexer, Loader, Retriever, Transformer
from .errors import (
    InvalidOutput,
    ModelError,
    ModelUnavailable,
    OutputTruncated,
    RateLimited,
    TemplateError,
    ToolError,
)
from .mcp_client import mcp_tools
from .messages import Message, Usage
from .models import ChatModel, ModelOptions
from .providers.chat import OpenAIChat
from .providers.embeddings import OpenAIEmbedder
from .providers.responses import ArkResponses, OpenAIResponses
from .providers.search import WebSearch
from .templates import ChatTemplate, Placeholder
from .tools import Tool, ToolSpec, tool
from .tools_node import ToolsNode

__all__ = [
    "ArkResponses",
    "Block",
    "ChatModel",
    "ChatTemplate",
    "Document",
    "Embedder",
    "Indexer",
    "InvalidOutput",
    "Loader",
    "Media",
    "Message",
    "ModelError",
    "ModelOptions",
    "ModelUnavailable",
    "OpenAIChat",
    "OpenAIEmbedder",
    "OpenAIResponses",
    "OutputTruncated",
    "Placeholder",
    "RateLimited",
    "Reasoning",
    "Retriever",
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
    "Transformer",
    "UnknownBlock",
    "Usage",
    "WebSearch",
    "concat_messages",
    "mcp_tools",
    "tool",
]
