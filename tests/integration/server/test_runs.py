"""Submitting, following and inspecting runs over HTTP."""

import pytest
from fastapi import FastAPI
from support.http_server import events_of, serving

from orchestrator.server import create_app


def submit(http, graph, input, **options):
    response = http.post(f"/v1/graphs/{graph}/runs", json={"input": input, **options})
    assert response.status_code == 201, response.text
    return f"/v1/runs/{response.json()['id']}"


def result(http, run):
    return http.get(f"{run}/result?wait=30").json()


def read(http, path, **options):
    with http.stream("GET", path, **options) as response:
        return list(events_of(response))


def test_a_run_is_submitted_and_inspected(http):
    run = submit(http, "orders", {"lines": [{"price": 2}, {"price": 3}], "tags": "a b", "card": "4242"})
    assert result(http, run) == {"status": "succeeded", "result": {"total": 5, "tags": ["a", "b"]}}
    assert http.get(f"{run}/input").json()["value"]["card"] == "**********"
    [attempt] = http.get(f"{run}/attempts").json()["items"]
    assert (attempt["node"], attempt["outcome"]) == ("total", "finished")
    assert http.get(f"{run}/attempts/{attempt['id']}/input").json()["value"]["card"] == "**********"
    assert http.get(f"{run}/attempts/{attempt['id']}/output").json()["value"]["total"] == 5
    assert http.get(f"{run}/attempts/1/output").status_code == 404
    assert http.delete(run).status_code == 204
    assert http.get(run).status_code == 404


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"input": {"lines": [{"price": 1}, {"price": "1"}]}}, "input.lines.1.price"),
        ({"input": {}}, "input.lines"),
        ({}, "input"),
        ({"input": {"lines": []}, "steam": True}, "steam"),
        ({"input": {"lines": []}, "stream": "yes"}, "stream"),
    ],
)
def test_a_wrong_body_is_a_422_that_names_the_field(http, client, body, field):
    response = http.post("/v1/graphs/orders/runs", json=body)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert [each["field"] for each in response.json()["errors"]] == [field]
    assert client.runs() == []


def test_a_time_is_taken_only_as_the_document_describes_it(http):
    for wrong in (-1, "60", "2030-01-31T12:00:00", "2030-01-31"):
        refusal = http.post("/v1/graphs/letters/runs", json={"input": "a", "delay": wrong})
        assert {each["field"] for each in refusal.json()["errors"]} == {"delay"}
        assert http.get("/v1/runs", params={"until": wrong}).status_code == 422
    run = submit(http, "letters", "a", delay="2999-01-31T12:00:00+01:00")
    assert http.get(f"{run}/result").status_code == 202
    assert len(http.get("/v1/runs?until=2999-01-31T12:00:00Z").json()["items"]) == 1


def test_bytes_come_back_as_base64_wherever_they_are(http):
    run = submit(http, "packing", "abc")
    assert result(http, run)["result"] == {
        "text": "YWJj",
        "binary": "//4=",
        "when": "2030-01-02T00:00:00+00:00",
    }
    [attempt] = http.get(f"{run}/attempts").json()["items"]
    assert http.get(f"{run}/attempts/{attempt['id']}/input").json() == {"value": "YWJj"}


def test_a_threads_later_turn_gives_part_of_the_state(http):
    assert http.post("/v1/graphs/notes/runs", json={"input": {"notes": []}}).status_code == 422
    result(http, submit(http, "notes", {"owner": "ada", "notes": []}, thread="a/b"))
    assert result(http, submit(http, "notes", {"notes": ["more"]}, thread="a/b"))["result"]["owner"] == "ada"
    thread = "/v1/graphs/notes/threads/a/b"
    assert http.patch(thread, json={"state": {"owner": "bo"}}).status_code == 200
    assert http.get(thread).json() == {"state": {"owner": "bo", "notes": ["seen", "more", "seen"]}}
    assert http.get("/v1/graphs/notes/threads").json() == {"items": ["a/b"], "next": None}
    assert http.delete(thread).status_code == 204
    assert http.get(thread).json() == {"state": None}


def test_a_resume_without_answers_ends_a_pause_and_answers_no_question(http):
    run = submit(http, "asking", "Go?")
    [question] = result(http, run)["interrupts"]
    assert http.post(f"{run}/pause").status_code == 200
    first, repeated = (http.post(f"{run}/resume") for _ in range(2))
    assert (first.status_code, repeated.status_code) == (200, 409)
    assert "waits for an answer" in repeated.json()["detail"]
    assert result(http, run)["interrupts"] == [question]


