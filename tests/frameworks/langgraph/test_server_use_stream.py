"""The JavaScript SDK's `useStream`, in React, against a server. `make test-frameworks` installs them."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from support import probe
from support.cluster import TESTS, clean_environment
from support.langgraph_server import sdk_of, served
from support.redis_proxy import Proxy

SCRIPT = Path(__file__).with_name("use_stream") / "page.cjs"
PACKAGES = TESTS.parent / "build/use-stream/node_modules"


class Page:
    def __init__(self, process):
        self._process, self.renders = process, []

    def do(self, *action):
        print(json.dumps(action), file=self._process.stdin, flush=True)

    def shows(self, messages, loading=False, **more):
        wanted = {"messages": messages, "loading": loading, **more}
        for line in self._process.stdout:
            self.renders.append(shown := json.loads(line))
            assert shown["error"] is None
            if shown | wanted == shown:
                return shown
        raise AssertionError(f"The page ended after {self.renders[-3:]}")


@contextmanager
def opened(url, key, **options):
    options = json.dumps({"apiUrl": url, "apiKey": key, "assistantId": "chat", **options})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = ["timeout", "60", "node", SCRIPT, options]
    with subprocess.Popen(command, env=clean_environment(NODE_PATH=PACKAGES), **pipes) as process:
        (page := Page(process)).shows([])
        yield page


def test_a_plain_user_gets_tokens_and_gives_an_approval(server, key_of):
    with opened(server.url, key_of("user")) as page:
        page.do("say", "please hold send")
        page.shows(["please hold send", "PLEASE"], loading=True)
        probe.open_gate("go")
        page.shows(asked := ["please hold send", "PLEASE HOLD SEND"], question={"question": "Send?"})
        page.do("reload")
        page.shows(asked, question={"question": "Send?"}, loads=1)
        page.do("answer", "yes")
        page.shows([*asked, "approved: yes"], question=None)


def test_an_edited_message_makes_a_branch(server, key):
    with opened(server.url, key, fetchStateHistory=True) as page:
        page.do("say", "a")
        page.shows(["a", "A"])
        page.do("say", "b")
        page.shows(["a", "A", "b", "B"])
        page.do("edit", 2, "c")
        page.shows(["a", "A", "c", "C"], branches=[0, 0, 2, 0])


def test_a_stream_goes_on_after_a_broken_connection_and_after_a_reload(server, key_of):
    with (
        Proxy(urlsplit(server.url).port) as proxy,
        opened(f"http://127.0.0.1:{proxy.port}/langgraph", key_of("user"), reconnectOnMount=True) as page,
    ):
        page.do("say", "a b hold c")
        page.shows(["a b hold c", "A B"], loading=True)
        page.do("reload")
        page.shows(["a b hold c", "A B"], loading=True, loads=1)
        proxy.cut()
        probe.open_gate("go")
        page.shows(["a b hold c", "A B HOLD C"], loads=1)
    assert all("A B HOLD C".startswith(reply) for each in page.renders for reply in each["messages"][1:])


def test_the_tokens_of_a_killed_worker_are_dropped(redis_url, namespace, fresh_probe):
    with served(redis_url, namespace, lease_seconds=1) as own, opened(own.url, None) as page:
        page.do("say", "a b hold c")
        thread = page.shows(["a b hold c", "A B"], loading=True)["threadId"]
        own.cluster.add_worker()
        next(node for node in own.cluster.nodes if node.id.startswith("worker")).kill()
        page.shows(["a b hold c"], loading=True)
        probe.open_gate("go")
        page.shows(["a b hold c", "A B HOLD C"])
        assert max(len(each["messages"]) for each in page.renders) == 2 and probe.calls().count("held") == 2
        with sdk_of(own.url, None) as sdk:
            late = list(sdk.runs.join_stream(thread, sdk.runs.list(thread)[0]["run_id"]))
    assert "".join(part.data[0]["content"] for part in late if part.event == "messages") == "A B HOLD C"
    assert [part.event for part in late].count("metadata") == 1
