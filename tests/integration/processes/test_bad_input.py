import io
import json
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from support.commands import APP, error_of, in_process, orchestrator
from support.redis_server import RedisServer

from orchestrator import Chain, Client, LimitExceeded, RunConflict, limits
from orchestrator.cli.inputs import read_json
from orchestrator.cli.output import as_json
from orchestrator.error_text import without_passwords
from orchestrator.errors import OrchestratorError
from orchestrator.process.log_output import printable
from orchestrator.process.settings import Settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_files_are_read_as_people_save_them(tmp_path, encoding):
    (tmp_path / "in put.json").write_bytes('{\r\n"name": "Zoë"\r\n}\r\n'.encode(encoding))
    assert read_json(f"@{tmp_path}/in put.json") == {"name": "Zoë"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b'"Zo\xeb"', "Save it as UTF-8"),
        (b"[" * 100_000, "nested too deeply|not JSON"),
        (b"[1,\n // two\n 2]", "line 2, column 2, at '// two.*no comments"),
        (b'{"a": {"b": 1, "b": 2}}', "the key 'b' twice"),
    ],
    ids=["empty", "latin-1", "deep", "comment", "repeated key"],
)
def test_a_file_that_is_not_json_says_why(tmp_path, content, message):
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(OrchestratorError, match=message):
        read_json(f"@{tmp_path}/input")


@pytest.mark.parametrize("filling", [b"x", b" ", b"\0"])
def test_an_endless_input_is_refused_without_being_read_whole(monkeypatch, filling):
    class Endless(io.RawIOBase):
        given = 0

        def read(self, size=-1):
            assert size > 0 and self.given <= 4 * limits.MAX_VALUE_BYTES
            self.given += size
            return filling * size

    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 2**21)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=Endless()))
    with pytest.raises(LimitExceeded, match="Standard input is too large"):
        read_json("-")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_files_layout_does_not_count_towards_the_size_limit(monkeypatch, tmp_path, encoding):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1000)
    (tmp_path / "fits").write_text(json.dumps(["éa"] * 120, indent=2), encoding)
    (tmp_path / "large").write_text(json.dumps("x" * 1000), encoding)
    assert (tmp_path / "fits").stat().st_size > 1000 and read_json(f"@{tmp_path}/fits") == ["éa"] * 120
    with pytest.raises(LimitExceeded, match="large' is too large: the limit for one value is 1,000 bytes"):
        read_json(f"@{tmp_path}/large")


@dataclass
class Holder:
    value: object


class Model(BaseModel):
    value: object


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (10**5000, hex(10**5000)),
        ({"a\ud800": "b\udfff"}, {"a\ud800": "b\udfff"}),
        ({10**5000: 1, (1, "a"): 2, None: 3, b"\xff": 4}, {hex(10**5000): 1, "1,a": 2, "None": 3, "_w==": 4}),
        ({float("nan")}, ["NaN"]),
        (PurePosixPath("a\udcff"), "a\udcff"),
        (date(2026, 1, 2), "2026-01-02"),
    ],
    ids=["digits", "surrogates", "keys", "nan", "path", "date"],
)
def test_odd_values_are_printed_as_json(value, shown):
    assert json.loads(as_json([value, Holder(value)])) == [shown, {"value": shown}]
    assert list(json.loads(as_json(Model(value=value)))) == ["value"]


def test_a_submission_with_a_huge_int_can_be_repeated():
    graph = Chain(int, int).append(int.bit_length).compile(name="bits")
    with Client.local(graph) as client:
        assert [client.submit(graph, 2**20000, run_id="a").result(30) for _ in range(2)] == [20001] * 2
        with pytest.raises(RunConflict):
            client.submit(graph, 2**20001, run_id="a")


def test_a_flag_beats_a_variable_and_settings_survive_the_environment(monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_WINDOW", "5")
    monkeypatch.setenv("ORCHESTRATOR_CONCURRENCY", "6")
    monkeypatch.setenv("ORCHESTRATOR_NAMESPACE", "")
    settings = Settings.read(window=7, concurrency=None, task_events=False)
    assert (settings.window, settings.concurrency, settings.namespace) == (7, 6, "orchestrator")
    for name, value in settings.environment().items():
        monkeypatch.setenv(name, value)
    assert Settings.read().model_dump() == settings.model_dump()


def test_text_is_made_safe_to_print():
    assert printable("a\x1b[2J\r\x9b\u202eé\n") == "a\\x1b[2J\\r\\x9b\\u202eé\n"
    text = "at redis://me:p@ss@host:1/0 or unix:///s?password=x&db=1, not http://host:80/a"
    assert (
        without_passwords(text)
        == "at redis://me:***@host:1/0 or unix:///s?password=***&db=1, not http://host:80/a"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["graph", "draw", "-A", "absent"], "no module 'absent'"),
        (
            ["worker", "-A", APP, "-c", "0"],
            "--concurrency (ORCHESTRATOR_CONCURRENCY): Input should be greater",
        ),
        (["graph", "draw", "-A", APP, "absent"], "no graph named 'absent'. It has: letters"),
        (["run", "-A", APP, "echo", "some text"], "Text needs double quotes"),
        (["run", "-A", APP, "echo", "@absent.json"], "'absent.json' cannot be read"),
        (["graph", "draw", "-A", APP], "Name one of the graphs"),
    ],
)
def test_a_mistake_is_one_line(redis_url, arguments, message):
    assert message in error_of(in_process(*arguments, ORCHESTRATOR_REDIS_URL=redis_url))


@pytest.mark.parametrize("command", [["worker"], ["coordinator"], ["run", "echo", "1"]])
def test_a_wrong_password_is_one_line_that_hides_it(command):
    with RedisServer("--requirepass", "right") as server:
        url = server.url.replace("//", "//:hunter2@")
        line = error_of(orchestrator(*command, "--redis-url", url, ORCHESTRATOR_APP=APP), code=4)
    assert f":***@127.0.0.1:{server.port}" in line
    assert "hunter2" not in line


def test_draw_prints_mermaid():
    done = in_process("graph", "draw", "-A", APP, "letters")
    assert done.stdout.startswith("flowchart")
    assert "length" in done.stdout
