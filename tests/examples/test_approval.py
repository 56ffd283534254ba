import re
import runpy
import shlex
from pathlib import Path

from support.asking import answered
from support.cluster import Cluster
from support.commands import error_of, in_process, orchestrator

from orchestrator import Client

ROOT = Path(__file__).parents[2]


def test_the_commands_in_the_manual_pause_a_refund_and_resume_it(redis_url, namespace):
    page = (ROOT / "docs" / "how-to" / "ask-for-approval.md").read_text(encoding="utf-8")
    dev, submit, inbox, resume = map(shlex.split, re.findall(r"(?m)^(?:\$ )?orchestrator (.*)", page))
    assert dev[:2] == ["dev", "-A"]
    with Cluster(dev[2], redis_url, namespace, cwd=ROOT) as cluster:
        cluster.add_coordinator(wait=False)
        worker = cluster.add_worker()
        where = {"ORCHESTRATOR_REDIS_URL": redis_url, "ORCHESTRATOR_NAMESPACE": namespace}
        assert in_process(*submit, **where).returncode == 0
        cluster.wait_until(cluster.client().interrupts)
        assert "Refund 250 for order A-17?" in in_process(*inbox, **where).stdout
        assert "'by'" in error_of(in_process(*resume[:3], '{"approved": true}', **where))
        done = orchestrator(*resume, **where)
        assert done.returncode == 0 and '"outcome": "paid"' in done.stdout and done.stdout in page
        assert len(worker.logs("approval needed")) == len(worker.logs("paying")) == 1


def test_a_small_refund_needs_nobody_and_a_refused_one_is_not_paid():
    graph = runpy.run_path(str(ROOT / "examples" / "approval.py"))["graph"]
    assert graph.invoke({"order": "A-1", "amount": 5}).outcome == "paid"
    with Client.local(graph) as client:
        run = client.submit(graph, {"order": "A-2", "amount": 500})
        assert answered(run, {"approved": False, "by": "finance"}).outcome == "declined"
