"""Durable AI graphs and agents across a fleet of Celery workers."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from .errors import (
    AlreadyFinished,
    BudgetExceeded,
    ClusterWarning,
    ConcatError,
    GraphError,
    IncompatibleGraph,
    Interrupted,
    InvalidBranch,
    InvalidId,
    InvalidInput,
    LimitExceeded,
    MaxStepsExceeded,
    MergeConflict,
    NodeFailed,
    NotPaused,
    OrchestratorError,
    RunCancelled,
    RunConflict,
    RunFailed,
    RunTimedOut,
    ScheduleConflict,
    StoreFull,
    StoreUnavailable,
    StreamClosed,
    StreamRetracted,
    ThreadBusy,
    ThreadPruned,
    UnencodableValue,
    UnknownGraph,
    UnknownInterrupt,
    UnknownRun,
    UnknownSchedule,
    UnreadableRecord,
)
from .execution.context import Context, RetryTask
from .execution.handlers import RunInfo, add_global_handler
from .execution.memory import AsyncMemory, Memory
from .execution.meter import Meter
from .execution.records import InnerEvent, NodeRecords, Records
from .execution.resources import Resource, resource
from .graph.chain import Chain
from .graph.compiled import CompiledGraph
from .graph.each import Each, Failure, Route
from .graph.graph import Graph
from .graph.inner_graph import InnerGraph
from .graph.missing_part import MissingPart
from .graph.nodes import Passthrough
from .graph.plan import END, START
from .graph.policies import Budget, Cache, Limit, Retry
from .graph.runnable import Runnable
from .graph.state_graph import StateGraph
from .graph.workflow import Workflow
from .protocol.messages import Waiting
from .protocol.summaries import WEBHOOK_GRAPH, ErrorInfo, Progress, RunSummary
from .protocol.usage import RunUsage, Usage
from .streams.stream import Stream, StreamWriter
from .values.codec import register_type
from .values.concat import register_concat
from .values.jsonable import to_jsonable
from .values.merge import register_merge
from .values.rules import Merge, Replace, Shared

if TYPE_CHECKING:
    from .client.async_client import AsyncClient
    from .client.attempts import AttemptInfo
    from .client.client import Client
    from .client.differences import FieldChange
    from .client.fleet import BlobStoreInfo, FleetStatus, ProcessInfo, QueueInfo, StrandedInfo
    from .client.graphs import EdgeInfo, GraphInfo, NodeInfo
    from .client.keys import ApiKey, ApiKeys, AsyncApiKeys
    from .client.loads import LimitInfo
    from .client.runs import AsyncRun, Run
    from .client.schedules import AsyncScheduleHandle, ScheduleHandle
    from .client.threads import AsyncThread, Thread
    from .client.views import Checkpoint, Event, FailedItem, Interrupt, ScheduleSummary
    from .protocol.records import Status
    from .protocol.schedules import Schedule
    from .store.file import FileStore
    from .store.memory import MemoryStore
else:
    # A client needs this module, which Python refuses to import once the main thread has ended.
    _import_module("concurrent.futures.thread")

    # These are imported on first use. Defining a graph needs no client and no store, and loading them would
    # make `import orchestrator` a third slower.
    _DEFERRED = {
        "AsyncClient": ".client.async_client",
        "Client": ".client.client",
        **dict.fromkeys(["AsyncRun", "Run"], ".client.runs"),
        **dict.fromkeys(["AsyncThread", "Thread"], ".client.threads"),
        **dict.fromkeys(
            ["Checkpoint", "Event", "FailedItem", "Interrupt", "ScheduleSummary"], ".client.views"
        ),
        **dict.fromkeys(["AsyncScheduleHandle", "ScheduleHandle"], ".client.schedules"),
        **dict.fromkeys(
            ["BlobStoreInfo", "FleetStatus", "ProcessInfo", "QueueInfo", "StrandedInfo"], ".client.fleet"
        ),
        **dict.fromkeys(["EdgeInfo", "GraphInfo", "NodeInfo"], ".client.graphs"),
        **dict.fromkeys(["ApiKey", "ApiKeys", "AsyncApiKeys"], ".client.keys"),
        "AttemptInfo": ".client.attempts",
        "FieldChange": ".client.differences",
        "LimitInfo": ".client.loads",
        "Schedule": ".protocol.schedules",
        "FileStore": ".store.file",
        "MemoryStore": ".store.memory",
        "Status": ".protocol.records",
    }

    def __getattr__(name: str) -> object:
        if name not in _DEFERRED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_DEFERRED[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_DEFERRED]


del TYPE_CHECKING

__all__ = [
    "END",
    "START",
    "WEBHOOK_GRAPH",
    "AlreadyFinished",
    "ApiKey",
    "ApiKeys",
    "AsyncApiKeys",
    "AsyncClient",
    "AsyncMemory",
    "AsyncRun",
    "AsyncScheduleHandle",
    "AsyncThread",
    "AttemptInfo",
    "BlobStoreInfo",
    "Budget",
    "BudgetExceeded",
    "Cache",
    "Chain",
    "Checkpoint",
    "Client",
    "ClusterWarning",
    "CompiledGraph",
    "ConcatError",
    "Context",
    "Each",
    "EdgeInfo",
    "ErrorInfo",
    "Event",
    "FailedItem",
    "Failure",
    "FieldChange",
    "FileStore",
    "FleetStatus",
    "Graph",
    "GraphError",
    "GraphInfo",
    "IncompatibleGraph",
    "InnerEvent",
    "InnerGraph",
    "Interrupt",
    "Interrupted",
    "InvalidBranch",
    "InvalidId",
    "InvalidInput",
    "Limit",
    "LimitExceeded",
    "LimitInfo",
    "MaxStepsExceeded",
    "Memory",
    "MemoryStore",
    "Merge",
    "MergeConflict",
    "Meter",
    "MissingPart",
    "NodeFailed",
    "NodeInfo",
    "NodeRecords",
    "NotPaused",
    "OrchestratorError",
    "Passthrough",
    "ProcessInfo",
    "Progress",
    "QueueInfo",
    "Records",
    "Replace",
    "Resource",
    "Retry",
    "RetryTask",
    "Route",
    "Run",
    "RunCancelled",
    "RunConflict",
    "RunFailed",
    "RunInfo",
    "RunSummary",
    "RunTimedOut",
    "RunUsage",
    "Runnable",
    "Schedule",
    "ScheduleConflict",
    "ScheduleHandle",
    "ScheduleSummary",
    "Shared",
    "StateGraph",
    "Status",
    "StoreFull",
    "StoreUnavailable",
    "StrandedInfo",
    "Stream",
    "StreamClosed",
    "StreamRetracted",
    "StreamWriter",
    "Thread",
    "ThreadBusy",
    "ThreadPruned",
    "UnencodableValue",
    "UnknownGraph",
    "UnknownInterrupt",
    "UnknownRun",
    "UnknownSchedule",
    "UnreadableRecord",
    "Usage",
    "Waiting",
    "Workflow",
    "add_global_handler",
    "register_concat",
    "register_merge",
    "register_type",
    "resource",
    "to_jsonable",
]
