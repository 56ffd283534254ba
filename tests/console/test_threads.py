"""Agents and threads as conversations."""

import re

from playwright.sync_api import expect
from support import probe

REPLIES = ".message[data-role=assistant] > .said"


def say(tab, text):
    tab.field("Next message").fill(text)
    tab.field("Next message").press("Enter")
    expect(tab.field("Next message")).to_have_value("")


def test_tokens_arrive_retracted_text_disappears_and_the_thread_goes_on(visit, client):
    tab = visit("graphs/parrot", "user")
    tab.button("New conversation").click()
    say(tab, "stumble")
    expect(tab(REPLIES)).to_have_text(["Wrong"])
    say(tab, "again")
    expect(tab(".turn-foot .badge")).to_have_text(["Running", "Pending"])
    probe.open_gate("speak")
    expect(tab(REPLIES)).to_have_text(["You said stumble", "You said again"])
    tab.shows("The model was asked again")
    expect(tab(".turn-foot .badge")).to_have_count(0)
    tab.link("State").click()
    expect(tab(".said")).to_have_text(["stumble", "You said stumble", "again", "You said again"])

    [thread] = {run.thread for run in client.runs()}
    tab.go("threads").link(thread).click()
    expect(tab(REPLIES)).to_have_text(["You said stumble", "You said again"])
    tab.go("threads?graph=parrot").shows(thread)


def test_a_turn_is_stopped_and_its_reply_is_marked_as_cut_off(visit):
    tab = visit("threads/parrot/a%2Fb%20c?tenant=acme")
    say(tab, "hello")
    expect(tab(REPLIES)).to_have_text(["You said"])
    tab.button("Stop").click()
    tab.confirm("Stop turn")
    tab.shows("Cut off")
    tab.link("Open the run").click()
    expect(tab("h1")).to_contain_text("acme~")
    tab.shows("a/b c", ".facts")


def test_reasoning_tools_sub_agents_cost_and_an_approval(visit, rest):
    run = rest("support", "My kettle leaks", thread="kettle", stream=True)
    tab = visit("threads/support/kettle")
    tab.button("Reasoning").click()
    tab.shows("what the warranty says", ".thought")
    tab(".tool button", "find_order").click()
    expect(tab(".tool", "find_order")).to_contain_text(re.compile("Finished.*Result.*statusdelivered"))
    expect(tab(".agent")).to_contain_text(re.compile("policy.*covered for two years"))
    used = run.usage()
    tab.shows(f"3 model calls · {used.input_tokens} tokens in, {used.output_tokens} out · ${used.cost:.2g}")
    say(tab, "And a voucher?")
    expect(tab.button("Approve")).to_be_visible()
    tab.link("State").click()
    expect(tab(".tool", "send_voucher")).to_contain_text("No result")
    tab.link("Conversation").click()
    tab.button("Approve").click()
    expect(tab(REPLIES).last).to_have_text("Done. Sent A-1041 a voucher for 20 dollars.")
    tab.go(f"runs/{run.id}").link("Conversation").click()
    expect(tab(REPLIES).last).to_contain_text("We will replace it.")


def test_langchains_messages_are_a_conversation_too(visit, rest):
    rest("chained", {"messages": [{"type": "human", "content": "Add", "id": "0"}]}, thread="sums")
    tab = visit("threads/chained/sums")
    say(tab, "More")
    expect(tab(".said")).to_have_text(["Add", "Reply 1", "More", "Reply 5"])
    tab(".tool button").first.click()
    expect(tab(".tool").first).to_contain_text(re.compile("add.*Finished.*a20.*Result42"))


def test_a_message_that_is_not_sent_yet_stays_with_its_thread(visit):
    tab = visit("threads/parrot/one")
    tab.field("Next message").fill("Half written")
    tab.go("threads/parrot/other").shows("other", "h1")
    expect(tab.field("Next message")).to_be_empty()
    expect(tab.go("threads/parrot/one").field("Next message")).to_have_value("Half written")


def test_an_operator_sees_in_which_tenant_a_message_or_a_run_will_go(visit, rest):
    visit("threads/parrot/one?tenant=acme").shows("A thread of the tenant acme")
    tab = visit(f"runs/{rest('echo', 1, tenant='acme').id}")
    tab.button("Run again").click()
    expect(tab.field("Tenant")).to_have_value("acme")
