"""Submitting, committing, reading and forgetting runs."""

import pytest

from orchestrator.protocol.records import Commit, Member, Status, Timer, Value

FINISHED = [Status.SUCCEEDED, Status.FAILED, Status.CANCELLED]
AWKWARD = 'a:b/../{c} "d"\\\n\x00é𝄞*'


def ids(runs):
    return [run.id for run in runs]


def test_submit_creates_a_pending_run_with_its_values_and_wakes_it(bench):
    assert bench.submit(values={"v": Value("1")}) == ("created", None)
    run = bench.store.run("r")
    assert (run.id, run.graph, run.thread, run.status) == ("r", "g", None, Status.PENDING)
    assert (run.version, run.summary, run.log_length) == (0, None, 0)
    assert run.created == pytest.approx(bench.now(), abs=60)
    assert bench.store.values("r", ["v"]) == {"v": Value("1")}
    lease = bench.offered()
    assert lease.run == run
    assert [(message.kind, message.text, message.spec, message.token) for message in lease.messages] == [
        ("text", "input", None, None)
    ]
    assert (lease.consumed, lease.running, lease.thread, dict(lease.records)) == (1, 0, None, {})
    assert lease.now == pytest.approx(bench.now(), abs=60)


def test_the_oldest_message_is_the_submission_until_a_commit_consumes_it(bench):
    assert bench.store.oldest_message("r") is None
    bench.submit(text=AWKWARD)
    bench.store.post("r", "later", "request")
    assert bench.store.oldest_message("r") == AWKWARD
    bench.commit()
    assert bench.store.oldest_message("r") is None
    bench.store.post("r", "last", "another")
    assert bench.store.oldest_message("r") == "another"


def test_a_repeated_or_conflicting_submission_changes_nothing(bench):
    bench.submit()
    assert bench.submit().verdict == "repeated"
    assert bench.submit(digest="other", values={"v": Value("1")}).verdict == "conflict"
    assert bench.store.values("r", ["v"]) == {}
    assert bench.drain()[0] == {"r": ["input"]}
    assert bench.submit().verdict == "repeated"
    assert bench.offered() is None


def test_only_a_coordinator_registers_a_graph(bench):
    bench.store.register(Member("w", "worker", ["new"]))
    assert bench.submit(graph="new").verdict == "unknown_graph"
    assert bench.store.run("r") is None
    bench.store.register(Member("c", "coordinator", ["new"]))
    bench.store.retire("c")
    assert sorted(bench.store.graphs()) == ["g", "h", "new"]
    assert bench.submit(graph="new").verdict == "created"


def test_an_absent_run_reads_as_empty(bench):
    store = bench.store
    assert (store.run("r"), store.reply("r", "x")) == (None, None)
    assert store.values("r", ["v"]) == store.records("r") == store.interrupts("r") == {}
    assert store.tasks("r") == store.history("r") == store.log("r", 0) == []
    assert store.post("r", "x", "text") is False
    assert bench.refused("a")
    assert bench.finish(bench.attempt("a")) is False
    assert store.delete("r") is True
    assert store.runs() == []


def test_a_request_is_messages_once_and_a_commit_answers_it(bench):
    bench.begin()
    assert bench.store.post("r", "x", "hello") is True
    assert bench.store.post("r", "x", "hello") is True
    lease = bench.offered()
    assert [message.text for message in lease.messages] == ["hello"]
    assert bench.store.reply("r", "x") is None
    bench.store.commit(lease, Commit(Status.RUNNING, replies={"x": "answer"}))
    assert bench.store.post("r", "x", "hello") is True
    assert bench.offered() is None
    assert bench.store.reply("r", "x") == "answer"


def test_a_commit_writes_and_none_deletes(bench):
    bench.begin(
        summary="one",
        records={"head": "h", "scope:": "s", "scope:a": "a", "old": "o"},
        interrupts={"q1": "?", "q2": "??"},
        history=["h1", "h2"],
    )
    bench.commit(status=Status.PAUSED, records={"head": "h2", "old": None, "never": None}, history=["h3"])
    bench.commit(status=Status.PAUSED, interrupts={"q1": None})
    store, run = bench.store, bench.store.run("r")
    assert (run.status, run.version, run.summary) == (Status.PAUSED, 3, "one")
    assert store.records("r") == {"head": "h2", "scope:": "s", "scope:a": "a"}
    assert store.records("r", ["scope:a", "old"]) == {"scope:a": "a"}
    assert store.records("r", []) == {}
    assert store.interrupts("r") == store.interrupts("r", ["q1", "q2"]) == {"q2": "??"}
    assert store.interrupts("r", ["q1"]) == store.interrupts("r", []) == {}
    assert store.history("r") == ["h1", "h2", "h3"]
    assert bench.lease().records == {"head": "h2", "scope:": "s"}


