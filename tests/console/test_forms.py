"""A form sends the value that it shows."""

import pytest
from playwright.sync_api import expect
from support.probe import PATIENCE


def result_of_started(tab, client):
    tab.button("Start run").click()
    tab.page.wait_for_url(lambda url: "/runs/" in url and "/runs/first" not in url)
    return client.run(tab.page.url.rpartition("/")[2]).result(PATIENCE)


@pytest.mark.parametrize(
    "given",
    [
        {"pet": {"kind": "dog", "name": "Rex"}},
        {"note": "", "maybe": ""},
        {"anything": [1.0, 1e16, -0.0, 2**70], "count": 2**70 + 1},
    ],
)
def test_a_run_is_run_again_with_the_same_input(visit, client, rest, given):
    first = rest("oddities", given, run_id="first")
    tab = visit("runs/first")
    tab.button("Run again").click()
    assert result_of_started(tab, client) == first.result()


def test_an_emptied_field_is_sent_empty_or_shows_its_default(visit, client):
    tab = visit("graphs/oddities")
    tab.field("Count").clear()
    expect(tab.field("Count")).to_have_attribute("placeholder", "5 by default")
    tab.button("Add an item").click()
    tab.button("Remove item 1").click()
    result = result_of_started(tab, client)
    assert "count=5" in result and "tags=[]" in result


def test_a_default_with_a_secret_is_not_sent_as_its_mask(visit, client):
    assert result_of_started(visit("graphs/oddities"), client).endswith(" real")


def test_a_choice_can_be_taken_back_and_a_unions_members_are_named(visit, client):
    tab = visit("graphs/oddities")
    for name in ("Yes", "Nothing"):
        tab.page.get_by_role("group", name="Flag").get_by_label(name).check()
    tab.button("Number").click()
    tab.page.get_by_role("spinbutton", name="Mode").fill("007")
    tab.button("auto").click()
    tab.button("Number").click()
    assert "flag=None, mode=7" in result_of_started(tab, client)
