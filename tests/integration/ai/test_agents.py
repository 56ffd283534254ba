"""Agents on real processes. Between tests the cluster has one coordinator, and one worker with one slot."""

import json
import runpy
import sys
import threading
import uuid
from itertools import pairwise

import pytest
import redis
from support import probe
from support.cluster import TESTS, Cluster
from support.provider import Reply
from support.provider_wire import SOURCE

from orchestrator import Interrupted
from orchestrator.ai import Runner

KEY = "sk-only-the-worker-has-this"


@pytest.fixture(scope="module")
def cluster(redis_url, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    env = {
        "OPENAI_BASE_URL": server.url,
        "OPENAI_API_KEY": KEY,
        "RESEARCH_PROVIDER": "",
        "RESEARCH_FOLDER": "",
    }
    namespace = f"agents-{uuid.uuid4().hex[:8]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(probe.VARIABLE, str(folder))
        with Cluster(
            "support.agent_app", redis_url, namespace, env=env, cwd=folder, lease_seconds=2
        ) as cluster:
            cluster.add_coordinator(wait=False)
            cluster.folder, cluster.worker = folder, cluster.add_worker(slots=1)
            yield cluster


@pytest.mark.parametrize("setting", ["openai", "ark"])
def test_the_research_assistant(setting, cluster, provider, monkeypatch, capsys, tmp_path):
    """With OpenAI on the cluster, and with ARK in the example's own process."""
    notes = [("note_source", {"url": SOURCE, "finding": finding}) for finding in ("They work.", "At a cost.")]
    provider.script(
        Reply("It seems", "Search first.", truncated=True),
        Reply("Found it.", "Search first.", notes, search="heat pumps cold"),
        Reply(calls=[("bibliography", {})]),
        Reply(calls=[("write_file", {"file_path": "report.md", "content": "# Heat pumps"})]),
        Reply("They \x1b[2Jwork.", "Sum it up."),
    )
    env = {"RESEARCH_PROVIDER": setting, "OPENAI_BASE_URL": provider.url, "ARK_BASE_URL": provider.ark_url}
    env |= {"ORCHESTRATOR_REDIS_URL": cluster.url if setting == "openai" else "", "RESEARCH_FOLDER": ""}
    for name, value in {**env, "ORCHESTRATOR_NAMESPACE": cluster.namespace, "ARK_API_KEY": "ark"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["research_assistant.py", "Heat pumps?"])
    runpy.run_path(str(TESTS.parent / "examples" / "research_assistant.py"), run_name="__main__")

    assert capsys.readouterr().out.split("\n") == [
        "",
        "[thinking] Search first.",
        "[reply] It seems",
        "[retracted] Ignore that last reply.",
        "[retry] The reply was cut off. The limit is now 4096 tokens.",
        "[thinking] Search first.",
        "[search] heat pumps cold",
        "[reply] Found it.",
        *["[note_source] Noted."] * 2,
        f"[bibliography] - They work. <{SOURCE}>",
        "[write_file] Wrote report.md.",
        "[thinking] Sum it up.",
        "[reply] They [2Jwork.",
        "[tokens] 75",
        "",
    ]
    folder, key = (cluster.folder, KEY) if setting == "openai" else (tmp_path, "ark")
    assert (folder / "research" / "report.md").read_text() == "# Heat pumps"
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {key}"}
    bodies = [request.body for request in provider.requests]
    assert [body["max_output_tokens"] for body in bodies] == [2048, 4096, 2048, 2048, 2048]
    assert {"type": "web_search"} | ({"limit": 6} if setting == "ark" else {}) in bodies[0]["tools"]
    replayed = json.dumps(bodies[-1]["input"])
    assert "It seems" not in replayed and "web_search_call" in replayed and "- At a cost." in replayed


def test_killing_the_worker_in_a_tool_and_in_a_stream_changes_nothing(cluster, provider):
    in_stream, dead = threading.Event(), threading.Event()

    def hold(event):
        if "SLOW" in str(event) and not in_stream.is_set():
            in_stream.set()
            dead.wait(60)

    def model(body):
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        if not results:
            write = ("write_file", {"file_path": "a", "content": "kept"})
            return Reply(calls=[write, ("lookup", {"key": "quick"})])
        if len(results) == 2:
            return Reply(calls=[("lookup", {"key": "slow"})])
        if len(results) == 3:
            return Reply(calls=[("read_file", {"file_path": "a"})])
        return Reply(" ".join(" ".join(results[1:]).split()), on_event=hold)

    def replace_worker():
        cluster.worker.kill()
        # Were it not awaited, a slow start would make the client warn that nobody serves the queue.
        cluster.worker = cluster.add_worker(slots=1)

    provider.script(model)
    runner = Runner("survivor", cluster.client())
    with probe.fresh():
        run = runner.stream("Go")
        probe.wait("slow")
        replace_worker()
        probe.open_gate("go on")
        next(event for event in run if event.text == "QUICK ")
        assert in_stream.wait(60)
        replace_worker()
        dead.set()
        answer = run.result(timeout=60)
        assert [name for name in probe.calls() if name != "go on"] == ["quick", "slow", "slow"]
        requests, events = list(provider.requests), list(run)
        undisturbed = runner.stream("Go")
        assert answer.text == undisturbed.result(timeout=60).text == "QUICK SLOW 1 kept"

    assert [(len(each.body["messages"]), each.finished) for each in requests] == [
        (1, True),
        (4, True),
        (6, True),
        (8, False),
        (8, True),
    ]
    assert [each.text for each in run.state().messages] == [
        each.text for each in undisturbed.state().messages
    ]
    (void,) = [event.stream for event in events if event.kind == "retracted"]
    assert "".join(e.text for e in events if e.kind == "chunk" and e.stream != void) == answer.text


ANSWER = """
import sys
from orchestrator import Client
from orchestrator.ai import Approval, Runner

with Client() as client:
    runner = Runner("manager", client)
    asked = {each.info["arguments"]["to"]: each.id for each in runner.attach(sys.argv[1]).interrupts()}
    for to, answer in {"cy": True, "ann": Approval.edit({"to": "ann", "amount": 3}), "bob": False}.items():
        run = runner.resume(sys.argv[1], answers={asked[to]: answer})
        print(to, [event.kind for event in run][-1], len(run.interrupts()))
"""


def test_three_approvals_in_a_sub_agent_are_listed_together_and_answered_from_another_process(cluster):
    with probe.fresh():
        run = Runner("manager", cluster.client()).run("Go")
        with pytest.raises(Interrupted) as paused:
            run.result(timeout=60)
        assert [each.info["arguments"]["to"] for each in paused.value.interrupts] == ["ann", "bob", "cy"]
        asked = {event.data.id: event.path for event in run if event.kind == "interrupt"}
        assert asked == {each.id: ("manager", "clerk") for each in paused.value.interrupts}

        other = cluster.start("answering", [sys.executable, "-c", ANSWER, run.id])
        assert (other.wait(), other.output()) == (0, "cy paused 2\nann paused 1\nbob succeeded 0\n")
        assert probe.values("paid") == ["cy", "ann"]
    answer = run.result(timeout=60).text
    assert answer.startswith("ann:3") and answer.endswith("rejected this call, and it did not run. cy:10")


def test_sub_agents_finish_on_one_worker_with_one_slot(cluster):
    run = Runner("director", cluster.client()).stream("Go")
    assert run.result(timeout=60).text == "left here.\n\nright here. Alone."
    assert {event.worker for event in run.run.events(kinds=["node_started"])} == {cluster.worker.id}
    speakers = {"/".join(event.path) for event in run if event.kind == "chunk"}
    inner = ["", "/solo", "/lead", "/lead/pair/left", "/lead/pair/right"]
    assert speakers == {f"director{path}" for path in inner}


def test_a_hundred_turns_are_stored_in_linear_space(cluster, redis_url):
    def stored():
        with redis.Redis.from_url(redis_url) as connection:
            keys = connection.scan_iter(f"*{cluster.namespace}*", count=1000)
            return sum(connection.memory_usage(key, samples=0) or 0 for key in keys)

    runner, sizes = Runner("chat", cluster.client()), [stored()]
    for _ in range(4):
        *_, last = [runner.run(uuid.uuid4().hex * 32, thread="long") for _ in range(25)]
        answer = last.result(timeout=100)
        sizes.append(stored())
    assert answer.text.startswith("199:") and len(last.state().messages) == 200
    growth = [after - before for before, after in pairwise(sizes)]
    print("Bytes for each 25 turns:", growth)
    # Each turn says 2 KB. Storing the history again for each would make the last quarter cost over 4 MB.
    assert growth[0] > 25 * 2000 and growth[3] < 1.3 * growth[0] and sum(growth) < 100 * 30_000


def test_pinned_files_are_touched_only_by_the_workers_of_their_queue(cluster):
    disk = cluster.add_worker(slots=1, queues="disk")
    run = Runner("archivist", cluster.client()).run("Go")
    assert "large_tool_results/" in run.result(timeout=60).text
    on_disk = {event.node for event in run.run.events(kinds=["node_started"]) if event.worker == disk.id}
    assert on_disk == {"prepare", "tools/calls/write_file"}
    disk.kill()
