"""An answer reaches its own question and no other, although the node's code or data change while it waits."""

import asyncio
import importlib
import itertools
import os
import sys
from textwrap import dedent

import pytest
from support.asking import paused

from orchestrator import Chain, Client, Context, Interrupted, MemoryStore, testing

STAMPS = itertools.count(1000)


def stamp():
    return f"at {next(STAMPS)}"


def release(source, **names):
    """A graph whose one node is `node`, which the source defines as a module of the app would."""
    module = {"__name__": "shop", "stamp": stamp, "asyncio": asyncio, **names}
    exec(dedent(source), module)
    return Chain(str, object).append(module["node"], key="ask").compile(name="shop")


def converse(*releases):
    """Answer each question with its own text, under each release in turn and then under the last.

    Gives the questions without their stamps, the result, and the run's events.
    """
    store, asked = MemoryStore(), []
    with Client.local(releases[0], store=store) as client:
        (question,) = paused(client.submit("shop", "x", run_id="r"))
    for graph in [*releases[1:], *[releases[-1]] * 6]:
        with Client.local(graph, store=store) as client:
            asked.append(str(question.info).partition(" at ")[0])
            run = client.run("r").resume(answers={question.id: asked[-1]})
            try:
                return asked, run.result(timeout=30), list(run.events())
            except Interrupted as pause:
                (question,) = pause.interrupts
    pytest.fail(f"The node keeps asking: {asked}")


def body(*lines, above=""):
    return f"{above}\ndef node(text, ctx):\n" + "".join(f"    {line}\n" for line in lines)


COUPON, STAMPED = "ctx.interrupt('Coupon?')", "ctx.interrupt(f'Coupon? {stamp()}')"
KEYED = "ctx.interrupt(f'Coupon? {stamp()}', key='coupon')"
CLOSE = "ctx.interrupt('Close?')"


@pytest.mark.parametrize(
    ("before", "after"),
    [(COUPON, COUPON), (KEYED, KEYED), (COUPON, "ctx.interrupt('Coupon?', key='coupon')")],
    ids=["equal info", "key", "key added"],
)
def test_a_new_earlier_question_is_asked_and_the_old_answer_waits_for_the_old_one(before, after):
    asked, result, events = converse(
        release(body(f"return {before}")), release(body(f"return [{CLOSE}, {after}]"))
    )
    assert asked == ["Coupon?", "Close?"] and result == ["Close?", "Coupon?"]
    first = next(event.data["id"] for event in events if event.kind == "interrupt_opened")
    unread = [event for event in events if event.kind == "answer_unread"]
    assert [(event.data, event.node, event.attempt) for event in unread] == [({"id": first}, "ask", 2)]


def test_a_changed_question_in_changed_code_is_asked_again():
    asked, result, _ = converse(
        release(body(f"return {STAMPED}")), release(body(f"return [{CLOSE}, {STAMPED}]"))
    )
    assert asked == ["Coupon?", "Close?", "Coupon?"] and result == ["Close?", "Coupon?"]


def test_questions_that_change_places_keep_their_answers():
    old, new = release(body(f"return [{COUPON}, {CLOSE}]")), release(body(f"return [{CLOSE}, {COUPON}]"))
    assert converse(old, old, new)[:2] == (["Coupon?", "Close?"], ["Close?", "Coupon?"])


def test_the_answer_to_a_question_that_is_gone_is_reported():
    _, result, events = converse(release(body(f"return {COUPON}")), release(body("return 'done'")))
    assert result == "done"
    assert [event.kind for event in events[-3:]] == ["answer_unread", "node_finished", "run_succeeded"]


def test_a_key_takes_no_answer_of_another_key():
    old, new = (release(body(f"return ctx.interrupt('Sure?', key={key!r})")) for key in ("coupon", "close"))
    assert converse(old, new)[0] == ["Sure?", "Sure?"]


