"""examples/ingestion.py as a user runs it: on worker processes, with the real embedding model."""

import os
import subprocess
import sys

from live.servers import FOLDER
from support.cluster import TESTS, clean_environment

NOTES = {
    "travel.md": "The ferry to the island departs at six in the morning.",
    "kitchen.md": "Knead the dough for ten minutes, then let it rise.",
    "garden.md": "Prune the roses in early spring. " * 100,
}


def test_it_finds_by_meaning_and_a_second_cluster_embeds_only_the_changed_file(tmp_path):
    def run(question):
        command = [sys.executable, TESTS.parent / "examples" / "ingestion.py", "notes", question]
        paths = os.pathsep.join(map(str, [TESTS.parent, FOLDER / "embedding"]))
        env = clean_environment() | {"PYTHONPATH": paths}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        counts, best, *_ = done.stdout.splitlines()
        return counts, best.split()[1]

    (tmp_path / "notes").mkdir()
    for name, text in NOTES.items():
        (tmp_path / "notes" / name).write_text(text)
    assert run("When does my boat leave?") == ("3 embedded, 0 from the cache, 0 failed", "travel.md:")
    assert any((tmp_path / ".orchestrator" / "ingestion" / "blobs").glob("*/*/*/*"))

    (tmp_path / "notes" / "kitchen.md").write_text("Boil an egg for seven minutes.")
    assert run("How do I care for flowers?") == ("1 embedded, 2 from the cache, 0 failed", "garden.md:")
