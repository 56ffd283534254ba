"""One run: its picture, its attempts, and what can be done to it."""

import json
import re

from playwright.sync_api import expect
from support import probe
from support.cluster import wait_until
from support.probe import PATIENCE

ORDER = {"customer": "Ada", "items": ["mug", "pot"], "card": "flaky"}


def has_status(tab, path, status):
    expect(tab.node(path)).to_have_attribute("data-status", status)


def opened_run(tab, client, before):
    """The new run that the page has gone to."""
    expect(tab("h1")).not_to_have_text(before.id)
    return client.run(tab("h1").inner_text())


def test_the_picture_is_live_and_a_run_is_paused_and_resumed(visit, client):
    run = client.submit("slow", "gate")
    tab = visit(f"runs/{run.id}")
    has_status(tab, "held", "running")
    has_status(tab, "after", "idle")
    tab.shows("Waiting for held to finish on worker")
    tab.button("Pause").click()
    tab.shows("No more tasks will start.", "#toasts")
    probe.open_gate("gate")
    has_status(tab, "held", "finished")
    tab.button("Resume").click()
    has_status(tab, "after", "finished")
    tab.shows("Succeeded", ".heading")
    expect(tab(".card", "Result")).to_contain_text("gate")


def test_a_subgraph_opens_and_its_loop_and_attempts_are_shown(visit, rest):
    run = rest("order", ORDER)
    tab = visit(f"runs/{run.id}")
    expect(tab.node("charge")).to_contain_text("2 attempts")
    tab.button("Open ship").click()
    expect(tab.node("ship/pack")).to_contain_text("2 times")
    expect(tab('[data-edge="ship/pack ship/pack"]')).to_have_attribute("data-look", "taken")
    tab.node("ship/pack").click()
    tab.button("State change").click()
    expect(tab(".changes li")).to_have_text(["parcels.1+pot"])
    tab.button("Input", ".inspector").click()
    expect(tab(".inspector .json-toggle", "parcels")).to_contain_text("1 item")

    tab.link("Timeline").click()
    attempts = run.attempts()
    expect(tab("a.lane")).to_have_count(len(attempts))
    for worker in {each.worker for each in attempts}:
        own = [each for each in attempts if each.worker == worker]
        lanes = tab.page.get_by_role("region", name=worker).locator("a.lane")
        expect(lanes.locator(".lane-name")).to_contain_text([each.node for each in own])
        assert [mark.get_attribute("title") for mark in lanes.locator(".mark").all()] == [
            each.outcome.title() for each in own
        ]
    tab("a.lane:has([title=Failed])").click()
    tab.shows("raise ConnectionError", ".traceback")
    tab.page.reload()
    tab.shows("The payment gateway did not answer.", ".inspector")


def test_a_map_opens_and_its_failed_items_are_run_again(visit, client, rest):
    run = rest("mapped", [1, 9000, 3])
    tab = visit(f"runs/{run.id}")
    expect(tab.node("odd")).to_contain_text("1 failed of 3")
    tab.button("Open odd").click()
    tab.link("Item 1: Failed").click()
    tab.shows("ZeroDivisionError", ".inspector")
    tab.button("Input", ".inspector").click()
    tab.shows("9000", ".inspector .value")
    probe.open_gate("mended")
    tab.tolerate(409)  # A fork has no input.
    tab.button("Redo failed items").click()
    tab.confirm("Start fork")
    fork = opened_run(tab, client, run)
    assert fork.result(PATIENCE) == [1, 1, 1] and len(fork.attempts()) == 1


def test_an_attempts_text_is_shown_as_it_is_streamed(visit, client):
    run = client.submit("streaming", "The start", stream=True)
    tab = visit(f"runs/{run.id}?node=spell")
    tab.button("Stream").click()
    expect(tab(".streamed")).to_have_text("The start")
    tab.shows("halfway", ".inspector .json")
    probe.open_gate("rest")
    expect(tab(".streamed")).to_have_text("The start and the rest")


def test_a_failed_run_says_why_and_is_retried_and_deleted(visit, client, rest):
    run = rest("brittle", "The disk is full")
    tab = visit(f"runs/{run.id}")
    tab.tolerate(404)
    has_status(tab, "fragile", "failed")
    tab.link("Show the attempt").click()
    tab.shows("ValueError: The disk is full", ".traceback")
    probe.open_gate("mended")
    tab.button("Retry").click()
    has_status(tab, "fragile", "finished")
    tab.link("Events").click()
    tab.field("Filter events").fill("requested")
    expect(tab("tbody tr")).to_have_text([re.compile("action: retry · by: admin")])
    tab.button("Delete the run").click()
    tab.confirm("Delete run")
    tab.shows("No runs yet")
    tab.go(f"runs/{run.id}").shows("There is no such run.")


def test_a_run_says_what_it_waits_for_and_takes_a_signal_or_a_cancel(visit, client):
    run = client.submit("listening", None)
    tab = visit(f"runs/{run.id}")
    tab.shows("Waiting for the signal “go/on” at receive")
    has_status(tab, "receive", "waiting")
    tab.button("Send signal").click()
    expect(tab.field("Name")).to_have_value("go/on")
    tab.button("JSON").click()
    tab("dialog textarea.code").fill('{"cents": ')
    tab.confirm("Send signal")
    tab.shows("this is not JSON", "dialog")
    tab("dialog textarea.code").fill('{"cents": 5}')
    tab.confirm("Send signal")
    assert run.result(PATIENCE) == {"cents": 5}

    run = client.submit("unserved", "x")
    tab.go(f"runs/{run.id}").shows("Waiting for a worker for far")
    tab.button("Cancel").click()
    tab.confirm("Cancel run")
    tab.shows("Cancelled by admin.")