WORDINGS = {
    "a literal": body("return ctx.interrupt(f'WORD? {stamp()}')"),
    "a constant": body("return ctx.interrupt(f'{TEXT} {stamp()}')", above="TEXT = 'WORD?'"),
    "a template": body("return ctx.interrupt(TEXT.format(stamp()))", above="TEXT = 'WORD? {}'"),
    "a table": body("return ctx.interrupt(f'{TEXTS[0]} {stamp()}')", above="TEXTS = ['WORD?']"),
    "a table of templates": body(
        "return ctx.interrupt(TEXTS[0].format(stamp()))", above="TEXTS = ['WORD? {}']"
    ),
    "a string.Template": body(
        "return ctx.interrupt(TEXT.substitute(s=stamp()))",
        above="import string; TEXT = string.Template('WORD? $s')",
    ),
    "an enum": body(
        "return ctx.interrupt(f'{next(iter(Ask)).value} {stamp()}')",
        above="import enum; Ask = enum.Enum('Ask', {'FIRST': 'WORD?'})",
    ),
    "a list of models": body(
        "return ctx.interrupt(f'{STEPS[0].text} {stamp()}')",
        above="import pydantic; STEPS = [pydantic.create_model('Step', text=(str, ...))(text='WORD?')]",
    ),
    "a field's default": body(
        "return ctx.interrupt(f'{Step().text} {stamp()}')",
        above="import pydantic\nclass Step(pydantic.BaseModel): text: str = 'WORD?'",
    ),
    "a helper that words it": body(
        "return ctx.interrupt(wording())", above="def wording(): return f'WORD? {stamp()}'"
    ),
    "a helper that asks": body(
        "return ask(ctx, 'WORD?')", above="def ask(ctx, text): return ctx.interrupt(f'{text} {stamp()}')"
    ),
    "a closure": """
        def make(words):
            return lambda text, ctx: ctx.interrupt(f'{words} {stamp()}')
        node = make('WORD?')
    """,
    "a partial": """
        from functools import partial
        node = partial(lambda text, ctx, words: ctx.interrupt(f'{words} {stamp()}'), words='WORD?')
    """,
    "an object": """
        class Ask:
            def __init__(self, words):
                self.words = words
            def __call__(self, text, ctx):
                return ctx.interrupt(f'{self.words} {stamp()}')
        node = Ask('WORD?')
    """,
    "an async node": "async def node(text, ctx): return ctx.interrupt(f'WORD? {stamp()}')",
    "a generator": body("yield ctx.interrupt(f'WORD? {stamp()}')"),
    "once": body("return ctx.once('ask', lambda: ctx.interrupt(f'WORD? {stamp()}'))"),
}


@pytest.mark.parametrize("where", WORDINGS)
def test_a_stamped_question_takes_its_answer_unless_a_deploy_has_changed_its_wording(where):
    def worded(word, above=""):
        return release(above + dedent(WORDINGS[where]).replace("WORD", word))

    moved = worded("Coupon", "# Another line.\ndef unrelated(): pass\n")
    assert converse(worded("Coupon"), moved)[:2] == (["Coupon?"], "Coupon?")
    assert converse(worded("Coupon"), worded("Close"))[:2] == (["Coupon?", "Close?"], "Close?")


@pytest.mark.parametrize(("old", "new"), [("10", "9000"), ("'staging-1'", "'staging-2'")])
def test_a_constant_with_digits_is_part_of_the_code(old, new):
    source = body("return ctx.interrupt(f'{WHAT}? {stamp()}')", above="WHAT = VALUE")
    asked, *_ = converse(*(release(source.replace("VALUE", each)) for each in (old, new)))
    assert asked == [f"{each.strip(chr(39))}?" for each in (old, new)]


