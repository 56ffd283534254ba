"""Users' code that hangs or crashes on a coordinator costs its own run, and no other."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import probe
from support.cluster import Cluster, wait_until
from support.commands import http

from orchestrator import Failure, NodeFailed, RunFailed
from orchestrator.coordinator.inbox import LEASES_PER_GRAPH
from orchestrator.coordinator.starvation import StarvationMeter

APP = "support.hostile_app"
TIMED_OUT, KILLED = r"TimeoutError: no result within 0\.5 s", "ChildProcessError: it killed its process"


def started(redis_url, namespace, **settings):
    """Leases outlast every wait here, so a test fails if it has to wait for one to run out."""
    return Cluster(APP, redis_url, namespace, **{"lease_seconds": 120, "callback_seconds": 0.5} | settings)


@pytest.fixture(autouse=True)
def fresh_probe(tmp_path, monkeypatch):
    monkeypatch.setenv(probe.VARIABLE, str(tmp_path))
    with probe.fresh():
        yield


@pytest.fixture(scope="module")
def workers(redis_url):
    with started(redis_url, "hostile") as cluster:
        cluster.add_worker()
        yield


@pytest.fixture
def fleet(workers, redis_url):
    """Gives a function that starts a coordinator with the given settings, and gives it and a client."""
    clusters = []

    def start(**settings):
        clusters.append(cluster := started(redis_url, "hostile", **settings))
        return cluster.add_coordinator(), cluster.client()

    yield start
    for cluster in clusters:
        cluster.close()


def start_with(cluster, constant):
    """Start a coordinator with one of its supervisor's constants changed."""
    program = (
        f"import orchestrator.cli as c, orchestrator.coordinator.supervisor as s; s.{constant}; c.main()"
    )
    coordinator = cluster.start("coordinator", [sys.executable, "-c", program, "coordinator"])
    wait_until(lambda: coordinator.logs("coordinator ready"))
    return coordinator


def is_gone(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def failed_runs(coordinator, graph):
    families = text_string_to_metric_families(http(f"{coordinator.monitor}/metrics")[1])
    wanted = "orchestrator_runs_finished_total", {"graph": graph, "status": "failed"}
    [value] = [each.value for family in families for each in family.samples if each[:2] == wanted]
    return value


@pytest.mark.parametrize(
    ("graph", "how", "error"),
    [
        ("condition", "backtrack", TIMED_OUT),
        ("condition", "crash", KILLED),
        ("condition", "spin", TIMED_OUT),
        ("async_condition", "sleep", TIMED_OUT),
    ],
)
def test_a_hostile_condition_fails_its_run_alone_and_leaves_nothing_running(fleet, graph, how, error):
    coordinator, client = fleet(metrics_port=0)
    assert failed_runs(coordinator, graph) == 0
    hostile = client.submit(graph, how)
    wait_until(lambda: probe.values(how))
    others = [client.submit(name, "fine") for name in (graph, "bystander") * 3]
    with pytest.raises(NodeFailed, match=f"The branch condition at 'echo' raised {error}"):
        hostile.result(timeout=60)
    assert [run.result(timeout=60) for run in others] == ["fine"] * 6
    assert len(probe.values(how)) <= 3
    wait_until(lambda: all(map(is_gone, probe.values(how))))
    wait_until(lambda: failed_runs(coordinator, graph) == 1)
    assert any(record.get("run") == hostile.id for record in coordinator.logs())

    probe.record("mended")
    assert hostile.retry().result(timeout=60) == how
    children = coordinator.children()
    coordinator.terminate()
    assert coordinator.wait() == 0 and all(map(is_gone, children))


def test_the_programs_of_a_call_end_with_its_process_unless_they_are_daemons(fleet):
    _, client = fleet()
    for how, error in [
        ("start a daemon", TIMED_OUT),
        ("run a program", TIMED_OUT),
        ("run a program and crash", KILLED),
    ]:
        with pytest.raises(NodeFailed, match=error):
            client.submit("condition", how).result(timeout=60)
    assert len(probe.values("program")) >= 4
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in probe.values("program")))
    for pid in probe.values("daemon"):
        assert not is_gone(pid)
        os.kill(pid, signal.SIGKILL)


def test_the_programs_of_a_node_end_with_its_prefork_process(redis_url, namespace):
    with started(redis_url, namespace) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=1, pool="prefork")
        with pytest.raises(NodeFailed, match="TimeoutError"):
            cluster.client().submit("node", "run a program").result(timeout=60)
        wait_until(lambda: [is_gone(pid) for pid in probe.values("program")] == [True, True])


def test_a_thread_that_a_call_has_left_does_not_keep_a_coordinator_from_stopping(redis_url, namespace):
    with started(redis_url, namespace) as cluster:
        coordinator = start_with(cluster, "EXIT_SECONDS = 1")
        cluster.client().submit("items", ["leave a thread"])
        [pid] = wait_until(lambda: probe.values("leave a thread"))
        coordinator.terminate()
        assert coordinator.wait() == 0 and is_gone(pid)


def test_a_call_that_kills_counts_as_one_that_raised(fleet):
    coordinator, client = fleet()
    merging = client.submit("merging", {"how": "crash"})
    handled = client.submit("handler", "backtrack")
    items = client.submit("items", ["one", "crash", "three"])
    with pytest.raises(NodeFailed, match=f"The `merge` of the parallel edge .* raised {KILLED}"):
        merging.result(timeout=60)
    assert handled.result(timeout=60) == "backtrack"
    assert [record["run"] for record in coordinator.logs("handlers could not be called")] == [handled.id]
    one, failure, three = items.result(timeout=60)
    assert (one, three, type(failure), failure.type) == ("one", "three", Failure, "ChildProcessError")


