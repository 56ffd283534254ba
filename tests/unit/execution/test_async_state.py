from pydantic import BaseModel
from support.by_hand import ByHand

from orchestrator import Chain, Context, MemoryStore
from orchestrator.streams.iterators import running_loop


class Notes(BaseModel):
    text: str = "note"


class Watching(MemoryStore):
    def __init__(self):
        super().__init__()
        self.on_loop = []

    def values(self, *arguments):
        self.on_loop.append(bool(running_loop()))
        return super().values(*arguments)


def test_once_an_async_node_has_read_the_state_it_is_fetched_off_the_event_loop():
    async def read(_: int, ctx: Context) -> str:
        return ctx.state.text

    graph = Chain(int, str, state=Notes).append(read, key="read").compile(name="reading")
    for expected in ([True], [False]):
        hand = ByHand(graph, 0, store=Watching())
        hand.store.on_loop.clear()
        hand.work("read")
        assert hand.store.on_loop == expected
        hand.advance()
        assert hand.run.result() == "note"
