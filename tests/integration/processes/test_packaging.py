import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from support.commands import orchestrator

ROOT = Path(__file__).parents[3]

FLOWS = """
from orchestrator import END, START, Graph
import orchestrator.workers

graph = Graph(str, str)
graph.add_node("where", lambda _: orchestrator.workers.__file__)
graph.add_edge(START, "where")
graph.add_edge("where", END)
where = graph.compile(name="where")
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_wheel_has_every_file_and_runs_outside_the_checkout(tmp_path):
    source, home, project = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    for folder in ("orchestrator", "workers"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    names = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"orchestrator/{name}" if name.startswith("workers/") else name for name in names}
    assert "orchestrator/py.typed" in packed

    venv.create(home)
    python("-m", "pip", "--python", home / "bin" / "python", "install", "--no-index", "--no-deps", wheel)
    # The dependencies are borrowed. A path in a .pth file does not bring the editable install with it.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    project.mkdir()
    (project / "flows.py").write_text(FLOWS)
    done = orchestrator(
        "run", "-A", "flows.py", "where", '""', command=home / "bin" / "orchestrator", cwd=project
    )
    assert done.stdout.startswith(f'"{packages}/orchestrator/workers/')


def test_importing_orchestrator_loads_no_celery_command_line_or_extra():
    loaded = set(python("-c", "import sys, orchestrator; print(*sys.modules)").split())
    heavy = {"celery", "kombu", "flower", "typer", "fakeredis", "openai", "mcp", "jinja2", "opentelemetry"}
    assert not loaded & (heavy | {"orchestrator.cli", "orchestrator.workers"})
