"""`ctx.interrupt` and `ctx.once`."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

import pytest
from pydantic import BaseModel, field_validator
from support import probe
from support.asking import answered, asks, paused, snapshot
from support.backend import SINGLE
from support.cluster import wait_until
from support.sketch import both_modes, held, sketch
from support.streaming import gives, upper

from orchestrator import (
    END,
    Chain,
    Client,
    Context,
    Each,
    FileStore,
    Interrupted,
    InvalidInput,
    NodeFailed,
    Retry,
    Status,
    StreamRetracted,
)

beside = both_modes(sketch("S>a*>E S>b*>E", a=asks("a")), "asks.beside")


def test_only_the_task_that_asked_runs_again_and_with_its_own_input(backend, trigger):
    run = backend.submit(beside[trigger], "x")
    (question,) = paused(run)
    assert (question.run_id, question.node, question.info, question.deadline) == (run.id, "a", "a", None)
    assert run.status() == Status.PAUSED and run.interrupts() == [question]
    assert backend.client.run(run.id).resume("Y").result(timeout=30) == {"a": "xY", "b": "xb"}
    assert (probe.values("a"), probe.values("b")) == (["x", "x"], ["x"])
    kinds = [event.kind for event in run.events() if not event.kind.startswith("node_")]
    assert kinds[1:-1] == ["interrupt_opened", "run_paused", "run_resumed", "interrupt_answered"]


def test_a_call_in_this_process_raises_with_the_run_to_resume():
    async def call():
        with pytest.raises(Interrupted) as caught:
            await beside["any"].ainvoke("x")
        await caught.value.run.resume("Y")
        return await caught.value.run.result()

    with pytest.raises(Interrupted, match="paused at 'a'") as caught:
        beside["any"].invoke("x")
    assert caught.value.run.resume("Y").result() == asyncio.run(call()) == {"a": "xY", "b": "xb"}


keyed = sketch("S>a*>b>E", b=(asks("b"), {"input_key": "a", "queue": SINGLE})).compile("asks.keyed")


def test_a_paused_run_holds_no_slot(one_slot):
    runs = [one_slot.submit(keyed, text) for text in "xyz"]
    assert [len(paused(run)) for run in runs] == [1, 1, 1]
    assert [answered(run, "!") for run in runs] == ["xa!", "ya!", "za!"]


three = both_modes(sketch("S>a*>E S>b*>E S>c*>E", **{key: asks(key) for key in "abc"}), "asks.three")


def test_parallel_questions_are_listed_at_once_and_answered_in_any_order(backend, trigger):
    run = backend.submit(three[trigger], "x")
    a, b, c = paused(run)
    assert len({a.id, b.id, c.id}) == 3
    assert paused(run.resume(answers={c.id: "3"})) == [a, b]
    assert [len(probe.values(key)) for key in "abc"] == [1, 1, 2]
    assert answered(run, answers={b.id: "2", a.id: "1"}) == {"a": "x1", "b": "x2", "c": "x3"}


def interview(text: str, ctx: Context) -> str:
    probe.record("interview")
    try:
        return text + ctx.interrupt("first") + ctx.interrupt("second")
    except Exception:
        return "swallowed"


async def ainterview(text: str, ctx: Context) -> str:
    async def ask():
        return interview(text, ctx)

    async with asyncio.TaskGroup() as group:
        task = group.create_task(ask())
    return task.result()


interviews = {
    fn.__name__: sketch("S>a>E", a=fn).compile(f"asks.{fn.__name__}") for fn in (interview, ainterview)
}


@pytest.mark.parametrize("name", interviews)
def test_a_node_may_ask_twice_and_runs_again_only_when_it_can_advance(backend, name):
    run = backend.submit(interviews[name], "x")
    (first,) = paused(run)
    (second,) = paused(run.resume("1"))
    assert (first.info, second.info) == ("first", "second") and first.id != second.id
    assert answered(run, "2") == "x12"
    assert len(probe.values("interview")) == 3


deep = sketch("S>a>sub>E", sub=sketch("S>b>inner>d>E", inner=sketch("S>c>E", c=asks("c")))).compile(
    "asks.deep"
)


def test_a_subgraph_resumes_inside_and_repeats_nothing(backend):
    run = backend.submit(deep, "x")
    assert [question.node for question in paused(run)] == ["sub/inner/c"]
    assert answered(run, "Y") == "xabYd"
    assert probe.calls() == ["a", "b", "c", "c", "d"]


def vet(number: int, ctx: Context) -> int:
    probe.record("vet", number)
    return ctx.interrupt(number, type=int) if number % 2 else number


def vetting(name, node, **options):
    return Chain(list[int], list[int]).append(Each(node, **options), key="each").compile(f"asks.{name}")


vetted = {"node": vetting("items", vet), "graph": vetting("scopes", Chain(int, int).append(vet))}
narrow = vetting("narrow", vet, max_concurrency=1)


@pytest.mark.parametrize("body", vetted)
def test_items_ask_for_themselves(backend, body):
    run = backend.submit(vetted[body], list(range(12)))
    questions = paused(run)
    assert [question.info for question in questions] == [1, 3, 5, 7, 9, 11]
    answers = {question.id: -question.info for question in reversed(questions)}
    assert answered(run, answers=answers) == [-n if n % 2 else n for n in range(12)]
    assert sorted(probe.values("vet")) == sorted([*range(12), *range(1, 12, 2)])


def test_an_item_that_waits_for_an_answer_counts_towards_max_concurrency(backend):
    run = backend.submit(narrow, [1, 2, 3])
    paused(run)
    assert probe.values("vet") == [1]
    assert answered(run.resume(10), 30) == [10, 2, 30]


busy = sketch("S>a>c*>E S>slow*>E", a=asks("a"), slow=held("slow", "c")).compile("asks.busy", trigger="all")


def test_a_question_can_be_answered_while_other_tasks_run(backend):
    run = backend.submit(busy, "x")
    wait_until(run.interrupts)
    assert run.status() == Status.RUNNING
    assert run.resume("Y").result(timeout=30) == {"c": "xYc", "slow": "xslow"}


def enough(text: str) -> str:
    return END if text.endswith(".") else "a"


looping = sketch("S>a", a=asks("a")).add_branch("a", enough, ["a", END]).compile("asks.looping", max_steps=2)


def test_each_pass_of_a_loop_asks_anew_and_an_answer_restarts_the_step_count(backend):
    run, ids = backend.submit(looping, "x"), set()
    for answer in "1234.":
        ids.add(paused(run)[0].id)
        run.resume(answer)
    assert run.result(timeout=30) == "x1234." and len(ids) == 5


@dataclass
class Log:
    lines: list[str] = field(default_factory=list)


def drafting(text: str, ctx: Context) -> str:
    ctx.state.lines.append(f"saved {ctx.saved}")
    return ctx.interrupt(save=(date(2030, 1, 2), text))


drafted = sketch("S>a>E", state=Log, a=drafting).compile("asks.drafted")


def test_what_a_task_saved_comes_back_and_what_it_changed_before_asking_does_not(backend):
    run = backend.submit(drafted, "x")
    paused(run)
    assert run.state() == Log() and run.interrupts()[0].info is None
    assert answered(run, "ok") == "ok"
    assert run.state() == Log(["saved (datetime.date(2030, 1, 2), 'x')"])


class Booking(BaseModel):
    day: date
    seats: int = 1

    @field_validator("day")
    @classmethod
    def on_a_weekday(cls, day):
        if day.weekday() > 4:
            raise ValueError("we are closed at weekends")
        return day


def book(text: str, ctx: Context) -> str:
    probe.record("book")
    booking = ctx.interrupt("When?", type=Booking)
    return f"{booking.seats} on {booking.day:%A}"


booking = sketch("S>a>E", a=book).compile("asks.booking")


@pytest.mark.parametrize(
    "answer", [Booking(day=date(2030, 1, 2), seats=2), {"day": "2030-01-02", "seats": 2}]
)
def test_an_answer_arrives_as_its_type(backend, answer):
    assert answered(backend.submit("asks.booking", "x"), answer) == "2 on Wednesday"


def test_an_answer_of_the_wrong_shape_is_refused_and_changes_nothing(backend):
    run = backend.submit(booking, "x")
    paused(run)
    before = snapshot(run)
    for answer, complaint in [
        ("soon", "object"),
        ({}, "'day'"),
        ({"day": "2030-01-02", "seats": "2"}, "'seats'"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            run.resume(answer)
    with pytest.raises(InvalidInput):
        run.resume()
    assert snapshot(run) == before and probe.calls() == ["book"]


def test_an_answer_that_only_a_validator_refuses_is_asked_for_again(backend):
    run = backend.submit(booking, "x")
    (first,) = paused(run)
    (again,) = paused(run.resume({"day": "2030-01-05"}))
    assert again.id == first.id and first.refusal is None and "closed at weekends" in again.refusal
    assert answered(run, {"day": "2030-01-04"}) == "1 on Friday"


def impatient(seconds: float, ctx: Context) -> list:
    first = ctx.interrupt("first", type=bool, timeout=seconds, default="nobody answered")
    return [first, ctx.interrupt("second")]


deadlines = sketch("S>a>E", input=float, a=impatient).compile("asks.deadlines")


def test_the_default_is_the_answer_once_the_deadline_has_passed(backend):
    run = backend.submit(deadlines, 0.05)
    wait_until(lambda: [question.info for question in run.interrupts()] == ["second"])
    assert answered(run, 2) == ["nobody answered", 2]


def test_a_deadline_must_be_a_date():
    with pytest.raises(NodeFailed, match="up to 100 years"):
        deadlines.invoke(1e19)


def test_answers_go_by_id():
    with Client.local(beside["any"]) as client:
        run = client.submit(beside["any"], "x")
        for answers in (["Y"], {paused(run)[0]: "Y"}):
            with pytest.raises(InvalidInput, match="`id` of each interrupt"):
                run.resume(answers=answers)


def test_a_local_client_that_cannot_advance_a_run_says_why(tmp_path):
    graph = beside["any"]
    with Client.local(graph, store=FileStore(tmp_path)) as client:
        paused(run := client.submit(graph, "x"))
    for call in (lambda: run.resume("Y"), lambda: client.submit(graph, "x")):
        with pytest.raises(RuntimeError, match="closed"):
            call()
    with Client.local(store=FileStore(tmp_path)) as client:
        waiting = client.submit(graph.name, "x")
        with pytest.raises(TimeoutError, match="lacks the graph"):
            waiting.result(timeout=0)
    with pytest.raises(RuntimeError, match="closed"):
        waiting.result(timeout=30)
    with Client.local(graph, store=FileStore(tmp_path)) as client:
        assert answered(client.run(run.id), "Z")["a"] == "xZ"


def test_an_answer_in_time_beats_the_deadline(backend):
    began = time.time()
    run = backend.submit(deadlines, 3600)
    assert began + 3599 < paused(run)[0].deadline < time.time() + 3601
    assert paused(run.resume(True))[0].deadline is None
    assert answered(run, 2) == [True, 2]


def pay(text: str, ctx: Context) -> list:
    probe.record("key", ctx.idempotency_key)
    receipt = ctx.once("charge", lambda: (probe.record("charge"), date(2030, 1, 2)))
    ctx.once("mail", lambda: probe.record("mail") and None)
    answer = ctx.interrupt()
    if probe.record("flaky") == 1:
        raise ConnectionError
    return [receipt, answer]


async def apay(text: str, ctx: Context) -> list:
    async def charge():
        return probe.record("charge"), date(2030, 1, 2)

    await ctx.aonce("charge", charge)
    return pay(text, ctx)


RETRIED = {"retry": Retry(delay=0)}
payments = {
    fn.__name__: sketch("S>a>E", a=(fn, RETRIED)).compile(f"asks.{fn.__name__}") for fn in (pay, apay)
}


@pytest.mark.parametrize("name", payments)
def test_an_effect_is_not_repeated_by_a_resume_or_a_retry(backend, name):
    assert answered(backend.submit(payments[name], "x"), "ok") == [(1, date(2030, 1, 2)), "ok"]
    assert (len(probe.values("charge")), len(probe.values("mail"))) == (1, 1)
    assert len(probe.values("key")) == 3 and len(set(probe.values("key"))) == 1


def stamp(text: str, ctx: Context) -> str:
    return text + str(ctx.once("stamp", lambda: probe.record("stamp")))


stamps = sketch("S>a", a=stamp).add_branch("a", lambda text: END if len(text) > 2 else "a", ["a", END])
stamps = stamps.compile("asks.stamps")


def test_a_record_belongs_to_one_pass_of_one_run(backend):
    assert [backend.invoke(stamps), backend.invoke(stamps)] == ["x12", "x34"]


def nested_question(text: str, ctx: Context) -> str:
    return ctx.once("ask", lambda: ctx.interrupt("inner")) + ctx.interrupt("outer")


skipping = sketch("S>a>E", a=nested_question).compile("asks.skipping")


def test_a_question_inside_once_keeps_later_answers_in_place(backend):
    run = backend.submit(skipping, "x")
    paused(run)
    assert answered(run.resume("1"), "2") == "12"


def fails_once(text: str) -> str:
    probe.wait("go")
    if probe.record("fails_once") == 1:
        raise TimeoutError("the model went silent")
    return text


approved = sketch("S>tool>model>E", tool=asks("tool"), model=fails_once).compile("asks.approved")
doomed = sketch("S>a*>E S>b*>E", a=asks("a"), b=fails_once).compile("asks.doomed")


def test_a_failure_after_an_approval_does_not_bring_the_question_back(backend):
    probe.open_gate("go")
    run = backend.submit(approved, "x")
    with pytest.raises(NodeFailed):
        answered(run, "Y")
    assert backend.client.run(run.id).retry().result(timeout=30) == "xY"
    assert len(probe.values("tool")) == 2


def inbox(backend, run):
    return [question for question in backend.client.interrupts() if question.run_id == run.id]


def test_an_error_beats_a_question_which_returns_with_a_retry(backend):
    run = backend.submit(doomed, "x")
    questions = wait_until(run.interrupts)
    probe.open_gate("go")
    with pytest.raises(NodeFailed):
        run.result(timeout=30)
    assert run.interrupts() == inbox(backend, run) == []
    assert paused(run.retry()) == inbox(backend, run) == questions
    assert answered(run, "Y") == {"a": "xY", "b": "x"}


outrun = sketch("S>a S>b>E", a=asks("a"), b=held("b", "go")).compile("asks.outrun", trigger="all")


def test_a_question_that_end_does_not_need_is_withdrawn(backend):
    run = backend.submit(outrun, "x")
    wait_until(run.interrupts)
    probe.open_gate("go")
    assert run.result(timeout=30) == "xb" and inbox(backend, run) == []


wanted = sketch("S>a*>E S>b*>E", a=asks("a"), b=asks("b")).compile("asks.wanted")


def test_the_inbox_lists_the_open_questions_of_all_runs(backend):
    client = backend.client
    first, second, other = [backend.submit(graph, "x") for graph in (wanted, wanted, deep)]
    questions = [*paused(first), *paused(second)]
    assert set(client.interrupts(graph=wanted)) == set(questions)
    assert {*questions, *paused(other)} <= set(client.interrupts())
    assert len(client.interrupts(graph="asks.wanted", limit=3)) == 3
    first.resume(answers={questions[0].id: "1"}).cancel()
    assert client.interrupts(graph=wanted) == questions[2:]
    second.cancel()


def hesitant(text: str, ctx: Context) -> Iterator[str]:
    yield "draft "
    probe.wait("read")
    yield ctx.interrupt("go on?")


def censor(chunks: Iterator[str], ctx: Context) -> Iterator[str]:
    for chunk in chunks:
        yield ctx.interrupt(chunk) if chunk == "darn" else chunk


hesitating = sketch("S>a>b>E", a=hesitant, b=upper).compile("asks.hesitating")
censored = sketch("S>a>b>c>E", a=gives("oh ", "darn", "!"), b=censor, c=upper).compile("asks.censored")


def test_the_chunks_of_an_attempt_that_asked_are_void(backend):
    run = backend.submit(hesitating, "x", stream=True)
    with pytest.raises(StreamRetracted):
        for _ in run.stream():
            probe.record("read")
    with pytest.raises(Interrupted):
        next(run.stream())
    assert list(run.resume("yes").stream()) == ["DRAFT ", "YES"]


def test_a_consumer_may_ask_about_a_stream(backend):
    run = backend.submit(censored, "x", stream=True)
    assert [question.info for question in paused(run)] == ["darn"]
    assert list(run.resume("dear").stream()) == ["OH ", "DEAR", "!"]
    assert len(list(run.events(nodes="a", kinds="node_started"))) == 1
