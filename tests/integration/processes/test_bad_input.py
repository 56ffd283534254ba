import pytest
from support.commands import APP, error_of, in_process, orchestrator
from support.redis_server import RedisServer

from orchestrator.cli.inputs import read_json
from orchestrator.errors import OrchestratorError
from orchestrator.process.log_output import printable, without_passwords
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
