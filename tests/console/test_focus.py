"""A live page leaves the keyboard's focus where it was, and never puts another action under it."""

import pytest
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


@pytest.mark.parametrize("place", ["runs/wanted", "graphs/chained", "threads/chained/one"])
def test_the_heading_keeps_the_focus_when_its_screen_has_loaded(visit, rest, place):
    rest("chained", {}, run_id="wanted", thread="one")
    tab, held = visit("schedules"), []
    tab.shows("Schedules", "h1")
    tab.page.route("**/v1/**", lambda route: held.append(route))
    tab.page.evaluate("(place) => { location.hash = `/${place}`; }", place)
    expect(tab("h1", place.rpartition("/")[2])).to_be_focused()
    tab.page.unroute("**/v1/**")  # That lets the held requests go on.
    expect(tab(".node-main, .tool").first).to_be_visible()
    expect(tab("h1")).to_be_focused()
