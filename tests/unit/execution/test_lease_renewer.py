from support.by_hand import ByHand
from support.sketch import sketch

from orchestrator import MemoryStore


class SlowToReply(MemoryStore):
    """Lets something happen after a claim is applied, and before its reply arrives."""

    meanwhile = None

    def claim(self, *arguments, **options):
        reply = super().claim(*arguments, **options)
        self.meanwhile()
        return reply


def test_a_node_does_not_start_if_its_fence_overtakes_the_reply_to_its_claim():
    calls, store = [], SlowToReply()
    hand = ByHand(sketch("S>a>E", a=lambda text: calls.append(text)).compile("overtaken"), "x", store=store)

    def cancel():
        hand.ask("cancel")
        hand.advance()

    store.meanwhile = cancel
    hand.work("a")
    assert hand.run.status() == "cancelled" and calls == []
