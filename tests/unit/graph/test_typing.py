import subprocess
import sys
from pathlib import Path

SNIPPET = """
from typing import assert_type

from orchestrator.graph.chain import Chain
from orchestrator.graph.graph import Graph
from orchestrator.graph.state_graph import StateGraph
from orchestrator.graph.workflow import Workflow
from orchestrator.streams.stream import Stream

class State: ...

graph = Graph(str, list[int]).add_node("a", len, queue="cpu").add_edge("a", "b").compile(max_steps=3)
assert_type(graph.invoke("text"), list[int])
assert_type(graph.transform(["text"]), Stream[list[int]])
assert_type(Chain(str, int | None).append(len).compile().invoke(""), int | None)
assert_type(Workflow(str, dict[str, int]).compile().collect([""]), dict[str, int])
assert_type(StateGraph(State).compile().invoke(State()), State)
graph.invoke(1)  # type: ignore[arg-type]
graph.invoke("text", max_step=1)  # type: ignore[call-arg]

async def main() -> None:
    assert_type(await graph.ainvoke("text"), list[int])
"""


def test_mypy_knows_what_a_graph_takes_and_gives(tmp_path):
    (tmp_path / "usage.py").write_text(SNIPPET)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "usage.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
