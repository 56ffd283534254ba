import runpy
import sys

import pytest
from support.cluster import TESTS
from support.provider import Reply


@pytest.fixture
def example(provider, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(TESTS.parent / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_tool_calling(provider, example):
    provider.script(Reply(calls=[("days_between", {"start": "2029-12-01", "end": "2030-01-01"})]), "31 days.")
    assert example("tool_calling.py", "How long?") == "[days_between: 31]\n31 days.\n"
    with pytest.raises(SystemExit, match="answered 400"):
        example("tool_calling.py")


def test_retrieval(provider, example, tmp_path):
    (tmp_path / "trip.md").write_bytes(b"\xef\xbb\xbfThe ferry leaves at {six}.\r\n\r\nBring a coat.\r\n")
    (tmp_path / "food.txt").write_text("Soup is ready.")
    provider.script(lambda body: "At six." if "messages" in body else None)
    for _ in range(2):
        assert (
            example("retrieval.py", tmp_path, "When does the ferry go?") == "Indexed 3 passages.\nAt six.\n"
        )
    system, user = (message["content"] for message in provider.requests[-1].body["messages"])
    assert system.endswith("ids.\n\n[trip.md#1] The ferry leaves at {six}.")
    assert user == "When does the ferry go?"
    with pytest.raises(SystemExit, match="not a folder with"):
        example("retrieval.py", tmp_path / "absent", "When?")
