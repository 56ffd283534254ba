"""The layers contract in pyproject.toml refuses an upward import, wherever it is written."""

import re
import shutil
import subprocess
import sys
import tomllib
from itertools import pairwise
from pathlib import Path

import click

ROOT = Path(__file__).parents[2]


def read_layers():
    """The layers from the top down. Each is a list of the modules that stand side by side in it."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (contract,) = (each for each in contracts if each["type"] == "layers")
    return [layer.split(" | ") for layer in contract["layers"]]


def plant(package, module, source):
    """Append source code to a top-level module, or put it in a new file if the module is a package."""
    file = package / module / "planted.py" if (package / module).is_dir() else package / f"{module}.py"
    with file.open("a") as output:
        output.write(f"\n{source}\n")


def test_an_upward_import_in_any_layer_fails_the_linter(tmp_path):
    package = tmp_path / "orchestrator"
    shutil.copytree(ROOT / "orchestrator", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    plain = "import orchestrator.{}"
    imports = {(module, upper[0]): plain for upper, lower in pairwise(read_layers()) for module in lower}
    imports |= {
        ("store", "planner"): plain,
        ("planner", "store"): plain,
        ("values", "store"): "from ..{} import memory",
        ("graph", "coordinator"): "def later():\n    import orchestrator.{}",
        (
            "execution",
            "cli",
        ): "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import orchestrator.{}",
    }
    for (importer, imported), form in imports.items():
        plant(package, importer, form.format(imported))
    plant(package, "without_a_layer", "")

    linter = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(linter, cwd=tmp_path, capture_output=True, text=True, check=False)
    report = " ".join(click.unstyle(result.stdout).split())

    assert result.returncode == 1, result.stdout + result.stderr
    reported = re.findall(r"orchestrator\.(\w+) is not allowed to import orchestrator\.(\w+):", report)
    assert set(imports) - set(reported) == set()
    assert re.search(r"not listed as layers: - orchestrator\.without_a_layer", report)