def test_a_repeated_submit_answer_or_signal_counts_once(http, client):
    [run] = {submit(http, "asking", "Go?", run_id="one") for _ in range(2)}
    assert http.post("/v1/graphs/asking/runs", json={"input": "Other", "run_id": "one"}).status_code == 409
    [question] = result(http, run)["interrupts"]
    answers = [
        http.post(f"{run}/resume", json={"answers": {question["id"]: each}}) for each in (1, "a", "a", "b")
    ]
    assert [each.status_code for each in answers] == [422, 200, 200, 409]
    assert result(http, run)["result"] == "Go? a"

    keyed = {"json": {"input": "paid"}, "headers": {"Idempotency-Key": "any text"}}
    [run_id] = {http.post("/v1/graphs/signals/runs", **keyed).json()["id"] for _ in range(2)}
    assert http.get(f"/v1/runs/{run_id}/result").status_code == 202
    for value, signal_id in ((1, "x"), (1, "x"), (2, "y"), (2, "y")):
        sent = http.post(f"/v1/runs/{run_id}/signals/paid", json={"value": value, "id": signal_id})
        assert sent.status_code == 200
    assert result(http, f"/v1/runs/{run_id}")["result"] == [1, 2]


def test_lists_are_paged(http, client):
    runs = [submit(http, "asking", "?", thread=f"t{n}", labels={"n": str(n)}) for n in range(3)]
    for number, run in enumerate(runs):
        result(http, run)
        assert http.put(f"/v1/memory/a/{number}", json={"value": number}).status_code == 204
        assert http.put(
            f"/v1/schedules/s{number}", json={"graph": "letters", "input": "a", "every": 999}
        ).is_success
    result(http, batch := submit(http, "batch", [0, 0, 0]))
    lists = [
        "runs",
        "interrupts",
        "memory",
        "schedules",
        "graphs",
        "graphs/asking/threads",
        "usage?by=label:n",
    ]
    for path in [*(f"/v1/{each}" for each in lists), f"{batch}/attempts", f"{batch}/failures"]:
        whole, path = http.get(path).json(), path + ("&" if "?" in path else "?") + "limit=2"
        pages = [http.get(path).json()]
        while pages[-1]["next"]:
            pages.append(http.get(f"{path}&after={pages[-1]['next']}").json())
        assert len(pages) > 1, path
        assert [item for page in pages for item in page["items"]] == whole["items"], path
    assert len(http.get("/v1/runs?label=n=1").json()["items"]) == 1
    assert "no parameter 'lable'" in http.get("/v1/runs?lable=n=1").json()["detail"]


@pytest.mark.parametrize(
    ("graph", "path"), [("letters", "events"), ("letters", "events?output=true"), ("helper", "agent-events")]
)
def test_events_go_on_from_any_cursor(http, graph, path):
    run = submit(http, graph, "a\nb", stream=True)
    events = read(http, f"{run}/{path}")
    chunks = [each.data.get("text", each.data["data"]) for each in events if each.event == "chunk"]
    assert "".join(chunks) == {"letters": "a\nb", "helper": "Hello there, reader."}[graph]
    assert events[-1].event.endswith("succeeded")
    for place, event in enumerate(events, 1):
        assert str(event.data["cursor"]) == event.id
        assert read(http, f"{run}/{path}", headers={"Last-Event-ID": event.id}) == events[place:]
    assert http.get(f"{run}/{path}", headers={"Last-Event-ID": events[-1].id}).status_code == 204
    assert http.get(f"{run}/{path}", headers={"Last-Event-ID": "soon"}).status_code == 422


def test_events_are_filtered_live_and_with_heartbeats(serve):
    http = serve(heartbeat_seconds=0.05)
    run = submit(http, "held", "go", stream=True)
    with http.stream("GET", f"{run}/events?node=again&kind=chunk") as response:
        events = events_of(response)
        assert next(events).event == "heartbeat"
        assert read(http, f"{run}/events?follow=false")[0].event == "requested"
        http.post(f"{run}/signals/go", json={"value": "xy"})
        assert [each.data["data"] for each in events if each.data] == ["x", "y"]
    assert http.get(f"{run}/events?kind=typo").status_code == 422


def test_a_drain_ends_streams_and_waits_and_refuses_new_ones(client):
    with serving(app := create_app(client)) as http:
        run = submit(http, "held", "go")
        with http.stream("GET", f"{run}/events") as response:
            events = events_of(response)
            next(events)
            app.drain()
            assert "run_succeeded" not in [each.event for each in events]
        assert http.get(f"{run}/events").status_code == http.get(f"{run}/result?wait=9").status_code == 503


def test_the_api_can_be_mounted(client):
    outer = FastAPI()
    outer.mount("/flows", create_app(client.as_async()))
    with serving(outer) as http:
        run = http.post("/flows/v1/graphs/letters/runs", json={"input": "ab"}).json()["id"]
        assert result(http, f"/flows/v1/runs/{run}")["result"] == "ab"
        assert http.get("/flows/openapi.json").json()["servers"] == [{"url": "/flows"}]


def test_the_document_has_each_graphs_types(http):
    document = http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]

    def target(schema):
        return schemas[schema["$ref"].rpartition("/")[2]]

    body = document["paths"]["/v1/graphs/orders/runs"]["post"]["requestBody"]
    order = target(target(body["content"]["application/json"]["schema"])["properties"]["input"])
    assert target(order["properties"]["lines"]["items"])["required"] == ["price"]
    reply = document["paths"]["/v1/graphs/orders/runs/{id}/result"]["get"]["responses"]["200"]
    receipt = target(target(reply["content"]["application/json"]["schema"])["properties"]["result"])
    assert receipt["required"] == ["total", "tags"]