def test_a_run_that_kills_at_call_after_call_is_given_up(fleet):
    _, client = fleet()
    with pytest.raises(RunFailed, match="8 processes in a row died"):
        client.submit("items", ["crash"] * 100).result(timeout=60)


def test_a_run_that_takes_whole_coordinators_down_is_given_up(redis_url, namespace):
    with started(redis_url, namespace, lease_seconds=0.5) as cluster:
        coordinator = cluster.add_coordinator()
        run = cluster.client().submit("items", ["crash with the supervisor"])
        while (
            wait_until(lambda: run.status().finished or not cluster.nodes[-1].alive) and not coordinator.alive
        ):
            assert len(cluster.nodes) < 6
            coordinator = cluster.add_coordinator()
        with pytest.raises(RunFailed, match="processes in a row died"):
            run.result()
        assert [record["run"] for record in coordinator.logs("run is given up")] == [run.id]


def test_a_run_is_cancelled_while_its_condition_hangs_and_is_not_tried_again(fleet):
    coordinator, client = fleet(callback_seconds=100)
    run = client.submit("condition", "backtrack")
    wait_until(lambda: len(probe.values("backtrack")) == 2)
    run.cancel()
    assert (run.status(), client.submit("bystander", "fine").result(timeout=60)) == ("cancelled", "fine")
    os.kill(probe.values("backtrack")[-1], signal.SIGKILL)
    assert client.submit("condition", "fine").result(timeout=60) == "fine"
    assert len(probe.values("backtrack")) == 2

    run = client.submit("condition", "backtrack")
    wait_until(lambda: len(probe.values("backtrack")) == 3)
    coordinator.kill()
    wait_until(
        lambda: is_gone(probe.values("backtrack")[-1]), what="a child that hangs to die with its parent"
    )
    run.delete(force=True)


def test_a_backlog_of_waiting_conditions_holds_up_no_other_graph(fleet):
    _, client = fleet(callback_seconds=100)
    runs = [client.submit("items", ["sleep"]) for _ in range(2 * LEASES_PER_GRAPH)]
    wait_until(lambda: len(probe.values("sleep")) >= LEASES_PER_GRAPH)
    assert client.submit("bystander", "fine").result(timeout=60) == "fine"
    assert {run.status() for run in runs} == {"pending"}
    for run in runs:
        run.delete(force=True)


@pytest.mark.parametrize("frozen", ["coordinator", "main process"])
def test_a_freeze_is_not_counted_against_a_condition(fleet, frozen):
    coordinator, client = fleet(callback_seconds=1.5)
    run = client.submit("condition", "wait")
    [pid] = wait_until(lambda: probe.values("wait"))
    coordinator.freeze() if frozen == "coordinator" else os.kill(pid, signal.SIGSTOP)
    time.sleep(2)
    coordinator.thaw()
    time.sleep(0.2)  # Long enough for the deadline to be checked.
    probe.open_gate("go")
    assert (run.result(timeout=60), probe.values("wait")) == ("wait", [pid])


def test_a_main_process_that_is_killed_is_replaced_and_fails_no_run(fleet):
    coordinator, client = fleet(callback_seconds=100, metrics_port=0)
    run = client.submit("condition", "wait")
    os.kill(*wait_until(lambda: probe.values("wait")), signal.SIGKILL)
    probe.open_gate("go")
    assert run.result(timeout=60) == "wait"
    assert http(f"{coordinator.monitor}/readyz")[0] == 200


def test_a_spare_saves_the_wait_for_a_slow_import(fleet):
    coordinator, client = fleet(env={"SLOW_IMPORT": "yes"})
    main, spare = wait_until(lambda: len(pids := probe.values("imported")) == 2 and pids)
    assert client.submit("bystander", "before").result(timeout=60) == "before"
    os.kill(main, signal.SIGKILL)
    assert client.submit("bystander", "after").result(timeout=60) == "after"
    assert (probe.values("before"), probe.values("after")[-1]) == ([main], spare)
    wait_until(lambda: len(probe.values("imported")) == 3)
    coordinator.terminate()
    assert coordinator.wait() == 0


def test_the_tasks_that_a_dead_process_did_not_send_wait_for_no_sweep(fleet):
    _, client = fleet()
    assert (client.submit("unsent", "x").result(timeout=60), probe.calls()) == ("x", ["send", "send"])


def test_a_quarantine_ends(redis_url, namespace):
    with started(redis_url, namespace) as cluster:
        coordinator = start_with(cluster, "QUARANTINE_SECONDS = 1")
        cluster.client().submit("items", ["crash"]).result(timeout=60)
        wait_until(lambda: coordinator.logs("graph is no longer quarantined"))
        wait_until(lambda: len(coordinator.children()) == 1)
        cluster.client().submit("items", ["fine"])
        assert wait_until(lambda: probe.values("fine")) == coordinator.children()


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="The kernel does not measure waiting")
def test_waiting_for_a_core_is_measured_and_sleeping_is_not():
    programs = ["while True: pass"] * 2 + ["import time; print(flush=True); time.sleep(60)"]
    processes = [subprocess.Popen([sys.executable, "-c", each], stdout=subprocess.PIPE) for each in programs]
    with ExitStack() as stack:
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
        processes[2].stdout.readline()
        starved, asleep = StarvationMeter(processes[0].pid), StarvationMeter(processes[2].pid)
        assert starved.read() == 0
        wait_until(lambda: starved.read() > 0)
        asleep.read()
        wait_until(lambda: asleep.read() == 0)
