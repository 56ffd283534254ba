"""A support service for several companies, whose tickets wait days for a payment while holding no worker.

pip install standardwebhooks
python examples/support_service.py    # Plays five days in one process, on a clock that skips ahead.

ticket:  invoice -> collect -> solve -> remind -> END     and then the graph `close`, and a webhook
                           `--> END, if nobody has paid
"""

import base64
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from pydantic import BaseModel, Field

from orchestrator import END, START, Chain, Client, Context, Limit, Run, RunSummary, Schedule, StateGraph
from orchestrator.testing import Clock


class Payment(BaseModel):
    cents: int = Field(gt=0)


class Ticket(BaseModel):
    question: str
    payment: Payment | None = None


def mail(ctx: Context, text: str) -> None:
    """A real mail service would be given `ctx.idempotency_key`, so that a retry sends no second mail."""
    print(f"  mail to {ctx.tenant}: {text}\n", end="")  # One write, since nodes run side by side.


def invoice(ticket: Ticket, ctx: Context) -> None:
    mail(ctx, f"please pay for {ticket.question!r}")


def collect(ticket: Ticket, ctx: Context) -> None:
    # A node that waits runs again from its top, which is why the invoice has a node of its own.
    ticket.payment = ctx.receive("paid", type=Payment, timeout=timedelta(days=3))


def solve(ticket: Ticket, ctx: Context) -> None:
    mail(ctx, f"here is the answer to {ticket.question!r}")


def remind(ticket: Ticket, ctx: Context) -> None:
    ctx.sleep(timedelta(days=2))
    mail(ctx, f"did we solve {ticket.question!r}?")


builder = StateGraph(Ticket).add_node("invoice", invoice).add_node("collect", collect)
builder.add_node("solve", solve, limits=[Limit("experts", concurrency=2, per_tenant=True)])
builder.add_node("remind", remind).add_edge(START, "invoice").add_edge("invoice", "collect")
builder.add_branch("collect", lambda ticket: "solve" if ticket.payment else END, targets=["solve", END])
ticket = builder.add_edge("solve", "remind").add_edge("remind", END).compile(name="ticket")


def say_goodbye(ended: RunSummary, ctx: Context) -> None:
    """Runs however the ticket ends, even if it fails or is cancelled."""
    mail(ctx, f"ticket {ctx.labels['ticket']} is closed" + (" early. Sorry!" if ended.error else ""))


def send_report(_: None, ctx: Context) -> None:
    mail(ctx, f"your report for {ctx.tick:%A}")


close = Chain(RunSummary, None).append(say_goodbye).compile(name="close")
report = Chain(None, None).append(send_report).compile(name="report")
nightly = Schedule("nightly", report, cron="0 3 * * *", zone="Europe/Oslo", tenant="acme", priority=-1)


def open_ticket(client: Client, tenant: str, number: str, question: str, plan: str, webhook: str) -> Run[Any]:
    return client.submit(
        ticket,
        Ticket(question=question),
        run_id=number,  # Each tenant counts from 1, and they do not collide.
        tenant=tenant,
        labels={"ticket": number, "plan": plan},
        priority=1 if plan == "pro" else 0,
        then=close,
        webhook=webhook,
    )


def on_payment(client: Client, tenant: str, number: str, cents: int, event_id: str) -> None:
    """What the payment provider's callback calls. It may come early, and more than once."""
    client.run(number, tenant=tenant).signal("paid", {"cents": cents}, id=event_id)


@contextmanager
def receiver(secret: str) -> Iterator[str]:
    """Stands for a customer's server, which checks each webhook's signature. Gives its URL."""
    from standardwebhooks import Webhook, WebhookVerificationError  # A cluster's processes do not need it.

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            try:
                ended = Webhook(secret).verify(body, dict(self.headers))
            except WebhookVerificationError:
                return self.send_error(401)
            print(f"  webhook: {ended['id']} {ended['status']}\n", end="")
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps the requests out of the terminal."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hooks"
        finally:
            server.shutdown()


def main() -> None:
    secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
    clock = Clock(datetime(2027, 3, 1, 9, tzinfo=UTC))
    with (
        receiver(secret) as url,
        Client.local(
            ticket, close, nightly, webhook_prefixes=[url], webhook_secret=secret, clock=clock
        ) as client,
    ):
        print("Monday")
        open_ticket(client, "acme", "1", "Why is it slow?", "pro", url)
        open_ticket(client, "globex", "1", "Where is my data?", "free", url)
        for _ in range(2):
            on_payment(client, "acme", "1", 500, event_id="evt_1")
        clock.advance(timedelta(hours=14))
        for run in client.runs(graph=ticket, status="running"):
            print(f"  {run.id} waits in {run.waiting[0].node!r} ({run.waiting[0].kind})")
        for day in ("Tuesday", "Wednesday", "Thursday", "Friday"):
            print(day)
            clock.advance(timedelta(days=1))
        print("On the pro plan:", *(run.id for run in client.runs(graph=ticket, labels={"plan": "pro"})))
        client.erase(tenant="acme")
        print("Tenants after erasing acme:", *{run.tenant for run in client.runs()})


if __name__ == "__main__":
    main()
