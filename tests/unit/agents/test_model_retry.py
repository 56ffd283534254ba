import threading

import pytest

from orchestrator import GraphError, NodeFailed
from orchestrator.ai import (
    Agent,
    Failover,
    Message,
    ModelError,
    ModelRetry,
    ModelUnavailable,
    RateLimited,
    Summarization,
    TryAgain,
    Usage,
)
from orchestrator.ai.testing import ScriptedModel, tool_call


def ping():
    return "pong"


def cut(*parts):
    usage = Usage(total_tokens=100)
    return Message.assistant(*parts).model_copy(update={"finish_reason": "length", "usage": usage})


def texts(messages):
    return [message.text for message in messages]


def shown(run):
    """What a reader has on the screen who drops the chunks that were retracted."""
    streams = {}
    for event in run:
        if event.kind == "chunk":
            streams[event.stream] = streams.get(event.stream, "") + event.text
        elif event.kind == "retracted":
            del streams[event.stream]
    return list(streams.values())


def test_a_truncated_reply_is_retracted_and_tried_with_more_tokens(runner, streams):
    model = ScriptedModel([cut("One"), cut("One two", tool_call("ping")), tool_call("ping"), "Whole."])
    agent = Agent("a", model.bind(max_tokens=99), [ping], retry=ModelRetry.on_truncation(), max_iterations=2)
    run = runner(agent).run("Go", stream=streams)
    assert shown(run) == ["", "Whole."] * streams
    assert [call.options["max_tokens"] for call in model.calls] == [99, 4096, 8192, 99]
    assert texts(run.state().messages) == ["Go", "", "pong", "Whole."]
    kinds = [event.kind for event in run if event.kind in ("retracted", "retry", "tool_result")]
    assert kinds == [*["retracted"] * streams, "retry"] * 2 + ["tool_result"]
    assert 200 < run.usage().total_tokens < 300


def test_a_reply_that_stays_truncated_fails_clearly(runner):
    model = ScriptedModel(lambda *_: cut("And so"))
    run = runner(Agent("a", model, retry=ModelRetry.on_truncation())).stream("Go")
    with pytest.raises(NodeFailed, match="still cut off with max_tokens=16384, at attempt 4") as caught:
        run.result()
    assert caught.value.type.endswith("OutputTruncated")
    assert [call.options.get("max_tokens") for call in model.calls] == [None, 4096, 8192, 16384]
    assert shown(run) == run.partial() == [] and texts(run.state().messages) == ["Go"]


def test_truncation_goes_on_from_the_runs_own_limit_and_covers_typed_output():
    model = ScriptedModel([cut("[1, "), "[1, 2]"])
    agent = Agent("a", model, output=list[int], retry=ModelRetry.on_truncation())
    assert agent.invoke("Go", options={"max_tokens": 5000}) == [1, 2]
    assert [call.options["max_tokens"] for call in model.calls] == [5000, 8192]


def test_by_default_any_error_is_retried_until_the_retries_are_spent(runner):
    model = ScriptedModel([["Half", ModelError("Lost.")], "Whole.", *[ModelError("Down.")] * 3])
    agents = runner(Agent("a", model, retry=ModelRetry(2, delay=0)))
    assert shown(agents.stream("Go")) == ["Whole."]
    with pytest.raises(NodeFailed, match=r"no usable reply in 3 attempts\. ModelError: Down"):
        agents.run("Go").result()
    assert len(model.calls) == 5


@pytest.mark.parametrize("persist", [False, True])
def test_the_callback_sees_each_attempt_and_changes_the_next(persist, runner, streams):
    seen = []

    async def decide(attempt):
        seen.append(
            (
                attempt.number,
                attempt.output and attempt.output.text,
                type(attempt.error),
                texts(attempt.messages),
            )
        )
        if attempt.number == 1:
            attempt.messages[0].blocks[0].text = "Go on"
            return TryAgain(options={"top_p": 0.5}, messages=attempt.messages, persist=persist, delay=0)
        return TryAgain(options={"temperature": 1}, delay=0) if attempt.output.text == "No." else None

    model = ScriptedModel([["Ha", ModelError("Lost.")], "No.", "Yes."])
    run = runner(Agent("a", model, retry=ModelRetry(2, decide))).run("Go", stream=streams)
    assert run.result().text == "Yes."
    assert seen[1:] == [(2, "No.", type(None), ["Go on"]), (3, "Yes.", type(None), ["Go on"])]
    assert seen[0] == (1, "Ha" if streams else None, ModelError, ["Go"])
    assert model.calls[2].options == {"top_p": 0.5, "temperature": 1}
    assert texts(run.state().messages) == ["Go on" if persist else "Go", "Yes."]


def test_a_backoff_holds_no_slot(runner):
    waiting = threading.Event()

    def decide(attempt):
        if attempt.messages[0].text == "Wait":
            waiting.set()
            return TryAgain(delay=3600)

    agents = runner(Agent("a", ScriptedModel(lambda *_: "Hi."), retry=ModelRetry(1, decide)), slots=1)
    slow = agents.run("Wait")
    assert waiting.wait(20)
    assert agents.run("Go").result(20).text == "Hi." and slow.status() == "running"


def test_the_backoff_doubles_up_to_its_cap_and_heeds_the_provider():
    policy, busy = ModelRetry(), ModelUnavailable("Busy.")
    for retries, least in [(0, 0.1), (3, 0.8), (5000, 10)]:
        assert least <= policy.backoff(retries, busy) <= least * 1.5
    busy.retry_after = 30
    assert policy.backoff(0, busy) == 30


