"""A scripted `Reply` in the wire formats of Chat Completions, Responses and Anthropic's Messages."""

import json
import re

SOURCE = "https://example.com/source"


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _calls(reply, number):
    for place, (name, arguments) in enumerate(reply.calls):
        yield (
            f"call_{number}_{place}",
            name,
            arguments if isinstance(arguments, str) else json.dumps(arguments),
        )


def _chat_fields(reply, body, number):
    finish = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 15,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    return {"id": f"reply_{number}", "created": 1, "model": body["model"]}, finish, usage


def chat_completion(reply, body, number):
    head, finish, usage = _chat_fields(reply, body, number)
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in _calls(reply, number)
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    message["reasoning_content"] = reply.reasoning or None
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}


def chat_chunks(reply, body, number):
    head, finish, usage = _chat_fields(reply, body, number)
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": word} for word in _words(reply.reasoning)]
    deltas += [{"content": word} for word in _words(reply.text)]
    for index, (id, name, arguments) in enumerate(_calls(reply, number)):
        opening = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        pieces = [{"index": index, "function": {"arguments": word}} for word in _words(arguments)]
        deltas += [{"tool_calls": [piece]} for piece in (opening, *pieces)]
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    head["object"] = "chat.completion.chunk"
    chunks = [{**head, "choices": [choice]} for choice in choices]
    counted = body.get("stream_options", {}).get("include_usage")
    return [*chunks, {**head, "choices": [], "usage": usage}] if counted else chunks


def response_events(reply, body, number, ark):
    """The last event holds the whole response."""
    events, output = [], []

    def emit(kind, **fields):
        events.append({"type": f"response.{kind}", "sequence_number": len(events), **fields})

    def item(done, opening, *steps):
        where = {"output_index": len(output)}
        emit("output_item.added", item={**done, "status": "in_progress", **opening}, **where)
        for kind, fields in steps:
            emit(kind, item_id=done["id"], **where, **fields)
        output.append({"status": "completed", **done})
        emit("output_item.done", item=output[-1], **where)

    head = {"id": f"reply_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    emit("created", response={**head, "status": "in_progress", "output": []})
    if reply.reasoning:
        parts = reply.reasoning.split("\n\n")
        done = {"type": "reasoning", "id": f"rs_{number}"}
        done["summary"] = [{"type": "summary_text", "text": part} for part in parts]
        sealed, partly = ({}, {}) if ark else ({"encrypted_content": "sealed"}, {"encrypted_content": "par"})
        steps = []
        for n, part in enumerate(parts):
            at = {"summary_index": n}
            steps.append(
                ("reasoning_summary_part.added", {**at, "part": {"type": "summary_text", "text": ""}})
            )
            steps += [("reasoning_summary_text.delta", {**at, "delta": word}) for word in _words(part)]
        item(done | sealed, {"summary": [], **partly}, *steps)
    if reply.search:
        action = {"type": "search", "query": reply.search}
        if "web_search_call.action.sources" in body.get("include", []):
            action["sources"] = [{"type": "url", "url": SOURCE}]
        steps = [(f"web_search_call.{status}", {}) for status in ("in_progress", "searching", "completed")]
        done = {"type": "web_search_call", "id": f"ws_{number}", "action": action}
        item(done, {"action": {"type": "search"}}, *steps)
    if reply.text:
        cited = {"type": "url_citation", "url": SOURCE, "title": "Source", "start_index": 0, "end_index": 1}
        notes = [cited] if reply.search else []
        part, at = {"type": "output_text", "text": reply.text, "annotations": notes}, {"content_index": 0}
        done = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
        done |= {} if ark else {"phase": "commentary" if reply.calls else "final_answer"}
        item(
            done | ({"status": "incomplete"} if reply.truncated and not reply.calls else {}),
            {"content": []},
            ("content_part.added", {**at, "part": {**part, "text": "", "annotations": []}}),
            *(("output_text.delta", {**at, "delta": word, "logprobs": []}) for word in _words(reply.text)),
            *(
                ("output_text.annotation.added", {**at, "annotation_index": 0, "annotation": n})
                for n in notes
            ),
            ("output_text.done", {**at, "text": reply.text, "logprobs": []}),
            ("content_part.done", {**at, "part": part}),
        )
    for place, (id, name, arguments) in enumerate(_calls(reply, number), 1):
        done = {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": arguments,
        }
        item(
            done | ({"status": "incomplete"} if reply.truncated and place == len(reply.calls) else {}),
            {"arguments": ""},
            *(("function_call_arguments.delta", {"delta": word}) for word in _words(arguments)),
            ("function_call_arguments.done", {"arguments": arguments}),
        )
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage["input_tokens_details"] = {"cached_tokens": 4, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    status = "incomplete" if reply.truncated else "completed"
    why = {"reason": "length" if ark else "max_output_tokens"} if reply.truncated else None
    emit(
        status,
        response={**head, "status": status, "output": output, "usage": usage, "incomplete_details": why},
    )
    return events


def anthropic_events(reply, body, number):
    """The whole message, and its events."""
    content, events = [], []

    def block(whole, opening, *deltas):
        at = {"index": len(content)}
        content.append(whole)
        events.append({"type": "content_block_start", "content_block": whole | opening, **at})
        events.extend({"type": "content_block_delta", "delta": delta, **at} for delta in deltas)
        events.append({"type": "content_block_stop", **at})

    if reply.reasoning:
        block(
            {"type": "thinking", "thinking": reply.reasoning, "signature": "sealed"},
            {"thinking": "", "signature": ""},
            *({"type": "thinking_delta", "thinking": word} for word in _words(reply.reasoning)),
            {"type": "signature_delta", "signature": "sealed"},
        )
        block({"type": "redacted_thinking", "data": "hidden"}, {})
    if reply.text:
        words = ({"type": "text_delta", "text": word} for word in _words(reply.text))
        block({"type": "text", "text": reply.text}, {"text": ""}, *words)
    for id, name, arguments in _calls(reply, number):
        words = ({"type": "input_json_delta", "partial_json": word} for word in _words(arguments))
        block(
            {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments or "{}")},
            {"input": {}},
            *words,
        )
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 5, **reply.usage}
    stop = {"stop_reason": "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn"}
    stop = {"stop_reason": "pause_turn"} if reply.paused else stop
    head = {
        "id": f"reply_{number}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "usage": usage,
    }
    return {**head, **stop, "content": content}, [
        {"type": "message_start", "message": {**head, "content": []}},
        *events,
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
