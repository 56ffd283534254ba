"""Standard tools accept the OpenAPI document."""

PROGRAM = """
import sys

from generated import AuthenticatedClient
from generated.api.graphs import result_of_orders, submit_orders
from generated.api.runs import list_attempts
from generated.models import OrdersInput, OrdersInputLine, OrdersOutput, OrdersSubmission, Problem

with AuthenticatedClient(sys.argv[1], sys.argv[2], raise_on_unexpected_status=True) as client:

    def submit(*prices):
        order = OrdersInput(lines=[OrdersInputLine(price=price) for price in prices])
        return submit_orders.sync(client=client, body=OrdersSubmission(input_=order))

    run = submit(2, 3)
    receipt = result_of_orders.sync(run.id, client=client, wait=30).result
    assert isinstance(receipt, OrdersOutput) and isinstance(refusal := submit("1"), Problem)
    print(receipt.total, list_attempts.sync(run.id, client=client).items[0].node, refusal.errors[0].field)
"""


def test_the_document_is_valid(tool, document):
    assert tool("openapi-spec-validator", document).endswith(": OK\n")


def test_a_generated_client_runs_a_graph_and_reads_its_typed_result(tool, document, url, key):
    flags = ["--meta=none", "--output-path=generated", "--fail-on-warning"]
    assert "warning" not in tool("openapi-python-client", "generate", "--path", document, *flags).lower()
    assert tool("python", "-c", PROGRAM, url, key) == "5 total input.lines.0.price\n"
