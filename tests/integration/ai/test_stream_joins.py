"""A stream joins to the same message as the whole reply, whichever optional fields and events are missing."""

import copy
import random

import pytest
from support.provider import Reply
from support.provider_wire import chat_chunks, chat_completion, response_events

from orchestrator.ai import ArkResponses, OpenAIChat, OpenAIResponses, concat_messages
from orchestrator.ai.providers.endpoint import Endpoint

SEEDS = range(500)
BODY = {"model": "m", "stream_options": {"include_usage": True}}
ARGUMENTS = [{}, "", {"city": "Oslo"}, {"city": "Oslo"}, {"a": {"b": [1, "} {"]}, "é": None}]


def some(rng, options):
    return {option for option in options if rng.random() < 0.4}


def random_reply(rng):
    return Reply(
        text=rng.choice(["", "Yes.", "Let me see."]),
        reasoning=rng.choice(["", "", "Hm.", "Two steps.\n\nAdd first."]),
        calls=[(rng.choice("ab"), rng.choice(ARGUMENTS)) for _ in range(rng.randrange(4))],
        search=rng.choice(["", "", "pregel"]),
    )


def stripped(value, fields, null):
    """`value` with these fields left out at any depth, or else set to null."""
    if isinstance(value, list):
        return [stripped(each, fields, null) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {name: stripped(each, fields, null) for name, each in value.items() if name not in fields}
    return kept | (dict.fromkeys(value.keys() & fields) if null else {})


def both_ways(monkeypatch, model, whole, events):
    monkeypatch.setattr(
        Endpoint, "post", lambda _, path, body: iter(events if body.get("stream") else [whole])
    )
    return model.invoke("Hi"), concat_messages(model.stream("Hi"))


def test_chat_completions(monkeypatch):
    for seed in SEEDS:
        rng = random.Random(seed)
        reply, null = random_reply(rng), rng.random() < 0.5
        missing = some(rng, ["index", "id", "type", "role", "usage", "model", "object"])
        if {"index", "id"} <= missing:  # Nothing then tells a call without arguments from a repeated name.
            reply.calls = [(name, arguments or {"n": 1}) for name, arguments in reply.calls]
        whole, events = stripped(
            [chat_completion(reply, BODY, 1), chat_chunks(reply, BODY, 1)], missing, null
        )
        whole, streamed = both_ways(monkeypatch, OpenAIChat("m"), whole, events)
        assert streamed == whole, f"seed {seed}"
        assert len(whole.tool_calls) == len(reply.calls), f"seed {seed}"


@pytest.mark.parametrize("kind", [OpenAIResponses, ArkResponses])
def test_responses(monkeypatch, kind):
    fields = ["output_index", "item_id", "id", "call_id", "content_index", "summary_index", "status", "usage"]
    for seed in SEEDS:
        rng = random.Random(seed)
        reply = random_reply(rng)
        events = response_events(reply, BODY, 1, kind is ArkResponses)
        *events, last = stripped(events, some(rng, fields), rng.random() < 0.5)
        whole = copy.deepcopy(last["response"])
        done = [event for event in events if event["type"] == "response.output_item.done"]
        others = [event for event in events if event not in done]
        match rng.choice(
            ["regular", "late", "never", "unannounced", "no deltas", "unlisted", "renamed", "zero"]
        ):
            case "late":
                events = others + done
            case "never":
                events = others
            case "unannounced":
                events = [event for event in events if event["type"] != "response.output_item.added"]
            case "no deltas":
                events = [event for event in events if not event["type"].endswith(".delta")]
            case "unlisted":
                last["response"]["output"] = []
            case "renamed":
                for item in last["response"]["output"]:
                    item |= {name: f"new_{item[name]}" for name in ("id", "call_id") if item.get(name)}
            case "zero":
                events = [event | {"output_index": 0} for event in events]
        whole, streamed = both_ways(monkeypatch, kind("m"), whole, [*events, last])
        assert streamed == whole, f"seed {seed}"
        assert len(whole.tool_calls) == len(reply.calls), f"seed {seed}"
