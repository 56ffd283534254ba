"""A program written against a release keeps working. `public_api.py` says how to pin a new release."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest
from compatibility.public_api import breaks, describe

import orchestrator
from orchestrator import ai
from orchestrator.ai.testing import ScriptedModel
from orchestrator.cli import options
from orchestrator.process.settings import Settings

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in Path(__file__).with_name("api").glob("*.json")
}
FIRST = RELEASES[min(RELEASES)]


@pytest.mark.parametrize("version", RELEASES)
def test_every_released_name_parameter_and_flag_still_works(version):
    found = breaks(RELEASES[version], describe())
    assert not found, "\n".join(found)


def test_changes_to_the_code_are_reported_by_name(monkeypatch):
    @dataclasses.dataclass
    class Placeholder:
        optional: bool
        name: str

    monkeypatch.setattr(orchestrator, "__all__", [name for name in orchestrator.__all__ if name != "Chain"])
    monkeypatch.delattr(orchestrator.Run, "cancel")
    monkeypatch.setattr(orchestrator.Run, "result", lambda self, timeout=5: None)
    monkeypatch.setattr(ai.Agent, "as_node", lambda self, key: None)
    monkeypatch.setattr(ai, "Placeholder", Placeholder)
    monkeypatch.delitem(ai.ModelOptions.__annotations__, "top_p")
    monkeypatch.setattr(Settings.model_fields["window"], "default", 7)
    monkeypatch.setattr(options, "variable", lambda name: f"ORCHESTRATOR_{name.upper().removesuffix('_URL')}")

    assert set(breaks(FIRST, describe())) >= {
        "orchestrator.Chain is gone",
        "orchestrator.Run.cancel is gone",
        "orchestrator.Run.result: the default of timeout changed from None to 5",
        "orchestrator.ai.Agent.as_node: the new parameter key is required",
        "orchestrator.ai.Placeholder fields: the order has changed",
        "orchestrator.ai.ChatModel.bind: the parameter top_p is gone",
        "ORCHESTRATOR_WINDOW: default 32 is gone or has changed",
        "ORCHESTRATOR_REDIS_URL is gone",
    }


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("function a b", "function a c=1", "the parameter b is gone"),
        ("function a b=1", "function a c=1 b=1", "the parameter b has left position 2"),
        ("function a b=1", "function a * b=1", "the parameter b has left position 2"),
        ("function a *rest", "function a b=1 *rest", "the parameter *args has left position 2"),
        ("function a", "function a /", "the parameter a cannot be passed by keyword"),
        ("function * a=...", "function * a", "the parameter a has become required"),
        ("method", "attribute", "its kind changed from method to attribute"),
        ("class Error KeyError", "class Error", "KeyError is gone or has changed"),
        ("members A='a'", "members A='b'", "A='a' is gone or has changed"),
        ("command run * --json=False", "command run *", "the parameter --json is gone"),
        ("flag -f", "flag -F", "-f is gone or has changed"),
        ("function a / * b=1 c=...", "function a d=1 * c=2 b=1 **more", None),
        ("function a", "function a=1", None),
        ("fields a b", "fields a c b", None),
        ("class Error", "class Newer Error", None),
    ],
)
def test_a_break_is_named_and_an_addition_passes(old, new, problem):
    found = breaks({"name": old.split()}, {"name": new.split(), "added": ["function"]})
    assert found == ([f"name: {problem}"] if problem else [])


def test_documented_import_paths_work_in_a_new_process():
    program = """
from orchestrator.cli.local_cluster import LocalCluster
from orchestrator.ai.testing import ScriptedModel, tool_call
from orchestrator.errors import OrchestratorError
from orchestrator.testing import context
from celery.app.utils import find_app
from orchestrator.workers import app
assert find_app("orchestrator.workers") is app
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_package_lists_its_exports_and_none_of_its_own_imports():
    listed = {name for name in dir(orchestrator) if not name.startswith("_")}
    submodules = {name for name in listed if f"orchestrator.{name}" in sys.modules}
    assert listed - submodules == set(orchestrator.__all__)


def test_handlers_see_the_released_keys_and_types_of_an_agents_nodes():
    seen = []

    class Handler:
        def on_start(self, info, input):
            if info.kind == "node":
                seen.append((info.name, info.type))

    ai.Agent("agent", ScriptedModel(["Hello"])).invoke("Hi", handlers=[Handler()])
    assert seen == [("begin", "begin"), ("model", "ModelCall"), ("review", "review"), ("finish", "finish")]
