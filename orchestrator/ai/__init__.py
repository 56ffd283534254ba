"""Messages, prompts, models, tools and agents, built on the public graph API."""

from orchestrator import Budget, BudgetExceeded

from .agents.actions import break_loop_tool, exit_tool
from .agents.agent import Agent
from .agents.deep import DeepAgent
from .agents.events import AgentEvent
from .agents.files.backend import FileBackend, Files
from .agents.files.local import LocalFiles
from .agents.files.middleware import Filesystem
from .agents.files.redis import RedisFiles
from .agents.files.shell import Shell
from .agents.middleware import AgentTurn, ModelRequest
from .agents.plan_execute import PlanExecuteAgent
from .agents.retry import Failover, ModelAttempt, ModelRetry, TryAgain
from .agents.runner import AgentRun, Runner
from .agents.state import AgentInput, AgentState, Todo
from .agents.summarization import Summarization
from .agents.teams import LoopAgent, ParallelAgent, SequentialAgent, SupervisorAgent
from .approval import Approval, ToolApproval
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
    ContextOverflow,
    InvalidOutput,
    ModelError,
    ModelUnavailable,
    OutputTruncated,
    RateLimited,
    RetriesExhausted,
    TemplateError,
    ToolError,
)
from .mcp.tools import mcp_tools
from .memory import memory_tools
from .messages import Message, Usage
from .models import ChatModel, ModelOptions
from .prices import register_price
from .providers.chat import OpenAIChat
from .providers.embeddings import OpenAIEmbedder
from .providers.pydantic_ai.model import PydanticAIModel
from .providers.responses import ArkResponses, OpenAIResponses
from .providers.search import WebSearch
from .templates import ChatTemplate, Placeholder
from .tools import Tool, ToolSpec, tool
from .tools_node import ToolsNode

__all__ = [
    "Agent",
    "AgentEvent",
    "AgentInput",
    "AgentRun",
    "AgentState",
    "AgentTurn",
    "Approval",
    "ArkResponses",
    "Block",
    "Budget",
    "BudgetExceeded",
    "ChatModel",
    "ChatTemplate",
    "ContextOverflow",
    "DeepAgent",
    "Document",
    "Embedder",
    "Failover",
    "FileBackend",
    "Files",
    "Filesystem",
    "Indexer",
    "InvalidOutput",
    "Loader",
    "LocalFiles",
    "LoopAgent",
    "Media",
    "Message",
    "ModelAttempt",
    "ModelError",
    "ModelOptions",
    "ModelRequest",
    "ModelRetry",
    "ModelUnavailable",
    "OpenAIChat",
    "OpenAIEmbedder",
    "OpenAIResponses",
    "OutputTruncated",
    "ParallelAgent",
    "Placeholder",
    "PlanExecuteAgent",
    "PydanticAIModel",
    "RateLimited",
    "Reasoning",
    "RedisFiles",
    "RetriesExhausted",
    "Retriever",
    "Runner",
    "SequentialAgent",
    "ServerToolCall",
    "ServerToolResult",
    "Shell",
    "Summarization",
    "SupervisorAgent",
    "TemplateError",
    "Text",
    "Todo",
    "Tool",
    "ToolApproval",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "ToolsNode",
    "Transformer",
    "TryAgain",
    "UnknownBlock",
    "Usage",
    "WebSearch",
    "break_loop_tool",
    "concat_messages",
    "exit_tool",
    "mcp_tools",
    "memory_tools",
    "register_price",
    "tool",
]
