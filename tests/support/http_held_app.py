"""Graphs whose streams a test holds up, and whose first attempt is retracted."""

from support import probe
from support.http_app import batch, held, orders  # noqa: F401 (They are served too.)

from orchestrator import Chain, Retry
from orchestrator.ai import Agent, ChatModel, Message, ModelError, ModelRetry, Text


def stammer(_):
    first = probe.record("attempt") == 1
    for word in ("lost ", "words ") if first else ("one ", "two ", "three"):
        yield word
        probe.wait(f"after {word}")
    if first:
        raise ModelError("Cut off.")


class Stammering(ChatModel):
    def generate(self, messages, options, stream):
        for word in stammer(None):
            yield Message(role="assistant", blocks=[Text(text=word, index=0)])
        yield Message(role="assistant", finish_reason="stop")


stammering = Chain(str, str).append(stammer, retry=Retry(delay=0)).compile("stammering")
speaker = Agent("speaker", Stammering(), retry=ModelRetry(2, delay=0))
