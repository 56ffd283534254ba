"""Agents that a release paused can be read and resumed. `paused_agents.py` wrote the samples."""

import json
import shutil
from pathlib import Path

import pytest
from compatibility.paused_agents import AGENTS, ANSWERS, outline, summarizer

from orchestrator import FileStore, Status
from orchestrator.ai import Runner

SAMPLES = Path(__file__).with_name("agents")


@pytest.mark.parametrize("version", sorted(path.name for path in SAMPLES.iterdir()))
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_that_a_release_paused_resumes(version, name, tmp_path):
    seen = json.loads((SAMPLES / version / "seen.json").read_text())[name]
    folder = shutil.copytree(SAMPLES / version / name, tmp_path / name)
    # In 0.1.0 a team's first node was no task. Such a run goes on as after any change to its graph.
    changed = version == "0.1.0" and name in ("team", "loop", "plan")
    assert (AGENTS[name].plan.shape != seen["shape"]) == changed

    with Runner(AGENTS[name], store=FileStore(folder)) as runner:
        run = runner.attach(name)
        assert run.status() is Status.PAUSED
        assert outline(run) == seen["events"]
        assert run.usage().total_tokens == seen["tokens"]

        run = runner.resume(name, True)
        assert run.result(timeout=30).text == ANSWERS[name]
        state = run.state()

    assert state.values == ({} if name == "summary" else {"paid": 5})
    assert [todo.content for todo in state.todos] == (["Pay"] if name == "deep" else [])
    assert summarizer.calls == [], "the stored summary was not found under its ctx.once key"
