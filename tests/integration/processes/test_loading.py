import sys

import pytest

from orchestrator.errors import OrchestratorError
from orchestrator.process.loading import load_graphs, load_plans, queues_of

HEADER = "from support.process_graphs import single\n"
ONE = HEADER + "graph = single('one', lambda x: x)\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(
            getattr(module, "__dict__", {}).get("__path__") or vars(module).get("__file__")
        ):
            del sys.modules[name]


@pytest.mark.parametrize("app", ["shop.flows", "shop/flows.py", "./shop/flows.py"])
def test_a_module_in_a_package_loads_once_under_its_own_name(project, app):
    project({"shop/__init__.py": "", "shop/base.py": ONE, "shop/flows.py": "from .base import graph"})
    assert load_graphs(app) == {"one": sys.modules["shop.flows"].graph}


def test_a_loose_file_can_import_its_neighbours(project):
    project({"my scripts/neighbour.py": ONE, "my scripts/my-flows.py": "from neighbour import graph"})
    assert list(load_graphs("my scripts/my-flows.py")) == ["one"]


def test_agents_and_aliases_are_served_and_the_rest_is_left_alone(project):
    rest = """
class Agent:
    def as_node(self):
        return single('agent', lambda x: x, queue='gpu')

class Proxy:
    def __getattribute__(self, name):
        raise RuntimeError('outside a request')

agent = same_agent = Agent()
alias, request, unnamed = graph, Proxy(), single(None, lambda x: x)
"""
    project({"flows.py": ONE + rest})
    plans = load_plans("flows")
    assert list(plans) == ["one", "agent"]
    assert queues_of(plans.values()) == ["default", "gpu"]


@pytest.mark.parametrize(
    ("app", "source", "message"),
    [
        (None, "", "-A or ORCHESTRATOR_APP"),
        ("absent.flows", "", "There is no module 'absent.flows'"),
        ("flows:graph", ONE, "There is no module 'flows:graph'"),
        ("absent.py", "", "There is no Python file 'absent.py'"),
        ("flows", "x = 1", "no named graph"),
        (
            "flows",
            ONE + "other = single('one', lambda x: x)",
            "graph and other in flows are both named 'one'",
        ),
        (
            "flows",
            "\nimport absent",
            r"raised ModuleNotFoundError: No module named 'absent' .*flows.py, line 2",
        ),
        ("flows.py", "def (", "raised SyntaxError"),
        ("json.py", "", "the name is taken"),
    ],
)
def test_a_module_that_cannot_be_served_says_why(project, app, source, message):
    project({"flows.py": source, "json.py": ONE})
    with pytest.raises(OrchestratorError, match=message):
        load_graphs(app)
