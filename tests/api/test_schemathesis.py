"""Whatever is sent, the server answers as its document says, and takes nothing that the document forbids."""

import json
import re
from functools import partial
from pathlib import Path

from support.cluster import wait_until
from support.commands import http

from orchestrator import Schedule
from orchestrator.server.openapi import operations

CONFIG = Path(__file__).with_name("schemathesis.toml")


def fill(client):
    """Make what schemathesis.toml names."""
    submit = partial(client.submit, tenant="acme")
    runs = [
        submit("notes", {"owner": "ada", "notes": []}, run_id="noted", thread="talk"),
        submit("notes", {"owner": "bo", "notes": []}, thread="old"),
        submit("orders", {"lines": [{"price": 1}]}, run_id="ordered"),
        submit("batch", [0, 1], run_id="collected"),
        submit("inverse", 0, run_id="failed"),
        submit("inverse", 1, run_id="ended"),
        submit("helper", "Hi", run_id="answered", stream=True),
        submit("asking", "Go?", run_id="asking"),
    ]
    wait_until(lambda: all(run.status() not in ("pending", "running") for run in runs))
    for name in ("waiting", "spare"):
        submit("signals", "never", run_id=name)
    for name in ("kept", "spare"):
        client.put_schedule(Schedule(name, "letters", input="a", every=10**6, tenant="acme"))
        client.memory("acme").put(name, 1)


def test_schemathesis_finds_no_fault(cluster, tool, document, url, key, tmp_path, monkeypatch):
    fill(client := cluster.client())
    monkeypatch.setenv("OPERATORS_KEY", key)
    monkeypatch.setenv("TENANTS_KEY", client.keys.create("acme", role="admin", tenant="acme"))
    monkeypatch.setenv("ATTEMPT", str(client.run("noted", tenant="acme").attempts()[0].id))
    described = operations(json.loads(document.read_text()))
    general = {each["operationId"] for each in described if each["tags"] != ["graphs"]}
    # Each graph's own two routes differ from the general ones only in their types.
    names = general | {
        "submit_orders",
        "submit_notes",
        "result_of_orders",
        "result_of_batch",
        "result_of_helper",
    }
    flags = [f"--url={url}", *(f"--include-operation-id={name}" for name in sorted(names))]
    tool("schemathesis", "--no-color", f"--config-file={CONFIG}", "run", document, *flags)

    assert sorted(general - succeeded(cluster.nodes[-1])) == []


def succeeded(server):
    """The operations that have had a 2xx, and so were not tested only as far as a 404."""
    return set(
        re.findall(r'requests_total\{operation="(\w+)",status="2', http(f"{server.monitor}/metrics")[1])
    )
