"""Traces, as a collector on loopback receives them."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.cluster import Cluster
from support.commands import orchestrator

from orchestrator.errors import NodeFailed

FLOWS = """
from opentelemetry import trace
from orchestrator import Chain

def plain(value):
    with trace.get_tracer("shop").start_as_current_span("inside plain"):
        return value

async def awaited(value):
    with trace.get_tracer("shop").start_as_current_span("inside awaited"):
        return len(value) / value.count("!")

chain = Chain(str, float)
chain.append(plain, key="plain")
chain.append(awaited, key="awaited")
graph = chain.compile(name="traced")
"""


@pytest.fixture
def collector():
    """Its address, and the service and span of each that it has received."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            for batch in request.resource_spans:
                service = facts(batch.resource)["service.name"]
                received.extend((service, span) for scope in batch.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def facts(holder):
    return {each.key: each.value.string_value or each.value.int_value for each in holder.attributes}


def test_a_run_is_one_trace_whether_or_not_its_client_traces(collector, redis_url, namespace, tmp_path):
    address, received = collector
    (tmp_path / "flows.py").write_text(FLOWS)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "no_proxy": "127.0.0.1"}
    with Cluster("flows", redis_url, namespace, env=env, cwd=tmp_path) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=2, pool="prefork")
        variables = env | cluster.settings.environment()
        assert (
            orchestrator("submit", "traced", '"private!"', "--run-id", "a", "-f", **variables).stdout
            == "8.0\n"
        )
        with pytest.raises(NodeFailed):
            cluster.client().submit("traced", "private", run_id="b").result(timeout=60)
        for node in cluster.nodes:
            node.terminate()
        assert [node.wait() for node in cluster.nodes] == [0, 0]

    def trace_of(run_id):
        [trace] = {span.trace_id for _, span in received if facts(span).get("orchestrator.run") == run_id}
        return {(service, span.name): span for service, span in received if span.trace_id == trace}

    traced, untraced = trace_of("a"), trace_of("b")
    root = traced.pop(("orchestrator-client", "submit traced"))
    assert traced.keys() == untraced.keys()
    assert traced["orchestrator-coordinator", "advance traced"].parent_span_id == root.span_id
    for node in ("plain", "awaited"):
        attempt = traced["orchestrator-worker", f"traced.{node}"]
        assert (attempt.parent_span_id, facts(attempt)["orchestrator.attempt"]) == (root.span_id, 1)
        assert traced["orchestrator-worker", f"inside {node}"].parent_span_id == attempt.span_id
    assert facts(untraced["orchestrator-worker", "traced.awaited"])["error.type"] == "ZeroDivisionError"
    assert "private" not in repr(received)


@pytest.mark.parametrize(
    ("variables", "services", "printed"),
    [
        ({}, {"orchestrator-worker"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, set(), ""),
        ({"OTEL_TRACES_EXPORTER": "console"}, set(), '"name": "traced.plain"'),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=mine"}, {"mine"}, ""),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, set(), "opentelemetry-exporter-otlp-proto-grpc"),
    ],
)
def test_the_standard_variables_apply(collector, tmp_path, variables, services, printed):
    address, received = collector
    (tmp_path / "flows.py").write_text(FLOWS)
    code = "import flows, orchestrator.execution.tracing as t; t.export('worker'); flows.graph.invoke('!')"
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "no_proxy": "127.0.0.1", **variables}
    done = orchestrator("-c", code, command=sys.executable, cwd=tmp_path, **variables)
    assert done.returncode == 0 and printed in done.stdout + done.stderr
    assert {service for service, _ in received} == services
