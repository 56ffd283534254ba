"""The commands in deploy/ start, with the variables that their files give them, and answer their probes.

Nothing here runs a container or systemd. Addresses and ports are replaced with free ones on loopback.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from support.cluster import Cluster, wait_until
from support.commands import APP, COMMAND, http
from support.redis_server import RedisServer

from orchestrator.cli.serving import DRAIN_SECONDS
from orchestrator.process.broker import queue_key
from orchestrator.process.lanes import tokens_key
from orchestrator.process.settings import Settings, variable

DEPLOY = Path(__file__).parents[3] / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE = dict(re.findall(r"(ORCHESTRATOR_\w+)=(\S+)", DOCKERFILE))
ROLES = ("coordinator", "worker", "flower", "server")


def compose():
    """Redis's flags, and for each role its arguments, its variables and the paths that are probed."""
    given = {"REDIS_PASSWORD": "secret", "FLOWER_PASSWORD": "sesame", "APP": APP, "APP_FOLDER": "."}
    text = (DEPLOY / "compose.yaml").read_text()
    text = re.sub(r"\$\{(\w+):[?-](.*?)\}", lambda match: given.get(match[1], match[2]), text)
    services = yaml.safe_load(text)["services"]
    return services["redis"]["command"][1:], [
        (
            each["command"],
            IMAGE | each["environment"],
            re.findall(r":\d+(/\w+)", each["healthcheck"]["test"][-1]),
        )
        for each in map(services.get, ROLES)
    ]


def manifest(name, kind):
    documents = yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())
    return next(each for each in documents if each["kind"] == kind)


def kubernetes():
    secrets = {"redis-password": "secret", "flower-login": "admin:sesame"}
    [config] = manifest("kustomization", "Kustomization")["configMapGenerator"]

    def container(name, kind="Deployment"):
        [spec] = manifest(name, kind)["spec"]["template"]["spec"]["containers"]
        env = IMAGE | dict(pair.split("=") for pair in config["literals"])

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)

        for each in spec["env"]:
            value = each.get("value") or secrets[each["valueFrom"]["secretKeyRef"]["key"]]
            env[each["name"]] = expand(value)
        probes = re.findall(r'"httpGet": {"path": "(.*?)"', json.dumps(spec))
        return list(map(expand, spec["args"])), env, probes

    return container("redis", "StatefulSet")[0][1:], list(map(container, ROLES))


def systemd():
    folder = DEPLOY / "systemd"
    env = dict(re.findall(r"(?m)^(\w+)=(.*)", (folder / "orchestrator.env").read_text()))
    units = [next(folder.glob(f"orchestrator-{role}*.service")).read_text() for role in ROLES]
    commands = [shlex.split(re.search(r"(?m)^ExecStart=(.*)", unit)[1]) for unit in units]
    return ["--requirepass", "PASSWORD"], [(command[1:], env, []) for command in commands]


@pytest.mark.parametrize("deployment", [compose, kubernetes, systemd])
def test_the_processes_start_and_run_a_graph(deployment):
    flags, roles = deployment()
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(*flags))

        def local(text):
            text = re.sub(r"@[\w.]+:6379", f"@127.0.0.1:{server.port}", text).replace("0.0.0.0", "127.0.0.1")
            return re.sub(r"(946[34]|5555|8000)$", "0", text)

        url = local(roles[0][1]["ORCHESTRATOR_REDIS_URL"])
        cluster = stack.enter_context(Cluster(APP, url, "orchestrator"))
        for role, (arguments, env, _) in zip(ROLES, roles, strict=True):
            assert {name for name in env if "ORCHESTRATOR" in name} <= set(
                map(variable, Settings.model_fields)
            )
            env = {name: local(value) for name, value in env.items()} | {"ORCHESTRATOR_APP": APP}
            cluster.start(role, [COMMAND, *map(local, arguments)], env)

        for node, (_, _, probes) in zip(cluster.nodes, roles, strict=True):
            [ready] = wait_until(lambda node=node: node.logs(f"{node.id} ready"))
            for path in probes:
                assert http((ready["address"] if node.id == "flower" else node.monitor) + path)[0] == 200

        [ready] = cluster.nodes[-1].logs("server ready")
        api = f"http://127.0.0.1:{ready['port']}/v1"
        key = cluster.client().keys.create("first", role="admin")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        assert http(f"{api}/graphs/letters/runs", b'{"input": "ab c", "run_id": "a"}', headers)[0] == 201
        assert json.loads(http(f"{api}/runs/a/result?wait=50", None, headers)[1])["result"] == 3


def test_a_server_is_reachable_and_is_not_killed_before_it_has_drained():
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["server"]
    template = manifest("server", "Deployment")["spec"]["template"]
    [container] = template["spec"]["containers"]
    unit = (DEPLOY / "systemd" / "orchestrator-server.service").read_text()
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert int(service["stop_grace_period"].removesuffix("s")) > DRAIN_SECONDS
    assert template["spec"]["terminationGracePeriodSeconds"] - pause > DRAIN_SECONDS
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > DRAIN_SECONDS

    routing = manifest("server", "Service")["spec"]
    assert routing["selector"] == template["metadata"]["labels"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert container["args"][1:] == ["--host=0.0.0.0", f"--port={ports[routing['ports'][0]['targetPort']]}"]
    assert service["command"][1:] == ["--host=0.0.0.0", f"--port={service['ports'][0].split(':')[-1]}"]
    assert "server.yaml" in manifest("kustomization", "Kustomization")["resources"]


def test_the_autoscaler_watches_the_lists_that_hold_the_backlog():
    *triggers, _ = manifest("autoscaler", "ScaledObject")["spec"]["triggers"]
    queue = Settings.model_fields["namespace"].default, "default"
    assert [each["metadata"]["listName"] for each in triggers] == [queue_key(*queue), tokens_key(*queue)]


SLOW_APP = """
import os, pathlib
from support.cluster import wait_until
from support.process_graphs import letters

print("pid", os.getppid() or os.getpid(), flush=True)  # A coordinator imports the app in a child.
wait_until(pathlib.Path(__file__).with_suffix(".go").exists)
"""


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_containers_first_process_ends_on_a_sigterm_that_comes_while_it_starts(role, cluster, tmp_path):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("This machine allows no PID namespace")
    app = tmp_path / "slow.py"
    app.write_text(SLOW_APP)
    parent = cluster.start(role, [*unshare, COMMAND, role, "-A", str(app)])
    wait_until(lambda: "pid 1" in parent.output())
    os.kill(int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()), signal.SIGTERM)
    app.with_suffix(".go").touch()
    assert parent.wait() in (0, 128 + signal.SIGTERM)


def test_the_image_copies_what_exists_and_does_not_run_as_root():
    copied = [name for line in re.findall(r"(?m)^COPY (?!--)(.*)", DOCKERFILE) for name in line.split()[:-1]]
    assert set(copied) == set(re.findall(r"!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text()))
    assert all((DEPLOY.parent / name).exists() for name in copied)
    assert int(re.findall(r"(?m)^USER (.*)", DOCKERFILE)[-1]) > 0
