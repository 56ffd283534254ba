import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import redis
from support.cluster import wait_until

from orchestrator import GraphError
from orchestrator.ai import Agent, Filesystem, LocalFiles, RedisFiles, Shell, ToolError
from orchestrator.ai.agents.files import matcher
from orchestrator.ai.testing import ScriptedModel, tool_call
from orchestrator.ai.tools import as_result
from orchestrator.testing import context

NOTES = "# Trip\n\nThe café opens at six.\nBring a coat.\n"


def caller(backend, **options):
    """Calls the tools as a task does, and gives what the model would read."""
    tools = {each.name: each for each in Filesystem(backend, **options).tools}

    def call(name, **arguments):
        try:
            result = as_result(tools[name].run(tool_call(name, **arguments), context()))
        except ToolError as error:
            return f"Error: {error}"
        return result.text or result.content

    return call


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def local(root):
    return caller(LocalFiles(root))


@pytest.fixture
def in_redis(redis_url, namespace):
    with closing(RedisFiles(redis_url, namespace=namespace, ttl=500)) as backend:
        yield backend


@pytest.fixture(params=["local", "redis"])
def backend(request, root):
    return LocalFiles(root) if request.param == "local" else request.getfixturevalue("in_redis")


@pytest.fixture
def call(backend):
    call = caller(backend)
    files = {"notes.md": NOTES, "src/a.py": "one\ntwo\nthree\ntwo\n", "/src/deep/B.PY": "Two\n"}
    for path, content in files.items():
        assert call("write_file", file_path=path, content=content) == f"Wrote {path}."
    return call


def test_ls_and_glob(call):
    assert call("ls") == "notes.md\nsrc/"
    assert call("ls", path="/src/deep/../") == "a.py\ndeep/"
    assert call("ls", path="absent") == call("glob", pattern="*.py") == "No files."
    assert call("glob", pattern="**/*.py") == "src/a.py\nsrc/deep/B.PY"
    assert call("glob", pattern="*.{py,md}", path="src") == "src/a.py"


def test_read_file_shows_a_window_and_how_to_go_on(call):
    assert call("read_file", file_path="src/a.py", offset=2, limit=2) == (
        "     2\ttwo\n     3\tthree\n[The file has 4 lines. Go on with offset=4.]"
    )
    assert call("read_file", file_path="src/a.py", offset=9) == "The file has 4 lines."
    call("write_file", file_path="wide", content="x" * 2000 + "end\n" + ("y" * 1000 + "\n") * 100)
    page = call("read_file", file_path="wide")
    assert "[Line cut. Go on with offset=1, limit=1, column=2001.]" in page
    assert len(page) < 61_000 and page.endswith("Go on with offset=59.]")
    assert call("read_file", file_path="wide", limit=1, column=2001).startswith("     1\tend\n")


def test_what_cannot_be_done_is_told_without_the_workers_path(call, root):
    refusals = [
        call("read_file", file_path="absent"),
        call("read_file", file_path="src"),
        call("read_file", file_path="a\0b"),
        call("read_file", file_path="../notes.md"),
        call("read_file", file_path="notes.md", offset=0),
        call("ls", path="notes.md"),
        call("write_file", file_path="src", content=""),
        call("write_file", file_path="/", content=""),
        call("write_file", file_path="notes.md/inner", content=""),
        call("edit_file", file_path="absent", old_string="a", new_string="b"),
        call("grep", pattern="("),
    ]
    assert [each for each in refusals if not each.startswith("Error: ") or str(root) in each] == []
    assert refusals[0] == "Error: 'absent': No such file or directory."


def test_edit_file(call):
    def edit(old, new, **more):
        return call("edit_file", file_path="src/a.py", old_string=old, new_string=new, **more)

    assert "must not be empty" in edit("", "x") and "must differ" in edit("one", "one")
    assert "is not in the file" in edit("four", "x") and "2 times" in edit("two", "x")
    assert "other white space" in edit("one two", "x")
    assert edit("one\ntwo", r"\1") == edit("t", "T", replace_all=True) == "Edited src/a.py."
    assert call("read_file", file_path="src/a.py") == "     1\t\\1\n     2\tThree\n     3\tTwo"


def test_parallel_edits_of_one_file_all_count(call):
    call("write_file", file_path="f", content="abcdefgh")
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda c: call("edit_file", file_path="f", old_string=c, new_string=c.upper()), "abcdefgh"
            )
        )
    assert call("read_file", file_path="f") == "     1\tABCDEFGH"


