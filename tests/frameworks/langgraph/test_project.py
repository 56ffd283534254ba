"""`-A langgraph.json`."""

import json
import subprocess

import pytest
from support.cluster import Cluster, clean_environment

from orchestrator.cli.process_group import ORCHESTRATOR

STATE = """
from dataclasses import dataclass
@dataclass
class State:
    text: str = ""
"""
GRAPHS = """
import os
from contextlib import asynccontextmanager
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph_sdk.runtime import ServerRuntime
from my_agent.state import State

def saying(word):
    return StateGraph(State).add_node("say", lambda state: {"text": state.text + word}).add_edge(START, "say")

builder = saying(os.environ["WORD"] + os.environ["KEPT"])
graph = builder.compile()

def plain():
    return saying("plain").compile()

async def configured(config: RunnableConfig):
    return saying(config["configurable"]["word"])

@asynccontextmanager
async def managed(runtime: ServerRuntime, config):
    yield saying(f"{runtime.access_context} {runtime.execution_runtime is not None}").compile()
"""
FILE = "./src/my_agent/graph.py"
NAMES = "graph", "builder", "plain", "configured", "managed"


def project(folder, **keys):
    (package := folder / "src/my_agent").mkdir(parents=True)
    for name, text in {"__init__": "", "state": STATE, "graph": GRAPHS}.items():
        (package / f"{name}.py").write_text(text)
    (folder / ".env").write_bytes('\ufeffWORD="héllo" # A comment\r\nexport KEPT=file\r\n'.encode())
    graphs = {name: f"{FILE}:{name}" for name in NAMES}
    graphs |= {"dotted": "my_agent.graph:graph", "described": {"path": f"{FILE}:graph", "description": "x"}}
    config = {"dependencies": [".", "langchain"], "graphs": graphs, "env": ".env", "python_version": "3.11"}
    (file := folder / "langgraph.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(config | keys).encode())
    return file


def test_a_project_is_served_as_it_is(tmp_path, redis_url, namespace):
    with Cluster(project(tmp_path), redis_url, namespace, env={"KEPT": "!"}) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        client = cluster.client()
        texts = {
            graph.name: client.submit(graph.name, {"text": ">"}, options={"word": "option"}).result(60)[
                "text"
            ]
            for graph in client.graphs()
        }
        assert texts == dict.fromkeys(["graph", "builder", "dotted", "described"], ">héllo!") | {
            "plain": ">plain",
            "configured": ">option",
            "managed": ">threads.create_run True",
        }
        # The last factory gives no graph without a run's options.
        drawn = [
            "graph/say" in [node.path for node in client.graph(name).nodes]
            for name in ("managed", "configured")
        ]
        assert drawn == [True, False]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"auth": {"path": "./auth.py:auth"}}, "'auth' is not supported"),
        ({"store": {"path": "./store.py:store"}}, "store.path"),
        ({"graphs": {"a": f"{FILE}:missing"}}, "no variable 'missing'"),
        ({"graphs": {"a": "./agent.ts:graph"}}, "must name Python code"),
        ({"graphs": {"a": f"{FILE}:os"}}, "a module cannot run"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(tmp_path, keys, words):
    command = [*ORCHESTRATOR, "run", "-A", project(tmp_path, **keys), "a", "{}"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode and words in " ".join(done.stderr.split()) and "Traceback" not in done.stderr