@pytest.mark.parametrize(
    ("later", "questions"),
    [("{'refund': 10}  # A comment.", 1), ("{'refund': 10, 'other': 1}", 1), ("{'refund': 9000}", 2)],
)
def test_after_any_deploy_only_timestamps_and_ids_may_differ(later, questions, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    imports = "import datetime, time, uuid\nfrom refund_rules import LIMITS"
    stamps = "{time.time()} {uuid.uuid4()} {datetime.datetime.now()}"
    source = body(f"return ctx.interrupt(f'Refund {{LIMITS[\"refund\"]}}? at {stamps}')", above=imports)
    (tmp_path / "refund_app.py").write_text(source)

    def releases():
        for number, limits in enumerate(["{'refund': 10}", later]):
            (rules := tmp_path / "refund_rules.py").write_text(f"LIMITS = {limits}")
            os.utime(rules, (number, number))
            for name in ("refund_app", "refund_rules"):
                sys.modules.pop(name, None)
            importlib.invalidate_caches()
            yield Chain(str, object).append(importlib.import_module("refund_app").node).compile(name="shop")

    store, graphs = MemoryStore(), releases()
    with Client.local(next(graphs), store=store) as client:
        paused(client.submit("shop", "x", run_id="r"))
    with Client.local(next(graphs), store=store) as client:
        events = list(client.run("r").resume(True).events(kinds=["interrupt_opened"]))
    assert len(events) == questions


def test_what_differs_between_processes_and_attempts_is_no_change_of_code():
    source = """
        HOST, LOG, COUNT = f'worker-{stamp()[3:]}', [], 0
        def node(text, ctx):
            global COUNT, LAST
            COUNT, LAST = COUNT + 1, stamp()
            LOG.extend([HOST, f'{LAST}, try {COUNT}'])
            return ctx.interrupt(f'Coupon? {LOG[-1]}')
    """
    assert converse(release(source), release(source))[0] == ["Coupon?"]


def live(*values):
    """A function that gives each value in turn, and then the last."""
    rest = itertools.chain(values, itertools.repeat(values[-1]))
    return lambda: next(rest)


@pytest.mark.parametrize("coupon", [COUPON, STAMPED])
def test_a_question_that_live_data_brings_up_takes_no_other_s_answer(coupon):
    graph = release(body(f"return [risky() and {CLOSE}, {coupon}]"), risky=live(False, True))
    assert converse(graph)[:2] == (["Coupon?", "Close?"], ["Close?", "Coupon?"])


@pytest.mark.parametrize("key", ["each", "None"])
def test_an_item_that_joins_a_list_ends_up_with_its_own_answer(key):
    source = body(f"return [ctx.interrupt(each, key={key}) for each in orders()]")
    assert converse(release(source, orders=live(["a"], ["b", "a"])))[:2] == (["a", "b"], ["b", "a"])


@pytest.mark.parametrize("ask", [COUPON, STAMPED, KEYED])
def test_a_repeated_call_is_a_new_question_each_time(ask):
    assert converse(release(body(f"return [{ask} for _ in range(3)]")))[0] == ["Coupon?"] * 3


def test_questions_after_a_recorded_call_that_asked_keep_their_answers():
    source = body(
        "return [ctx.once('first', lambda: ask(ctx, 'Close?')), ask(ctx, 'Coupon?')]",
        above="def ask(ctx, text): return ctx.interrupt(f'{text} {stamp()}')",
    )
    asked, result, events = converse(release(source))
    assert asked == result == ["Close?", "Coupon?"]
    assert "answer_unread" not in [event.kind for event in events]


def test_coroutines_that_ask_in_another_order_keep_their_answers():
    source = """
        async def ask(ctx, words, pauses):
            for _ in range(pauses[words]):
                await asyncio.sleep(0)
            return ctx.interrupt(f'{words} {stamp()}')
        async def node(text, ctx):
            pauses = order()
            async def one(words):
                return await ask(ctx, words, pauses)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(one(words)) for words in ('Close?', 'Coupon?')]
            return [task.result() for task in tasks]
    """
    graph = release(source, order=live({"Close?": 0, "Coupon?": 9}, {"Close?": 9, "Coupon?": 0}))
    assert converse(graph)[:2] == (["Close?", "Coupon?"], ["Close?", "Coupon?"])


def test_a_node_that_saved_may_fetch_its_answer_with_an_empty_call():
    source = body(
        "if ctx.saved is None:",
        "    ctx.interrupt(f'Coupon? {stamp()}', save='draft')",
        "return [ctx.saved, ctx.interrupt()]",
    )
    assert converse(release(source))[:2] == (["Coupon?"], ["draft", "Coupon?"])


def test_a_node_can_follow_an_answer_that_it_would_no_longer_ask_for():
    source = body(
        "if risky() or ctx.unread_questions('coupon') == ['Coupon?']:",
        "    return [ctx.interrupt('Coupon?', key='coupon'), ctx.unread_questions('coupon')]",
    )
    assert converse(release(source, risky=live(True, False)))[1] == ["Coupon?", []]


def two_questions(text: str, ctx: Context) -> list:
    return [ctx.interrupt("Close?", key="close"), ctx.interrupt("Coupon?")]


def test_a_made_up_context_gives_its_answers_in_order():
    assert two_questions("x", testing.context(answers=[False, True])) == [False, True]
    with pytest.raises(TypeError, match="key must be a string"):
        testing.context().interrupt(key=1)
