"""The package as a user gets it: built from a git URL, and installed outside the checkout."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from support.cluster import clean_environment, wait_until
from support.commands import announced_url, assert_nothing_is_left, http, terminal

import orchestrator
from orchestrator.process.settings import DEFAULT_REDIS_URL

ROOT = Path(__file__).parents[3]
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def needed(requirements, extras=()):
    """The distributions that installing these brings."""
    for requirement in map(Requirement, requirements or ()):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement.name
            yield from needed(distribution(requirement.name).requires, requirement.extras)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the wheel and, linked in to spare a download, its dependencies and nothing else."""
    folder = tmp_path_factory.mktemp("installed")
    source, home = folder / "source", folder / "venv"
    shutil.copytree(
        ROOT / "orchestrator", source / "orchestrator", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = {"PATH": os.environ["PATH"]}
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        output_of("git", *command.split(), cwd=source, env=git)
    offline = "--no-index", "--no-build-isolation", "--no-cache-dir"
    output_of(*PIP, "wheel", *offline, "--no-deps", "--wheel-dir", folder, f"git+{source.as_uri()}")
    [wheel] = folder.glob("*.whl")

    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for each in map(distribution, set(needed(project["dependencies"]))):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(each.locate_file(top))
    output_of(*PIP, "--python", home / "bin" / "python", "install", *offline, "--no-compile", wheel)
    variables = {"PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    return SimpleNamespace(files=files, wheel=wheel, packages=packages, variables=variables)


def test_the_wheel_has_every_file(installed):
    with zipfile.ZipFile(installed.wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == set(installed.files)
    assert {"orchestrator/py.typed", "orchestrator/server/console/lib/dom.js"} <= packed


def test_the_readmes_quick_start_works_word_for_word(installed, tmp_path):
    text = (ROOT / "README.md").read_text().partition("\n## Quick start\n")[2].partition("\n## ")[0]
    # tests/docs/test_http.py runs the last block.
    install, graph, run, invoke, printed, submit, _curl = re.findall(r"(?s)```\w+\n(.*?)```", text)
    assert install == "pip install .\n"
    (tmp_path / re.search(r"Save this as `(.*?)`", text)[1]).write_text(graph)

    def shell(command, stdin=None):
        env = clean_environment(**installed.variables)
        return output_of("sh", "-c", command, input=stdin, cwd=tmp_path, env=env)

    where = shell("python -", "import orchestrator; print(orchestrator.__file__)")
    assert where.startswith(str(installed.packages))
    assert shell(run) == re.search(r"It prints `(.*?)`", text)[1] + "\n"
    assert shell("python -", invoke) == printed

    program, *arguments = shlex.split(re.search(r"`(orchestrator dev .*?)`", text)[1])
    with terminal(tmp_path, *arguments, command=program, **installed.variables) as (process, output):
        # Where the usual port is taken, `dev` says what to export.
        export = (
            "" if announced_url(process, output) == DEFAULT_REDIS_URL else re.search("export .*", output())[0]
        )
        assert shell(f"{export}\npython -", submit) == printed
        wait_until(lambda: "flower ready" in output())
        assert http(re.search(r"Flower: +(\S+)", output())[1])[0] == 200
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
        assert_nothing_is_left(process, tmp_path)
        assert "Traceback" not in output()


def test_importing_orchestrator_loads_no_celery_command_line_or_extra():
    listing = "import sys; from orchestrator import *; print(*sys.modules)"
    loaded = set(output_of(sys.executable, "-c", listing).split())
    heavy = {"celery", "kombu", "flower", "typer", "fakeredis", "openai", "mcp", "jinja2", "opentelemetry"}
    assert not loaded & (heavy | {"orchestrator.cli", "orchestrator.workers"})


def test_every_public_name_can_be_the_first_that_is_imported():
    deferred = orchestrator._DEFERRED
    assert "Client" in deferred and all(getattr(orchestrator, name).__name__ == name for name in deferred)
    one_of_each_module = {module: name for name, module in deferred.items()}
    for name in one_of_each_module.values():
        output_of(sys.executable, "-c", f"from orchestrator import {name}")


def test_a_thread_that_outlives_the_main_one_can_be_the_first_to_use_a_client():
    program = (
        "import threading, orchestrator\n"
        "def late(): threading.main_thread().join(); print(orchestrator.Client.__name__)\n"
        "threading.Thread(target=late).start()"
    )
    assert output_of(sys.executable, "-c", program) == "Client\n"