def test_a_commit_moves_updated_but_not_created(bench):
    bench.submit()
    before = bench.store.run("r")
    bench.reach(before.updated + 0.01)
    bench.commit()
    after = bench.store.run("r")
    assert after.created == before.created
    assert after.updated > before.updated


@pytest.mark.parametrize("text", ["", AWKWARD, "null", "1e3", "[]"])
def test_text_is_opaque(bench, text):
    bench.submit(text=text)
    lease = bench.offered()
    assert lease.messages[0].text == text
    change = Commit(Status.RUNNING, summary=text, log=[text], history=[text], values={"v": Value(text)})
    change.records = change.interrupts = change.replies = {AWKWARD: text}
    change.start, change.amend = [bench.task(AWKWARD, started=text)], {AWKWARD: text}
    (sent,) = bench.store.commit(lease, change)
    store, claim = bench.store, bench.attempt(AWKWARD)
    assert (sent.task_id, tuple(sent.node)) == (AWKWARD, ("sub", AWKWARD))
    assert store.claim(claim, AWKWARD) == (text, 2)
    assert store.report(claim, 1, message=text)
    assert [(message.text, message.spec) for message in bench.offered().messages] == [(text, text)]
    assert store.records("r") == store.interrupts("r") == {AWKWARD: text}
    assert store.run("r").summary == store.reply("r", AWKWARD) == text
    assert (store.history("r"), bench.texts()) == ([text], [text, text])
    assert store.values("r", ["v"]) == {"v": Value(text)}


def test_values_come_with_their_bases_short_of_known_ones(bench):
    values = {"a": Value("1"), "b": Value("2", "a"), "c": Value("3", "b"), "d": Value("4")}
    bench.begin(values=values)
    bench.begin(run_id="other")
    read = bench.store.values
    assert read("r", ["c", "absent"]) == {key: values[key] for key in "abc"}
    assert set(read("r", ["c", "d"], known={"a"})) == {"b", "c", "d"}
    assert set(read("r", ["c"], known={"b"})) == {"c"}
    assert set(read("r", ["d"], known={"d"})) == {"d"}
    assert read("r", []) == read("other", ["a"]) == {}


def test_a_long_chain_of_patches_is_read_whole(bench):
    values = {f"v{n}": Value(str(n), f"v{n - 1}" if n else None) for n in range(9000)}
    bench.begin(values=values)
    assert bench.store.values("r", ["v8999"]) == values


def test_the_log_counts_from_one_and_pages(bench):
    bench.begin(log=[str(n) for n in range(1, 251)])
    log = bench.store.log
    assert bench.store.run("r").log_length == 250
    assert [entry.seq for entry in log("r", 0)] == list(range(1, 201))
    assert [(entry.seq, entry.worker, entry.text) for entry in log("r", 9, 2)] == [
        (10, None, "10"),
        (11, None, "11"),
    ]
    assert log("r", 249)[0].time == pytest.approx(bench.now(), abs=60)
    assert log("r", 250) == log("r", 999) == []


def test_runs_list_newest_first_by_any_filter(bench):
    store = bench.store
    for run_id, graph, thread in [("d", "g", None), ("a", "h", "t"), ("c", "g", "t"), ("b", "g", "t")]:
        bench.submit(run_id, graph=graph, thread=thread)
        bench.reach(bench.now() + 0.002)
    bench.commit("d", Status.PAUSED)
    bench.commit("c", Status.PAUSED)
    assert ids(store.runs()) == ["b", "c", "a", "d"]
    assert ids(store.runs(graph="g")) == ["b", "c", "d"]
    assert ids(store.runs(status=Status.PENDING)) == ["b", "a"]
    assert ids(store.runs(status=Status.PENDING, graph="h")) == ["a"]
    assert ids(store.runs(graph="g", thread="t")) == ["b", "c"]
    assert ids(store.runs(graph="g", thread="t", status=Status.PAUSED, limit=1)) == ["c"]
    assert store.runs(status=Status.FAILED) == store.runs(graph="absent") == []
    assert store.runs(limit=1) == [store.run("b")]
    assert {status: n for status, n in store.counts().items() if n} == {Status.PENDING: 2, Status.PAUSED: 2}


def test_pages_of_runs_miss_and_repeat_nothing(bench):
    for n in range(25):
        bench.submit(f"r{n}")
    everything, seen = ids(bench.store.runs()), []
    page = bench.store.runs(limit=4)
    while page:
        seen += ids(page)
        bench.submit(f"newer{len(seen)}")
        page = bench.store.runs(limit=4, before=page[-1])
    assert len(everything) == 25
    assert seen == everything


