"""OpenTelemetry spans, one trace for each run. They cost nothing until the process has a tracer provider."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..errors import NodeFailed, OrchestratorError
from ..graph.plan import show_path
from ..logs import log
from ..protocol.messages import RunSpec, TaskSpec
from ..streams.routines import Routine
from ..values.trees import digest

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, TracerProvider


_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def export(role: str) -> None:
    """Send spans where the `OTEL_*` variables say, unless the process has its own provider."""
    if _provider() or not (names := _exporter_names()):
        return
    from importlib.metadata import entry_points

    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in sorted(names - installed.names):
        package = "opentelemetry-exporter-" + name.replace("_", "-")
        advice = "Orchestrator's otel extra" if name == "otlp_proto_http" else f"a package such as {package}"
        log.warning(f"No traces go to the exporter {name!r}, which is not installed. Install {advice}.")
    if not names & installed.names:
        return
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": f"orchestrator-{role}"}))
    provider = TracerProvider(resource=resource)
    for name in names & installed.names:
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    trace.set_tracer_provider(provider)


def _exporter_names() -> set[str]:
    """The names of the wanted exporters' entry points."""

    def otlp(setting: str) -> str | None:
        return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or os.getenv(f"OTEL_EXPORTER_OTLP_{setting}")

    wanted = os.getenv("OTEL_TRACES_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    protocol = (otlp("PROTOCOL") or "http/protobuf").strip().lower()
    names = {name.strip().lower() for name in wanted.split(",")} - {"none", ""}
    return {_OTLP_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names}


def flush() -> None:
    """For a process that will end without running its exit handlers."""
    if force_flush := getattr(_provider(), "force_flush", None):
        force_flush()


@contextmanager
def submission(graph: str, run_id: str, spec: RunSpec) -> Iterator[None]:
    """Cover a submission with a span, and make that the parent of the run's other spans."""
    if _provider() is None:
        yield
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    span = _start(f"submit {graph}", None, {"run": run_id}, "PRODUCER")
    # Only the trace's ids: baggage may hold users' data, and this is stored with every task.
    TraceContextTextMapPropagator().inject(spec.trace, trace.set_span_in_context(span))
    try:
        yield
    except OrchestratorError as error:
        _fail(span, error)
        raise
    finally:
        span.end()


def transition(graph: str, run_id: str, spec: RunSpec, step: int, began: int) -> None:
    """Add the span of a transition that is ending now. `began` is from `time.time_ns`."""
    if _provider() is not None:
        _start(f"advance {graph}", _parent(spec), {"run": run_id, "step": step}, "INTERNAL", began).end()


def attempt(
    graph: str, run_id: str, spec: TaskSpec, perform: Routine[OrchestratorError | None]
) -> Routine[OrchestratorError | None]:
    """`perform`, inside the attempt's span."""
    return perform if _provider() is None else _in_span(graph, run_id, spec, perform)


def _in_span(
    graph: str, run_id: str, spec: TaskSpec, perform: Routine[OrchestratorError | None]
) -> Routine[OrchestratorError | None]:
    from opentelemetry import trace

    node = show_path(spec.path)
    facts: dict[str, str | int] = {"run": run_id, "node": node, "step": spec.step, "attempt": spec.attempt}
    span = _start(f"{graph}.{node}", _parent(spec), facts, "CONSUMER")
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        if failure := (yield from perform):
            _fail(span, failure)
        return failure


def _provider() -> TracerProvider | None:
    """A process that has not imported OpenTelemetry cannot have set one."""
    trace = sys.modules.get("opentelemetry.trace")
    # Another thread may be in the middle of importing it.
    if trace is None or not hasattr(trace, "get_tracer_provider"):
        return None
    provider: TracerProvider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider


def _start(
    name: str, parent: Context | None, facts: dict[str, str | int], kind: str, began: int | None = None
) -> Span:
    from opentelemetry import trace

    attributes = {f"orchestrator.{key}": value for key, value in facts.items()}
    tracer = trace.get_tracer("orchestrator")
    return tracer.start_span(name, parent, trace.SpanKind[kind], attributes, start_time=began)


def _parent(carrier: RunSpec | TaskSpec) -> Context:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract(carrier.trace or _synthetic_parent(carrier.uid))


def _synthetic_parent(uid: str) -> dict[str, str]:
    """For a run whose client does not trace: a parent that every process derives alike from its uid."""
    ids = digest(uid, "trace") + digest(uid, "span")
    sampler = getattr(_provider(), "sampler", None)
    sampled = sampler is None or sampler.should_sample(None, int(ids[:32], 16), "run").decision.is_sampled()
    return {"traceparent": f"00-{ids[:32]}-{ids[32:]}-{sampled:02d}"}


def _fail(span: Span, error: OrchestratorError) -> None:
    """The error's message may quote users' data, so only its type is kept."""
    from opentelemetry.trace import StatusCode

    kind = error.type if isinstance(error, NodeFailed) and error.type else type(error).__name__
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
