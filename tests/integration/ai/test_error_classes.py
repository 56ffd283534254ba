"""Which error each provider's refusal becomes, as a response and inside a stream."""

import json

import pytest
from support.provider import Raw, Verbatim

from orchestrator.ai import (
    ContextOverflow,
    ModelError,
    ModelUnavailable,
    OpenAIChat,
    OpenAIResponses,
    RateLimited,
)

DENIED = "denied"


def failure(provider, reply, kind=OpenAIChat):
    provider.script(reply)
    with pytest.raises(ModelError) as caught:
        list(kind("m", base_url=provider.url, rate_limit_retries=0).stream("Hi"))
    return caught.value


def response(status, body):
    return Verbatim(status, "application/json", json.dumps(body))


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (401, {}, DENIED),
        (402, {"message": "Insufficient Balance"}, DENIED),
        (429, {"type": "insufficient_quota", "code": "credit_balance_exhausted"}, DENIED),
        (429, {"type": "TooManyRequests", "code": "SetLimitExceeded"}, DENIED),
        (429, {"code": "project_spend_limit_exceeded"}, DENIED),
        (429, {"code": "QuotaExceeded"}, DENIED),
        (400, {"message": "Your credit balance is too low to access the API."}, DENIED),
        (429, {"code": "rate_limit_exceeded", "message": "Reduce the context length, or wait."}, RateLimited),
        (
            429,
            {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Check your billing details."},
            RateLimited,
        ),
        (529, {"type": "overloaded_error"}, ModelUnavailable),
        (400, {"code": "context_length_exceeded"}, ContextOverflow),
        (400, {"message": "This model's maximum context length is 4096 tokens."}, ContextOverflow),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}, ContextOverflow),
        (
            400,
            {"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."},
            ContextOverflow,
        ),
        (413, {}, ContextOverflow),
        (500, {"type": "server_error", "message": "image input is not supported"}, ModelError),
        (400, {"type": "api_error", "message": "Unknown field."}, ModelError),
    ],
)
def test_a_response(provider, status, error, expected):
    raised = failure(provider, response(status, {"error": error}))
    assert (DENIED if raised.denied else type(raised), raised.status) == (expected, status)


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])
@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"type": "overloaded_error"}, ModelUnavailable),
        ({"type": "service_unavailable_error", "code": "slow_down"}, ModelUnavailable),
        ({"type": "TooManyRequests", "code": "ServerOverloaded"}, ModelUnavailable),
        ({"type": "server_error", "code": "other"}, ModelUnavailable),
        ({"code": "503"}, ModelUnavailable),
        ({"code": "rate_limit_exceeded"}, RateLimited),
        ({"code": "insufficient_quota"}, DENIED),
        ({"code": "context_length_exceeded"}, ContextOverflow),
        ({"type": "invalid_request_error"}, ModelError),
    ],
)
def test_an_error_inside_a_stream(provider, kind, error, expected):
    raised = failure(provider, Raw([{"type": "error", "error": {**error, "message": "No."}}]), kind)
    assert (DENIED if raised.denied else type(raised)) == expected


def test_geminis_wait_is_read_from_the_body(provider):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "45s"}]
    raised = failure(
        provider, response(429, [{"error": {"code": 429, "message": "No.", "details": details}}])
    )
    assert (type(raised), raised.retry_after) == (RateLimited, 45)