def test_paging_goes_on_from_a_run_that_was_deleted(bench):
    for run_id in "abc":
        bench.submit(run_id)
        bench.commit(run_id, Status.SUCCEEDED)
    first, second, third = bench.store.runs()
    assert bench.store.delete(second.id)
    assert bench.store.runs(before=second) == [third]
    assert bench.store.runs() == [first, third]


def test_asking_lists_unfinished_runs_with_interrupts_in_order(bench):
    for run_id in "cadb":
        bench.begin(run_id=run_id, interrupts={"q": "?"})
    asking = bench.store.interrupted_runs
    assert (asking(), asking(limit=2), asking(after="b", limit=1)) == (list("abcd"), ["a", "b"], ["c"])
    bench.commit("a", interrupts={"q": None})
    bench.commit("b", Status.FAILED)
    assert asking() == asking(after="b") == ["c", "d"]
    bench.commit("b", Status.RUNNING)
    assert asking() == ["b", "c", "d"]


@pytest.mark.parametrize("status", FINISHED)
def test_finishing_halts_the_run_and_keeps_unconsumed_messages(bench, status):
    bench.begin(*"abcdef", timers={"t": Timer(0, "rang")})
    running, reporting = bench.claim("a"), bench.claim("b")
    lease = bench.lease()
    bench.finish(reporting)
    assert bench.store.commit(lease, Commit(status)) == []
    assert bench.states() == dict.fromkeys("abcdef", "done")
    assert bench.finish(running) is False
    assert bench.refused("c")
    assert not any(bench.store.backlog().values())
    bench.store.sweep()
    assert bench.drain() == ({"r": ["result b"]}, [])


@pytest.mark.parametrize("status", [Status.PENDING, Status.RUNNING, Status.PAUSED])
def test_an_unfinished_run_is_not_deleted(bench, status):
    bench.submit()
    bench.commit(status=status)
    assert bench.store.delete("r") is False
    assert bench.store.run("r").status is status


@pytest.mark.parametrize("how", ["delete", "expire"])
def test_a_forgotten_run_leaves_nothing_for_the_next_of_its_id(bench, how):
    store = bench.store
    filled = {"x": "x"}
    bench.begin("a", records=filled, interrupts=filled, replies=filled, history=["h"], log=["l"])
    bench.commit(status=Status.FAILED, values={"v": Value("1")}, retention=0.01 if how == "expire" else None)
    store.post("r", "x", "unread")
    if how == "delete":
        assert store.delete("r") is True
    bench.sweep_until(lambda: store.run("r") is None)
    assert store.runs() == store.runs(graph="g") == store.runs(status=Status.FAILED) == []
    assert not any(store.counts().values())
    assert bench.offered() is None

    assert bench.submit(digest="other").verdict == "created"
    store.post("r", "x", "fresh")
    assert store.records("r") == store.interrupts("r") == store.values("r", ["v"]) == {}
    assert store.tasks("r") == store.history("r") == store.log("r", 0) == []
    assert store.reply("r", "x") is None
    assert bench.drain()[0] == {"r": ["input", "fresh"]}


def test_a_commit_without_retention_cancels_an_expiry(bench):
    bench.begin(run_id="kept", status=Status.FAILED, retention=0.2)
    bench.commit("kept", Status.RUNNING)
    bench.begin(run_id="later", status=Status.FAILED, retention=60)
    start = bench.now()
    bench.begin(run_id="gone", status=Status.FAILED, retention=0.2)
    bench.sweep_until(lambda: bench.store.run("gone") is None)
    assert bench.now() >= start + 0.19
    assert sorted(ids(bench.store.runs())) == ["kept", "later"]


def test_members_are_listed_until_they_retire(bench):
    bench.store.register(Member("w", "worker", ("g",), ("q", "p"), 8))
    bench.store.register(Member("w", "worker", ("g",), ("q", "p"), 4))
    bench.store.retire("boss")
    bench.store.retire("boss")
    assert [(m.id, m.role, list(m.graphs), list(m.queues), m.slots) for m in bench.store.members()] == [
        ("w", "worker", ["g"], ["q", "p"], 4)
    ]


def test_a_silent_member_is_listed_for_three_leases(hasty):
    start = hasty.now()
    hasty.store.register(Member("w", "worker", ["g"]))
    hasty.until(lambda: not hasty.store.members())
    assert hasty.now() >= start + 0.29
    assert sorted(hasty.store.graphs()) == ["g", "h"]
