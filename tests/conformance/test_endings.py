"""`then=` and `webhook=`."""

import pytest
from support import probe
from support.asking import waiting
from support.cluster import wait_until
from support.probe import PATIENCE

from orchestrator import (
    Chain,
    Context,
    ErrorInfo,
    InvalidInput,
    NodeFailed,
    RunSummary,
    RunTimedOut,
    Schedule,
    Status,
    UnknownGraph,
)


def work(how: str, ctx: Context) -> str:
    if how == "fails once" and probe.record("work") == 1:
        raise ValueError("out of stock")
    if how == "waits":
        ctx.receive("never")
    return how


def typed(summary: RunSummary, ctx: Context) -> list:
    return [summary, ctx.tenant, ctx.labels]


job = Chain(str, str).append(work, key="work").compile(name="endings.job")
notify = Chain(RunSummary, list).append(typed).compile(name="endings.notify")
plain = Chain(dict, str).append(lambda summary: summary["status"]).compile(name="endings.plain")


def followers(backend, run, graph=notify):
    found = backend.client.runs(parent=run.id, graph=graph)
    return [backend.client.run(each.id, graph).result(PATIENCE) for each in reversed(found)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_follow_up_exists_as_soon_as_the_run_has_ended_and_inherits_from_it(backend, stream):
    run = backend.submit(
        job, "ok", then=notify, tenant="acme", labels={"plan": "pro"}, priority=2, stream=stream
    )
    run.result(PATIENCE)
    [[summary, tenant, labels]] = followers(backend, run)
    assert summary == RunSummary(**{**vars_of(run.summary()), "updated": summary.updated})
    assert (summary.status, tenant, labels) == (Status.SUCCEEDED, "acme", {"plan": "pro"})
    assert [each.priority for each in backend.client.runs(parent=run.id, tenant="acme")] == [2]
    fork = run.fork(0)
    fork.result(PATIENCE)
    assert followers(backend, fork) == []


def vars_of(summary):
    return {name: getattr(summary, name) for name in summary.__slots__}


def test_each_ending_has_one_follow_up_whatever_the_outcome(backend):
    run = backend.submit(job, "fails once", then="endings.notify")
    with pytest.raises(NodeFailed):
        run.result(PATIENCE)
    assert run.summary().error == ErrorInfo("ValueError", "out of stock", "work")
    run.retry().result(PATIENCE)
    run.fork(0).result(PATIENCE)  # A later transition of a finished run starts nothing.
    assert [(each[0].status, each[0].error) for each in followers(backend, run)] == [
        (Status.FAILED, ErrorInfo("ValueError", "out of stock", "work")),
        (Status.SUCCEEDED, None),
    ]

    run = backend.submit(job, "waits", then=plain)
    waiting(run)
    run.cancel().cancel().retry().cancel()
    assert followers(backend, run, plain) == ["cancelled"] * 2

    assert followers(backend, backend.submit(job, "ok", then=plain, delay=999).cancel(), plain) == [
        "cancelled"
    ]
    for options, error in [({"timeout": 0.05}, RunTimedOut), ({"node_options": {"no": {}}}, InvalidInput)]:
        run = backend.submit(job, "waits", then=plain, **options)
        with pytest.raises(error):
            run.result(PATIENCE)
        assert followers(backend, run, plain) == ["failed"]


def test_a_follow_up_that_could_not_start_is_refused_at_once(backend, receiver):
    before = backend.client.runs(limit=1)
    with pytest.raises(UnknownGraph, match="'nowhere'"):
        backend.submit(job, "ok", then="nowhere")
    for url in (f"{receiver.url}/hooks-of-another?token=hush", f"{receiver.prefix}/../admin", "ftp://x/hush"):
        with pytest.raises(InvalidInput, match="webhook") as refusal:
            backend.submit(job, "ok", webhook=url)
        assert "hush" not in str(refusal.value)
    for forged in ({"graph": "orchestrator:webhook"}, {"graph": job, "then": "orchestrator:webhook"}):
        with pytest.raises(InvalidInput, match="Only the end of a run"):
            backend.client.submit(input="ok", **forged)
    assert [each.id for each in backend.client.runs(limit=1)] == [each.id for each in before]


def delivered(backend, run):
    [delivery] = wait_until(lambda: [each for each in run.deliveries() if each.status.finished])
    return delivery, backend.client.run(delivery.id)


def test_a_webhook_is_signed_and_tried_again_under_one_id_and_follows_no_redirect(backend, receiver):
    run = backend.submit(job, "ok", webhook=f"{receiver.prefix}/307", tenant="acme", labels={"ø": "\u2028"})
    delivery, its_run = delivered(backend, run)
    assert (delivery.status, delivery.tenant, its_run.result()) == (Status.SUCCEEDED, "acme", 200)
    first, second = receiver.about(run)
    assert first.path == second.path == "/hooks/307"
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
    assert "cookie" not in map(str.lower, second.headers)
    assert first.summary == {**vars_of(run.summary()), "updated": first.summary["updated"]}
    assert [event.data["message"] for event in its_run.events(kinds="node_failed")] == [
        "The receiver answered 307."
    ]


def test_a_delivery_that_failed_is_seen_and_can_be_retried(backend, receiver):
    run = backend.submit(job, "fails once", webhook=f"{receiver.prefix}/410")
    delivery, its_run = delivered(backend, run)
    assert (delivery.status, delivery.error.message) == (Status.FAILED, "The receiver answered 410.")
    assert its_run.retry().result(PATIENCE) == 200
    run.retry().result(PATIENCE)
    refused, repeated, later = wait_until(lambda: len(got := receiver.about(run)) == 3 and got)
    assert refused.summary["error"] == {
        "type": "ValueError",
        "message": "out of stock",
        "node": "work",
        "traceback": "",
    }
    assert refused.headers["webhook-id"] == repeated.headers["webhook-id"] != later.headers["webhook-id"]
    assert later.summary["status"] == "succeeded"


def test_a_wrong_input_names_the_then_or_the_schedule_that_gave_it(backend):
    (run := backend.submit(job, "ok", then=job)).result(PATIENCE)
    with pytest.raises(InvalidInput, match=f"then= of run '{run.id}', so its input is a RunSummary. Not a"):
        followers(backend, run, job)
    schedule = backend.client.put_schedule(Schedule("endings.wrong", job.name, cron="@yearly", input=1))
    with pytest.raises(InvalidInput, match=r"The schedule 'endings\.wrong' does not fit .* Not a valid str"):
        schedule.trigger().result(PATIENCE)
    schedule.delete()