def test_grep(call):
    assert call("grep", pattern="^two$", ignore_case=True, type="python") == "src/a.py\nsrc/deep/B.PY"
    assert call("grep", pattern="o", glob="a.*", output_mode="count") == "src/a.py:3"
    assert call("grep", pattern="three", path="src/a.py", output_mode="content", before=1) == (
        "src/a.py-2-two\nsrc/a.py:3:three"
    )
    spanning = {"pattern": "one.*three", "output_mode": "content", "line_numbers": False}
    assert call("grep", **spanning, multiline=True, offset=1, head_limit=1) == "src/a.py:two"
    assert call("grep", **spanning) == "No matches."


def test_a_pattern_that_backtracks_for_ever_is_stopped(local, root, monkeypatch):
    monkeypatch.setattr(matcher, "SECONDS_PER_FILE", 0.02)
    (root / "f").write_text("word" * 30)
    assert "in 'f' took too long" in local("grep", pattern=r"(\w+ ?)+:")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: unicodedata.normalize("NFD", text).encode(),
    ],
    ids=["notepad", "cr", "utf-16", "nfd"],
)
def test_a_file_as_people_save_it_works_like_a_clean_one_and_keeps_its_form(save, local, root):
    (file := root / unicodedata.normalize("NFD", "Málaga 2.MD")).write_bytes(save(NOTES))
    shown = unicodedata.normalize("NFC", local("read_file", file_path="Málaga 2.MD"))
    assert shown == "     1\t# Trip\n     2\t\n     3\tThe café opens at six.\n     4\tBring a coat."
    assert local("grep", pattern=r"^#|café.*\.$", glob="Má*.md", output_mode="count") == f"{file.name}:2"
    old, new = "café opens at six.\nBring", "bar opens.\n\nWear"
    local("edit_file", file_path="Málaga 2.MD", old_string=old, new_string=new)
    assert file.read_bytes() == save(NOTES.replace(old, new))


def test_another_encoding_is_named_and_never_damaged(local, root):
    (file := root / "old.txt").write_bytes(NOTES.encode("cp1252"))
    assert "bytes that are not UTF-8" in local("read_file", file_path="old.txt")
    assert "not UTF-8" in local("edit_file", file_path="old.txt", old_string="coat", new_string="béret")
    local("edit_file", file_path="old.txt", old_string="coat", new_string="hat")
    assert file.read_bytes() == NOTES.replace("coat", "hat").encode("cp1252")


def test_binary_files_pipes_and_media(local, root):
    (root / "a.png").write_bytes(b"\x89PNG\0word")
    (root / "empty").touch()
    os.mkfifo(root / "pipe")
    assert "is not text" in local("read_file", file_path="a.png")
    assert "not a regular file" in local("read_file", file_path="pipe")
    assert local("read_file", file_path="empty") == "The file is empty."
    assert local("grep", pattern="word") == "No matches."
    (image,) = caller(LocalFiles(root), media=True)("read_file", file_path="a.png")
    assert (image.kind, image.mime_type) == ("image", "image/png")


def test_no_path_or_link_leaves_the_root(local, root, tmp_path):
    (private := tmp_path / "root-private").mkdir()
    (private / "key").write_text("secret")
    (root / "inside").write_text("public")
    links = {
        "file": private / "key",
        "folder": private,
        "new": private / "new",
        "loop": "loop",
        "ok": "inside",
    }
    for name, target in {**links, "detour": "loop/../file"}.items():
        (root / name).symlink_to(target)
    for path in ("file", "folder/key", "new", "folder/a/b", "detour", "../root-private/key", "a/../../key"):
        assert "outside the folder" in local("read_file", file_path=path)
        assert "outside the folder" in local("write_file", file_path=path, content="x")
        assert "outside the folder" in local("edit_file", file_path=path, old_string="s", new_string="x")
    assert "No such file" in local("read_file", file_path=str(private / "key"))
    assert "outside" in local("ls", path="folder") and "outside" in local("glob", pattern="*", path="folder")
    assert local("glob", pattern="**") == local("grep", pattern="public|secret") == "inside\nok"
    assert local("glob", pattern="../**") == "No files."
    assert [(each.name, each.read_text()) for each in private.iterdir()] == [("key", "secret")]


def test_an_edit_keeps_the_mode_and_the_link(local, root):
    (script := root / "run.sh").write_text("one")
    script.chmod(0o750)
    (root / "link").symlink_to("run.sh")
    local("edit_file", file_path="link", old_string="one", new_string="two")
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("two", 0o750)
    assert local("ls") == "link\nrun.sh"


