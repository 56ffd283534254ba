"""A live page leaves the keyboard's focus where it was, and never puts another action under it."""

from playwright.sync_api import expect


def test_a_focused_button_does_not_turn_into_another_when_the_run_ends(visit, client):
    run = client.submit("listening", None)
    tab = visit(f"runs/{run.id}")
    tab.button("Send signal").focus()
    run.cancel()
    expect(tab.button("Retry")).to_be_visible()
    expect(tab("button:focus")).to_have_count(0)


def test_the_way_back_from_rejecting_a_tool_call_does_not_lead_to_approve(visit, rest):
    rest("support", "A voucher, please")
    tab = visit("inbox")
    tab.button("Reject").press("Enter")
    expect(tab.field("Reason")).to_be_focused()
    tab.button("Go back").press("Enter")
    expect(tab.button("Reject")).to_be_focused()


def test_a_row_keeps_the_focus_when_it_moves_up(visit, rest):
    for thread in ("one", "two"):
        rest("chained", {}, thread=thread)
    tab = visit("threads")
    tab.link("one").focus()
    rest("chained", {}, thread="one")
    expect(tab(".row-link")).to_have_text(["one", "two"])
    expect(tab.link("one")).to_be_focused()
