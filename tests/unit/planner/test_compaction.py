"""Reading the latest state costs about as much as the state, however many steps changed it."""

import pytest
from pydantic import BaseModel

from orchestrator import END, START, Client, MemoryStore, StateGraph
from orchestrator.protocol.format import read
from orchestrator.protocol.messages import Summary


class Draft(BaseModel):
    text: str = ""
    left: int = 0


def redraft(draft: Draft) -> None:
    draft.left -= 1
    draft.text = f"{draft.left:04}" * 500


graph = StateGraph(Draft).add_node("redraft", redraft).add_edge(START, "redraft")
graph.add_branch("redraft", lambda draft: "redraft" if draft.left else END, ["redraft", END])
redrafting = graph.compile("redrafting", max_steps=1000)


@pytest.fixture
def store():
    return MemoryStore()


def values_behind_the_state(store, run):
    return len(store.values(run.id, [read(Summary, store.run(run.id).summary).state]))


def test_a_long_run_stores_its_state_whole_now_and_then(store):
    with Client.local(redrafting, store=store) as client:
        run = client.submit(redrafting, Draft(left=200))
        assert run.result(timeout=60).text == "0000" * 500
        assert values_behind_the_state(store, run) == 1 + 200 % 64
        assert run.state(100).left == 100


def test_a_long_thread_does_too_though_each_turn_is_short(store):
    with Client.local(redrafting, store=store) as client:
        for _ in range(30):
            run = client.submit(redrafting, Draft(left=3), thread="t")
            run.result(timeout=60)
        assert values_behind_the_state(store, run) < 30
