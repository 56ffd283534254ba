"""A call that was put to a person follows the answer, whatever has changed by the time that it comes."""

import itertools
import json

import pytest

from orchestrator import MemoryStore, Status
from orchestrator.ai import Agent, Approval, Runner, ToolApproval, tool
from orchestrator.ai.testing import ScriptedModel, tool_call


class Shop:
    """Its runs outlast its agents."""

    def __init__(self, form="sync"):
        self.paid, self.asked, self._store = [], [], MemoryStore()

        def refund(amount: int, note: str = "") -> str:
            """Refund an order."""
            self.paid.append(amount)
            return f"Refunded {amount}."

        async def arefund(amount: int, note: str = "") -> str:
            """Refund an order."""
            return refund(amount)

        self._tool = {
            "sync": refund,
            "async": tool(arefund, name="refund"),
            "then": tool(refund, then=lambda text: text),
        }[form]

    def runner(self, middleware):
        model = ScriptedModel([tool_call("refund", amount=900), lambda seen, _: seen[-1].text], by="turn")
        return Runner(Agent("support", model, [self._tool], middleware=middleware), store=self._store)

    def talk(self, before, after, *answers):
        """Start under one list of middleware, and answer under another. Gives what the model was told."""
        with self.runner(before) as runner:
            self._note(run := runner.run("Refund me."))
        with self.runner(after) as runner:
            for answer in answers:
                self._note(run := runner.resume(run.id, answer))
            assert run.status() is Status.SUCCEEDED, self.asked
            return run.result().text

    def _note(self, run):
        self.asked += [event.data.info["arguments"]["amount"] for event in run if event.kind == "interrupt"]


class Rewrite:
    def __init__(self, change):
        self._change = change

    def before_tool(self, call, ctx):
        return call.model_copy(update={"arguments": json.dumps(self._change(call.parse_arguments()))})


def above(threshold):
    return ToolApproval(["refund"], when=lambda call: call.parse_arguments()["amount"] > threshold)


DOUBLE = Rewrite(lambda arguments: {"amount": 2 * arguments["amount"]})
DEPLOYS = {
    "the same": [above(100)],
    "a higher threshold": [above(1000)],
    "other tools": [ToolApproval([])],
    "no middleware": [],
    "other middleware": [Rewrite(dict)],
}
ANSWERS = {
    "reject": (Approval.reject("Fraud."), [], "rejected this call, and it did not run. Fraud."),
    "edit": (Approval.edit({"amount": 90}), [90], 'changed the arguments to {"amount": 90}'),
    "approve": (True, [900], "Refunded 900."),
}


@pytest.mark.parametrize("form", ["sync", "async", "then"])
@pytest.mark.parametrize("deploy", DEPLOYS)
@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_holds_after_a_deploy(form, deploy, name):
    shop, (answer, paid, told) = Shop(form), ANSWERS[name]
    text = shop.talk([above(100)], DEPLOYS[deploy], answer)
    assert shop.paid == paid and shop.asked == [900]
    assert told in text


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_holds_when_live_data_no_longer_calls_for_it(name):
    shop, (answer, paid, _), risky = Shop(), ANSWERS[name], iter([True])
    middleware = [ToolApproval(when=lambda call: next(risky, False))]
    shop.talk(middleware, middleware, answer)
    assert shop.paid == paid


@pytest.mark.parametrize("after", [[ToolApproval(), ToolApproval()], [ToolApproval()], []])
def test_a_second_person_s_rejection_holds_however_many_approvals_are_left(after):
    shop, both = Shop(), [ToolApproval(), ToolApproval()]
    with shop.runner(both) as runner:
        list(run := runner.run("Refund me."))
        list(runner.resume(run.id, True))
    with shop.runner(after) as runner:
        assert "rejected" in runner.resume(run.id, False).result().text
    assert shop.paid == []


def test_an_approval_is_for_the_arguments_that_the_person_saw():
    shop, amounts = Shop(), itertools.count(1)
    middleware = [Rewrite(lambda _: {"amount": next(amounts)}), ToolApproval()]
    shop.talk(middleware, middleware, True)
    assert shop.asked == shop.paid == [1]


@pytest.mark.parametrize(
    ("before", "after", "asked", "paid"),
    [
        ([DOUBLE, ToolApproval()], [DOUBLE], [1800], [1800]),
        ([ToolApproval(), DOUBLE], [DOUBLE], [900, 1800], [1800]),
        ([ToolApproval()], [DOUBLE], [900, 1800], [1800]),
        ([DOUBLE, ToolApproval()], [], [1800], [1800]),
        ([DOUBLE, ToolApproval()], [ToolApproval(), DOUBLE], [1800, 3600], [3600]),
    ],
    ids=["gone from behind", "gone from before", "replaced", "both gone", "changed places"],
)
def test_middleware_that_rewrites_a_call_does_not_do_so_twice_unseen(before, after, asked, paid):
    shop = Shop()
    shop.talk(before, after, *[True] * len(asked))
    assert (shop.asked, shop.paid) == (asked, paid)


def test_the_log_says_who_answered():
    with Shop().runner([ToolApproval()]) as runner:
        list(run := runner.run("Refund me."))
        runner.resume(run.id, Approval.reject("Fraud."), by="dana").result()
        (event,) = runner.client.run(run.id).events(kinds="interrupt_answered")
    assert (event.data["answer"]["reason"], event.data["by"]) == ("Fraud.", "dana")
