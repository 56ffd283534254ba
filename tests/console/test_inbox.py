"""Answering questions."""

import re

from playwright.sync_api import expect
from support.probe import PATIENCE

PARCEL = {"name": "Ada", "count": 3, "fragile": False, "size": "xl", "due": "2030-01-31", "tags": ["a", "b"]}


def test_a_manager_lands_on_the_inbox_and_approves_a_refund_on_a_phone(visit, rest):
    later = rest("refund", {"order": "B", "amount": 900})
    run = rest("refund", {"order": "A", "amount": 38.5, "reason": "Too small."})
    tab = visit("", "user", phone=True)
    expect(tab(".question h2")).to_have_text(["Refund $38.50 for order A?", "Refund $900.00 for order B?"])
    card, below = tab(".question").all()
    expect(card).to_contain_text(re.compile(r"Due in (4 h|3 h 5\d min).*Too small\."))
    card.get_by_label("store credit").check()
    card.get_by_label("Note").fill("Sorry!")
    card.get_by_label("store credit").press("Enter")
    place = below.evaluate("(card) => card.offsetTop")
    assert run.interrupts()
    card.get_by_role("button", name="Approve").tap()
    expect(card).to_contain_text("Your answer is in.")
    assert below.evaluate("(card) => card.offsetTop") == place and not tab.overflows()
    [answered] = run.events(kinds=["interrupt_answered"], follow=False)
    assert answered.data["answer"] == {"approved": True, "pay_as": "store credit", "note": "Sorry!"}
    assert answered.data["by"] == "user" and later.interrupts()
    expect(tab(".menu .count")).to_have_text("1 open")


def test_a_tool_call_is_approved_edited_or_rejected(visit, rest):
    runs = [rest("support", "A voucher, please") for _ in range(3)]
    tab = visit("inbox")
    approved, edited, rejected = (tab(".question", run.id) for run in runs)
    expect(approved).to_contain_text("Run the tool send_voucher?")
    approved.get_by_role("button", name="Approve").click()
    edited.get_by_role("button", name="Edit").click()
    edited.get_by_label("Arguments").fill('{"customer": "Bo", "dollars": 5}')
    edited.get_by_role("button", name="Run with these arguments").click()
    rejected.get_by_role("button", name="Reject").click()
    rejected.get_by_label("Reason").fill("Too dear.")
    rejected.get_by_role("button", name="Reject the call").click()
    tab.shows("Nothing is waiting for an answer")
    texts = [run.result(PATIENCE)["blocks"][0]["text"] for run in runs]
    assert "for 20 dollars" in texts[0] and "Bo a voucher for 5" in texts[1] and "Too dear." in texts[2]


def test_the_form_comes_from_the_answers_type_and_a_refusal_is_shown(visit, rest):
    run = rest("asking", {"info": "Which parcel?", "type": "parcel"})
    tab = visit("inbox")

    def fill(name):
        for label, text in {"Name": name, "Count": "3", "Due": "2030-01-31", "City": "Oslo"}.items():
            tab.field(label).fill(text)
        tab.page.get_by_role("radio", name="No").check()
        tab.field("Size").select_option(label="xl")
        if tab.page.get_by_role("textbox", name="Item").count() == 1:
            tab.button("Add an item").click()
        for box, text in zip(tab.page.get_by_role("textbox", name="Item").all(), "ab", strict=True):
            box.fill(text)
        tab.button("Send answer").click()

    tab.button("Send answer").click()
    assert run.interrupts()
    fill("nobody")
    tab.shows(re.compile("The last answer was refused.*somebody must be named", re.S))
    expect(tab(".question")).to_have_count(1)
    fill("Ada")
    tab.shows("Your answer is in.")
    assert run.result(PATIENCE) == PARCEL | {
        "to": {"city": "Oslo", "floor": None},
        "extras": {},
        "note": "none",
    }


def test_a_yes_or_no_an_untyped_answer_and_a_breakpoint(visit, rest):
    flag = rest("asking", {"info": {"title": "Go?", "risk_level": 3}, "type": "bool"})
    free, held = rest("asking", {"info": [1], "type": "any"}), rest("stepped", "x")
    tab = visit("inbox")
    expect(tab(".question", "Go?")).to_contain_text("Risk level3")
    tab(".question", "Go?").get_by_role("button", name="No").click()
    tab.button("Number").click()
    tab.page.get_by_role("spinbutton").fill("2.5")
    tab.button("Send answer").click()
    tab(".question", "Breakpoint before b").get_by_role("button", name="Continue").click()
    tab.shows("Nothing is waiting for an answer")
    assert [run.result(PATIENCE) for run in (flag, free, held)] == [False, 2.5, "x"]


def test_it_says_who_answered_first(visit, rest):
    runs = [
        rest("asking", {"info": name, "type": "bool"}) for name in ("Other?", "Same?", "Unseen?", "Ended?")
    ]
    tab = visit("inbox", "user")
    tab.tolerate(409)
    expect(tab(".question")).to_have_count(4)

    def lose_the_race(route):
        [run] = [run for run in runs if run.id in route.request.url]
        run.resume(True, by="dana")
        route.continue_()

    tab.page.route("**/resume", lose_the_race)
    tab(".question", "Other?").get_by_role("button", name="No").click()
    expect(tab(".question", "Other?")).to_contain_text("dana answered first. Your answer was not used.Yes")
    tab(".question", "Same?").get_by_role("button", name="Yes").click()
    expect(tab(".question", "Same?")).to_contain_text("dana answered first.Yes")
    runs[2].resume(False, by="eli")
    runs[3].cancel()
    expect(tab(".question", "Unseen?")).to_contain_text("eli answered.No")
    expect(tab(".question", "Ended?")).to_contain_text("it has been cancelled")


def test_it_says_when_the_deadline_has_answered(visit, rest):
    tab = visit("inbox")
    tab.shows("Nothing is waiting")
    rest("asking", {"info": "Quick?", "type": "bool", "timeout": 6})
    tab.shows("Nobody answered in time, so the default applied.")


def test_a_typed_answer_outlasts_a_look_at_the_run(visit, rest):
    run = rest("refund", {"order": "A", "amount": 1})
    tab = visit("inbox", "user")
    tab.field("store credit").check()
    tab.field("Note").fill("Half written")
    tab.link(run.id).click()
    tab.link("Events").click()
    tab.link("Show the question").click()
    expect(tab.field("Note")).to_have_value("Half written")
    tab.button("Approve").click()
    tab.shows(re.compile("Your answer is in.*store credit.*Half written"))


def test_a_tool_call_shows_an_argument_that_is_empty(visit, rest):
    rest("renaming", "Go")
    visit("inbox").shows("new_nameAn empty text", ".question")


def test_a_count_of_questions_says_when_there_are_more_than_were_read(visit, rest):
    run = rest("surveying", [{"info": "Well?", "type": "bool"}] * 101)
    visit(f"runs/{run.id}").shows("Show more of over 80 other questions")