def test_a_fork_takes_an_edited_state_and_neither_a_mask_nor_a_rounded_number(visit, client, rest):
    number = 2**60 + 1
    run = rest("vault", {"secret": "hush", "number": number})
    tab = visit(f"runs/{run.id}")
    tab.link("Fork").click()
    tab.shows(str(number), ".value")
    tab.button("Fork from step 0").click()
    text = tab.field("State").input_value().replace('"note": ""', '"note": "edited"')
    tab.field("State").fill(text)
    tab.confirm("Start fork")
    tab.shows("Type its real value", "dialog")
    tab.field("State").fill(text.replace("**********", "new"))
    tab.confirm("Start fork")
    assert opened_run(tab, client, run).result(PATIENCE)["shown"] == f"new {number} edited"

    tab.go(f"runs/{run.id}?tab=steps").button("Fork from step 0").click()
    expect(tab.field("State")).to_be_visible()
    tab.confirm("Start fork")
    assert opened_run(tab, client, run).result(PATIENCE)["shown"] == f"hush {number} "
    tab.shows("it is a fork")
    tab.tolerate(409)


def test_a_run_is_started_again_with_its_input_and_a_value_is_downloaded(visit, client, rest):
    run = rest("echo", {"a": [1, "2"]}, labels={"k": "v"}, tenant="acme")
    tab = visit(f"runs/{run.id}")
    with tab.page.expect_download() as download:
        tab.button("Download the result").click()
    assert json.loads(download.value.path().read_text()) == {"a": [1, "2"]}
    tab.button("Run again").click()
    expect(tab.field("Input").first).to_be_visible()
    tab.confirm("Start run")
    again = opened_run(tab, client, run)
    assert again.result(PATIENCE) == {"a": [1, "2"]}
    assert (again.summary().tenant, again.summary().labels) == ("acme", {"k": "v"})


def test_a_long_wait_is_drawn_short_and_only_the_chosen_branch_is_marked(visit, client, rest):
    run = rest("refund", {"order": "A", "amount": 5})
    tab = visit(f"runs/{run.id}")
    has_status(tab, "review", "asking")
    asked = run.attempts()[0].ended
    wait_until(lambda: client._session.store.now() > asked + 1.5)
    tab.button("Reject").click()
    has_status(tab, "decline", "finished")
    expect(tab('[data-edge="decline end"]')).to_have_attribute("data-look", "taken")
    taken = {each.get_attribute("data-edge") for each in tab("[data-look=taken]").all()}
    assert taken == {"start review", "review decline", "decline end"}
    tab.link("Timeline").click()
    tab.shows("Drawn short, since nothing ran")


def test_no_nodes_overlap_in_any_layout_and_every_edge_has_a_route(visit):
    tab = visit("graphs")
    mistakes = tab.page.evaluate("""async () => {
      const { layOut } = await import("/console/model/layout.js");
      let seed = 1;
      const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
      const mistakes = [];
      for (let trial = 0; trial < 200; trial++) {
        const given = Array.from({ length: 1 + random(25) }, (_, n) =>
          ({ id: `${n}`, width: 60 + random(300), height: 24 + random(200) }));
        const any = () => `${random(given.length)}`;
        const links = Array.from({ length: random(40) }, () => ({ source: any(), target: any() }));
        const { boxes, routes, width, height } = layOut(given, links);
        const apart = (a, b) => a.x + a.width <= b.x || a.y + a.height <= b.y;
        const inside = (a) => a.x > -1 && a.y >= 0 && a.x + a.width < width + 1 && a.y + a.height <= height;
        const forwards = ({ link, back }) => back || boxes[link.source].y < boxes[link.target].y;
        if (!boxes.every((a) => inside(a) && boxes.every((b) => a === b || apart(a, b) || apart(b, a)))
          || routes.length !== links.length
          || !routes.every((route) => forwards(route) && !route.path.includes("NaN"))) mistakes.push(trial);
      }
      return mistakes;
    }""")
    assert mistakes == []


def test_a_value_that_is_too_large_to_show_is_downloaded(visit, client):
    run = client.submit("echo", text := "x" * 33 * 2**20, delay=9999)
    tab = visit(f"runs/{run.id}")
    tab.shows("This takes 33 MB")
    with tab.page.expect_download() as download:
        tab.button("Download").click()
    assert json.loads(download.value.path().read_text()) == {"value": text}


def test_a_stale_resume_button_answers_no_question(visit, client):
    run = client.submit("asking", {"info": "Well?", "type": "any"}, delay=3)
    wait_until(lambda: run.summary().waiting)
    run.pause()
    tab = visit(f"runs/{run.id}")
    expect(tab.button("Resume")).to_be_visible()
    # The page goes on hearing that no question is open.
    tab.page.route("**/interrupts", lambda route: route.fulfill(json={"items": [], "next": None}))
    wait_until(run.resume().interrupts)
    tab.button("Resume").click()
    tab.shows("has asked a question since", "#toasts")
    assert run.interrupts()


def test_an_item_is_not_shown_as_finished_while_one_of_its_nodes_asks(visit, rest):
    tab = visit(f"runs/{rest('surveying', [{'info': 'Well?', 'type': 'bool'}] * 4).id}")
    tab.button("Open each").click()
    expect(tab.node("each/beside")).to_contain_text("Finished · 4 times")
    expect(tab(".cell[aria-label$=Asked]")).to_have_count(4)