def test_policies_count_apart_and_a_rate_limit_spends_none():
    limited = RateLimited("Slow down.")
    limited.retry_after = 0
    model = ScriptedModel([cut("a"), limited, ModelError("Lost."), cut("b"), "Whole."])
    agent = Agent("a", model, retry=[ModelRetry.on_truncation(), ModelRetry(1, delay=0)])
    assert agent.invoke("Go").text == "Whole."
    assert [call.options.get("max_tokens") for call in model.calls] == [None, 4096, 4096, 4096, 8192]


def test_failover_gives_each_model_all_retries_and_keeps_the_one_that_answered(runner):
    first = ScriptedModel(lambda *_: ["Half", ModelError("Down.")])
    second = ScriptedModel([ModelError("Down too."), tool_call("ping"), "Whole.", "Again."])
    failover = Failover([second], rewrite=lambda attempt: [*attempt.messages, Message.user("You try.")])
    agents = runner(Agent("a", first, [ping], retry=ModelRetry(1, delay=0), failover=failover))
    assert shown(agents.stream("Go", thread="t")) == ["", "Whole."]
    assert len(first.calls) == 2
    assert [texts(call.messages) for call in second.calls] == [["Go", "You try."]] * 2 + [["Go", "", "pong"]]
    assert agents.run("More", thread="t").result().text == "Again." and len(first.calls) == 4


def test_failover_can_decline_and_ends_with_the_last_error():
    spare = ScriptedModel([ModelError("No spare.")])
    failover = Failover([spare], when=lambda attempt: isinstance(attempt.error, ModelUnavailable))
    agent = Agent("a", ScriptedModel([ModelError("Bad key."), ModelUnavailable("Down.")]), failover=failover)
    for complaint in ("Bad key", "No spare"):
        with pytest.raises(NodeFailed, match=complaint):
            agent.invoke("Go")


def test_mistakes_are_named():
    with pytest.raises(GraphError, match="nothing negative"):
        ModelRetry(-1)
    with pytest.raises(GraphError, match="a function for decide"):
        ModelRetry(3, ModelUnavailable)
    with pytest.raises(GraphError, match="list of chat models"):
        Failover(ScriptedModel([]))
    with pytest.raises(NodeFailed, match="decide returned a str"):
        Agent("a", ScriptedModel(["Hi."]), retry=ModelRetry(1, lambda _: "again")).invoke("Go")


@pytest.mark.parametrize(
    ("error", "options", "requests", "raised"),
    [
        (ModelUnavailable("503"), {}, 4, "ModelUnavailable"),
        (ModelError("400", status=400), {}, 1, "ModelError"),
        (RateLimited("429", retry_after=0), {}, 6, "RateLimited"),
        (ModelUnavailable("503"), {"retry": []}, 1, "ModelUnavailable"),
        (ModelUnavailable("503"), {"retry": ModelRetry.on_truncation()}, 1, "ModelUnavailable"),
        (ModelUnavailable("503"), {"failover": Failover([])}, 1, "ModelUnavailable"),
        (ModelError("400", status=400), {"retry": ModelRetry(3)}, 4, "RetriesExhausted"),
        (ModelError("401", status=401), {"retry": ModelRetry(3)}, 1, "ModelError"),
        (OSError("401 Client Error: Unauthorized"), {"retry": ModelRetry(3)}, 1, "OSError"),
        (ModelError("Spent.", denied=True), {"retry": ModelRetry(3)}, 1, "ModelError"),
        (ModelError("401", status=401), {"retry": ModelRetry(3, lambda _: True)}, 4, "RetriesExhausted"),
    ],
)
def test_how_often_each_error_is_tried(monkeypatch, error, options, requests, raised):
    monkeypatch.setattr(ModelRetry, "backoff", lambda *_: 0)
    model = ScriptedModel(lambda *_: error)
    with pytest.raises(NodeFailed) as caught:
        Agent("a", model, **options).invoke("Go")
    assert (len(model.calls), caught.value.type.rpartition(".")[2]) == (requests, raised)


def test_by_default_a_summary_outlasts_an_outage_and_keeps_its_own_settings():
    summarizer = ScriptedModel([ModelUnavailable("Down."), "Summary."], extra_body={"own": 1})
    agent = Agent("a", ScriptedModel(["Hi."]), middleware=[Summarization(summarizer, max_tokens=1)])
    agent.invoke([Message.user("Long ago."), Message.user("Now.")], options={"extra_body": {"run": 1}})
    assert [call.options for call in summarizer.calls] == [{"extra_body": {"own": 1}}] * 2


def test_a_failover_model_has_its_own_settings():
    first = ScriptedModel([ModelUnavailable("Down.")])
    spare = ScriptedModel([tool_call("ping"), "Hi."], model="spare", max_tokens=9, extra_body={"own": 1})
    given = {"model": "big", "max_tokens": 5000, "temperature": 0, "reasoning_effort": "low"}
    options = {**given, "extra_body": {"run": 1}, "allowed_tools": []}
    Agent("a", first, [ping], failover=Failover([spare])).invoke("Go", options=options)
    assert first.calls[0].options.items() >= given.items()
    own = {"model": "spare", "max_tokens": 9, "extra_body": {"own": 1}, "temperature": 0, "tools": []}
    assert [call.options for call in spare.calls] == [own] * 2
