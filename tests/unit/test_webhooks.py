"""Which URLs a webhook may go to, how it is signed, and for how long it is tried."""

import base64
import socket
from datetime import timedelta

import pytest
from standardwebhooks import Webhook
from support.receiver import SECRET, receiving

from orchestrator import Chain, Client, InvalidInput, MemoryStore, OrchestratorError, Status
from orchestrator.process.webhooks import check_allowed
from orchestrator.testing import Clock

job = Chain(int, int).append(lambda number: number).compile(name="job")
PREFIXES = ["https://example.test/hooks", "http://whole.test:8080"]


@pytest.mark.parametrize(
    "url",
    ["https://example.test/hooks", "https://EXAMPLE.test:443/hooks/a?b=../c", "http://whole.test:8080/any"],
)
def test_a_url_under_a_prefix_is_allowed_and_under_no_other(url):
    check_allowed(url, PREFIXES)
    with pytest.raises(InvalidInput, match="no allowed prefix"):
        check_allowed(url, ["https://example.test/other"])


@pytest.mark.parametrize(
    "url",
    [
        "http://example.test/hooks",
        "https://example.test:444/hooks",
        "https://example.test.other.test/hooks",
        "https://example.test@other.test/hooks",
        "https://other.test/https://example.test/hooks",
        "https://other.test#https://example.test/hooks",
        "https://example.test/hooksmith",
        "https://example.test/hooks/../admin",
        "https://example.test/hooks/%2e%2e/admin",
        "https://example.test/hooks/%252e%252e/admin",
        "https://example.test/hooks/..;/admin",
        "https://example.test/hooks/a%5cb",
        "https://example.test/hooks/a\r\nhost: other.test",
        "http://whole.test:80800/",
        "example.test/hooks",
        "",
    ],
)
def test_a_url_that_only_looks_allowed_is_refused(url):
    with pytest.raises(InvalidInput):
        check_allowed(url, PREFIXES)


@pytest.mark.parametrize("secret", [None, "hunter2", "whsec_" + base64.b64encode(b"short").decode()])
def test_webhooks_need_a_proper_secret(secret):
    with pytest.raises(OrchestratorError, match="Webhooks need a secret") as refusal:
        Client.local(job, webhook_prefixes=PREFIXES, webhook_secret=secret)
    assert secret is None or secret not in str(refusal.value)


def test_no_webhook_is_allowed_by_default_and_a_prefix_must_be_a_url():
    with Client.local(job) as client, pytest.raises(InvalidInput, match="ORCHESTRATOR_WEBHOOK_PREFIXES"):
        client.submit(job, 1, webhook=PREFIXES[0])
    with pytest.raises(OrchestratorError, match="prefix number 1 is not valid"):
        Client.local(job, webhook_prefixes=["example.test"], webhook_secret=SECRET)


def test_during_a_rotation_either_secret_verifies_a_delivery():
    new, clock = "whsec_" + base64.b64encode(b"n" * 24).decode(), Clock()
    with receiving() as receiver:
        options = {"webhook_prefixes": [receiver.prefix], "webhook_secret": f"{new},{SECRET}"}
        with Client.local(job, clock=clock, **options) as client:
            run = client.submit(job, 1, webhook=receiver.prefix)
            clock.advance(0)
    [request] = receiver.about(run)
    assert Webhook(new).verify(request.body, request.headers) == request.summary


def test_a_delivery_is_tried_for_a_day_and_stops_when_its_prefix_is_withdrawn():
    store = MemoryStore(clock=(clock := Clock()))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/hush"
        with Client.local(job, store=store, webhook_prefixes=[url], webhook_secret=SECRET) as client:
            run = client.submit(job, 1, webhook=url)
            clock.advance(timedelta(hours=20))
            assert [each.status for each in run.deliveries()] == [Status.RUNNING]
            clock.advance(timedelta(hours=12))
            [delivery] = run.deliveries()
            assert "could not be reached" in delivery.error.message and "hush" not in delivery.error.message
        with Client.local(job, store=store, webhook_prefixes=[f"{url}2"], webhook_secret=SECRET) as client:
            again = client.run(delivery.id).retry()
            clock.advance(0)
            assert "no allowed prefix" in again.summary().error.message
