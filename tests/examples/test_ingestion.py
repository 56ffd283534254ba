"""The pipeline with a stand-in for the model. tests/live/test_ingestion.py has the real one."""

import runpy
import zlib
from pathlib import Path

import numpy as np
import pytest

from orchestrator import Client, testing

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ingestion.py"))


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    return folder


@pytest.fixture
def embedded():
    return []


@pytest.fixture
def ask(tmp_path, notes, embedded):
    def bag_of_words(text):
        embedded.append(text)
        counts = np.bincount([zlib.crc32(word.encode()) % 512 for word in text.split()], minlength=512)
        return counts / np.linalg.norm(counts)

    with Client.local(
        EXAMPLE["ingest"],
        EXAMPLE["search"],
        resources={EXAMPLE["model"]: bag_of_words},
        blob_url=(tmp_path / "blobs").as_uri(),
        blob_threshold=2048,
    ) as client:
        yield lambda question: list(EXAMPLE["report"](client, str(notes), question))


def test_a_second_run_embeds_only_what_has_changed(ask, notes, embedded, tmp_path):
    for name in ("ferry", "train", "bus", "tram"):
        (notes / f"{name}.md").write_text(f"The {name} leaves at six")
    assert ask("ferry")[:2] == [
        "4 embedded, 0 from the cache, 0 failed",
        "0.45  ferry.md: The ferry leaves at six",
    ]
    sizes = [file.stat().st_size for file in (tmp_path / "blobs").rglob("*") if file.is_file()]
    assert sizes.count(512 * 8) == 4

    (notes / "bus.md").write_text("No bus today")
    (notes / "ferry.md").rename(notes / "boat.md")
    (notes / "tram.md").unlink()
    (notes / "photo.txt").write_bytes(bytes(range(256)) * 4)
    embedded.clear()
    counts, failure, *hits = ask("ferry")
    assert set(embedded) == {"No bus today", "ferry"}
    assert (counts, failure) == (
        "1 embedded, 2 from the cache, 1 failed",
        "Failed: photo.txt: It is not text.",
    )
    assert hits[0] == "0.45  boat.md: The ferry leaves at six" and "tram" not in "".join(hits)


def test_files_are_read_as_people_save_them(ask, notes):
    text = "Le café ouvre à neuf heures, et la crêperie à côté ferme très tôt."
    (notes / "a.MD").write_bytes(text.replace(", ", ",\r\n").encode("utf-8-sig"))
    (notes / "b.txt").write_bytes(text.encode("utf-16"))
    (notes / "c.txt").write_bytes(text.replace("é", "e\u0301").encode())
    (notes / "empty.txt").touch()
    (notes / "._a.md").write_text("hidden")
    counts, *hits = ask(text)
    assert counts == "4 embedded, 0 from the cache, 0 failed"
    assert sorted(hits) == [f"1.00  {name}: {text}" for name in ("a.MD", "b.txt", "c.txt")]


def test_a_file_that_changes_after_the_scan_is_not_cached_under_its_old_hash(notes):
    (notes / "a.md").write_text("before")
    [file] = EXAMPLE["scan"](str(notes), testing.context(state=EXAMPLE["Job"]()))
    (notes / "a.md").write_text("after")
    with pytest.raises(ValueError, match="changed during the run"):
        EXAMPLE["embed"](file, testing.context())