def test_redis_files_belong_to_a_thread_or_a_run_and_expire(in_redis, runner, redis_url, namespace):
    def script(messages, _):
        if messages[-1].role == "tool":
            return messages[-1].text
        name = messages[-1].text
        return tool_call("ls") if name == "ls" else tool_call("write_file", file_path=name, content="x")

    agents = runner(Agent("a", ScriptedModel(script), middleware=[Filesystem(in_redis)]))
    (alone := agents.run("mine")).result()
    agents.run("ours", thread="t:1").result()
    listings = [agents.run("ls", thread=thread).result().text for thread in ("t:1", "t", None)]
    assert listings == ["ours", "No files.", "No files."]
    assert in_redis.of_run(alone.id).read("mine") == in_redis.of_thread("a", "t:1").read("ours") == b"x"
    in_redis.of_run(alone.id).delete()
    with redis.Redis.from_url(redis_url) as connection:
        tree, writes = sorted(connection.keys(f"{namespace}:*"))
        assert tree == f"{namespace}:files:thread:a:t%3A1".encode()
        assert 0 < connection.ttl(tree) <= 500 and 0 < connection.ttl(writes) <= 500


@pytest.mark.parametrize("queue", [None, "disk"])
def test_a_large_result_goes_to_a_file(queue, root, runner, streams):
    report = "".join(f"line {number}\n" for number in range(500))

    def fetch():
        return report

    def read(messages, _):
        return tool_call("read_file", file_path=messages[-1].text.split("the file ")[1].split(":")[0])

    model = ScriptedModel([tool_call("fetch"), read, "Done."])
    files = Filesystem(LocalFiles(root, queue=queue), offload_bytes=1000)
    run = runner(Agent("a", model, [fetch], middleware=[files])).run("Go", stream=streams)
    run.result()
    _, _, notice, _, page = (message.text for message in model.calls[2].messages)
    assert notice.endswith("line 9") and page.endswith("line 499")
    assert run.state().messages[2].text == notice
    assert [file.read_text() for file in root.rglob("*.txt")] == [report]


def test_tools_can_be_renamed_and_execute_is_off_unless_asked_for(root):
    tools = Filesystem(LocalFiles(root), names={"ls": "dir", "write_file": None, "edit_file": None}).tools
    assert [each.name for each in tools] == ["dir", "read_file", "glob", "grep"]
    for backend, options, complaint in [
        (root, {}, "needs LocalFiles"),
        (RedisFiles(), {"execute": True}, "needs a folder"),
        (LocalFiles(root), {"names": {"cat": "x"}}, "no tool 'cat'"),
    ]:
        with pytest.raises(GraphError, match=complaint):
            Filesystem(backend, **options)


def test_execute_gives_errors_and_the_exit_code_and_no_keys(root, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    call = caller(LocalFiles(root), execute=Shell(env={"A": "1"}, allow=lambda command: "rm" not in command))
    assert call("execute", command='pwd; echo "$A$OPENAI_API_KEY" >&2; cat') == f"{root}\n1"
    assert call("execute", command="exit 3") == "[Exit code 3.]"
    assert call("execute", command="rm x") == "Error: That command is not allowed."


def test_an_async_allow_can_refuse_a_command(root):
    async def allow(command):
        return "touch" not in command

    model = ScriptedModel([[tool_call("execute", command=each) for each in ("echo a", "touch b")], "Done."])
    Agent("a", model, middleware=[Filesystem(LocalFiles(root), execute=Shell(allow=allow))]).invoke("Go")
    assert [each.text for each in model.calls[1].messages[2:]] == ["a", "Error: That command is not allowed."]


def test_execute_caps_output_and_time_and_leaves_no_process(root):
    capped = caller(LocalFiles(root), execute=Shell(max_output=4))
    assert capped("execute", command="yes | head -c 200004") == "y\ny\n[Output cut: 200,000 more bytes.]"
    timed = caller(LocalFiles(root), execute=Shell(timeout=0.5))
    pid, ending = timed("execute", command="sleep 60 & echo $!; wait").split("\n")
    assert ending == "[Stopped after 0.5 s.]"

    def gone():
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    wait_until(gone, timeout=10)


def test_a_cancel_ends_a_command(root):
    Shell(timeout=3600).run("sleep 20; touch late", root, context(cancelled=True))
    assert not (root / "late").exists()
