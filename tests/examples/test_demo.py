import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from support.commands import orchestrator

from orchestrator import testing

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


@pytest.mark.parametrize("with_redis", [True, False])
def test_the_demo_answers_on_two_workers(with_redis, tmp_path):
    done = orchestrator(DEMO, command=sys.executable, PATH=os.environ["PATH"] if with_redis else tmp_path)
    assert done.returncode == 0
    assert len(set(re.findall(r"rank +on .*pid (\d+)", done.stdout))) == 2
    assert "Searching again" in done.stdout
    assert re.search(r"chaining can be explicitly suppressed.*\[1\]", done.stdout)
    assert "[1] pydoc raise" in done.stdout


def test_the_demo_reads_a_folder_as_people_save_it(tmp_path):
    (tmp_path / "trips").mkdir()
    (tmp_path / "trips" / "Ferry.MD").write_bytes(
        b"\xef\xbb\xbfThe ferry leaves at six.\r\n\r\nBring a coat.\r\n"
    )
    (tmp_path / "latin.txt").write_bytes(b"Caf\xe9 opens at nine.")
    (tmp_path / "._Ferry.md").write_text("The ferry leaves, hidden.")
    (tmp_path / "mac.txt").write_text("Zoe\u0308 has the key.", "utf-8")
    (tmp_path / "other.txt").write_text("It's Tom's.")
    demo = runpy.run_path(str(DEMO))
    ask = lambda text: demo["search"].invoke({"text": text, "folder": str(tmp_path)})  # noqa: E731
    assert ask("When does the ferry leave?") == "The ferry leaves at six. [1]\n\n[1] trips/Ferry.MD\n"
    assert ask("zebras") == "Nothing in the text matches the question.\n"
    assert ask("Zo\xeb's key").endswith("[1]\n\n[1] mac.txt\n")
    ctx = testing.context()
    assert len([text for n in range(6) for text in demo["documents"](str(tmp_path), n, ctx)]) == 3
    assert ctx.emitted == ["Skipped latin.txt, which is not UTF-8. Save it as UTF-8 to search it."]


def test_the_demo_refuses_a_folder_without_text(tmp_path):
    done = orchestrator(DEMO, "--folder", tmp_path / "absent", command=sys.executable)
    assert done.returncode == 2 and "absent' is not a folder with" in done.stderr
