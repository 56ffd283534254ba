"""Real servers behind TLS, behind Sentinel and in cluster mode.

`Sentinels` and `RedisCluster` have the same methods, and each of those may be called again and again:

with Sentinels() as setup:  # Or RedisCluster(namespace).
    client = Client(setup.url)
    setup.fail_over()  # A planned failover. It returns when the old primary is a replica.
    setup.crash()  # Kills the primary, and brings it back as a replica of its successor.
    setup.hang()  # Freezes the primary, and thaws it once it has a successor.
"""

import re
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry
from support.redis_server import RedisServer, free_port
from support.redis_store import until

PASSWORD, SENTINEL_PASSWORD = "hunter2", "hunter3"


def tls_files(folder):
    """Gives a server's arguments, and a URL's options whose last names the server's authority."""
    key, cert = folder / "key.pem", folder / "cert.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    arguments = "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert
    return arguments, f"ssl_certfile={cert}&ssl_keyfile={key}&ssl_ca_certs={cert}"


@contextmanager
def behind_tls(folder):
    """Gives a URL with a client certificate."""
    (arguments, options), port = tls_files(folder), free_port()
    with RedisServer("--tls-port", port, *arguments):
        yield f"rediss://127.0.0.1:{port}/0?{options}"


def command(server, *words, password=PASSWORD):
    """One command to one given server. The reply is as Redis gave it."""
    options = {"password": password, "decode_responses": True, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
    connection = redis.Connection("127.0.0.1", server.port, socket_timeout=30, **options)
    try:
        connection.send_command(*words)
        return connection.read_response()
    finally:
        connection.disconnect()


def eventually(condition):
    """Wait for a condition that may raise while servers start, load or change roles."""

    def attempt():
        with suppress(redis.RedisError):
            return condition()

    return until(attempt, 90, pause=0.03)


def follows(replica, primary):
    """A primary holds back its writes from a new replica until that has acknowledged something."""
    connected = command(replica, "ROLE")[:4] == ["slave", "127.0.0.1", primary.port, "connected"]
    return connected and re.search(
        rf"port={replica.port},state=online,offset=[1-9]", command(primary, "INFO")
    )


class _Setup:
    """`group` is the primary that serves the namespace and its replicas, in no order."""

    def __init__(self, extra_args):
        self._stack, self._extra_args = ExitStack(), extra_args

    def _start(self, *args):
        access = "--requirepass", PASSWORD, "--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0
        access += "--repl-ping-replica-period", 1
        return self._stack.enter_context(RedisServer(*access, *args, *self._extra_args))

    @property
    def replicas(self):
        primary = self.primary
        return [server for server in self.group if server is not primary]

    def crash(self):
        self.bring_back(self.kill_primary())

    def hang(self):
        (old := self.primary).process.send_signal(signal.SIGSTOP)
        self.wait_for_successor(old)
        old.process.send_signal(signal.SIGCONT)
        self.demote(old)

    def kill_primary(self):
        """Kill the primary, and give it once a replica has taken its place."""
        (old := self.primary).kill()
        self.wait_for_successor(old)
        return old

    def wait_for_successor(self, old):
        eventually(lambda: (new := self.primary) is not old and command(new, "ROLE")[0] == "master")

    def bring_back(self, server):
        server.restart()
        eventually(lambda: command(server, "PING"))
        self.demote(server)

    def demote(self, server):
        """Wait until a former primary has become a replica."""
        self.settle()

    def settle(self):
        """Wait until every replica has the primary's data, and could be promoted."""
        eventually(
            lambda: all(follows(replica, self.primary) for replica in self.replicas) and self._agreed()
        )

    def close(self):
        self._stack.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()


class Sentinels(_Setup):
    """A primary, its replicas and their sentinels. The URL's first sentinel is dead.

    `extra_args` go to the primary and the replicas.
    """

    def __init__(self, *extra_args, replicas=1, sentinels=1, down_after=1.0):
        super().__init__(extra_args)
        with self._stack:
            self.group = [self._start() for _ in range(1 + replicas)]
            first = self.group[0]
            for replica in self.group[1:]:
                command(replica, "REPLICAOF", "127.0.0.1", first.port)
                eventually(lambda replica=replica: follows(replica, first))
            config = (
                f"sentinel monitor main 127.0.0.1 {first.port} {sentinels // 2 + 1}\n"
                f"sentinel auth-pass main {PASSWORD}\nrequirepass {SENTINEL_PASSWORD}\n"
                f"sentinel down-after-milliseconds main {int(down_after * 1000)}\n"
                "sentinel failover-timeout main 3000\n"
            )
            self.sentinels = [
                self._stack.enter_context(RedisServer("--sentinel", config=config)) for _ in range(sentinels)
            ]
            dead = self._stack.enter_context(socket.socket())
            dead.bind(("127.0.0.1", 0))
            ports = [dead.getsockname()[1], *(sentinel.port for sentinel in self.sentinels)]
            hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
            self.url = f"sentinel://:{PASSWORD}@{hosts}/main/1?sentinel_password={SENTINEL_PASSWORD}"
            self.settle()
            self._stack = self._stack.pop_all()

    def ask(self, *words, sentinel=None):
        return command(sentinel or self.sentinels[-1], "SENTINEL", *words, password=SENTINEL_PASSWORD)

    @property
    def primary(self):
        port = int(self.ask("GET-MASTER-ADDR-BY-NAME", "main")[1])
        return next(server for server in self.group if server.port == port)

    def promote(self):
        """Have a replica promoted, and give the old primary, which still takes writes."""
        old = self.primary
        eventually(lambda: self.ask("FAILOVER", "main"))
        self.wait_for_successor(old)
        return old

    def fail_over(self):
        self.demote(self.promote())

    def demote(self, server):
        """Do what Sentinel would do some ten seconds later."""
        command(server, "REPLICAOF", "127.0.0.1", self.primary.port)
        self.settle()

    def _agreed(self):
        def states(sentinel, verb):
            reply = self.ask(verb, "main", sentinel=sentinel)
            return [
                dict(zip(each[::2], each[1::2], strict=True))
                for each in (reply if verb != "MASTER" else [reply])
            ]

        for sentinel in self.sentinels:
            [primary], replicas = states(sentinel, "MASTER"), states(sentinel, "REPLICAS")
            seen = primary["flags"], int(primary["port"]), int(primary["num-other-sentinels"])
            if seen != ("master", self.primary.port, len(self.sentinels) - 1):
                return False
            if [replica["flags"] for replica in replicas] != ["slave"] * (len(self.group) - 1):
                return False
        return True


class RedisCluster(_Setup):
    """Three primaries, each with its replicas. The methods act on the primary that serves `namespace`.

    The URL names a replica of a primary that does not serve it at first. `extra_args` go to every node.
    """

    def __init__(self, namespace, *extra_args, replicas=1, node_timeout=1.5):
        super().__init__(extra_args)
        self.slot = key_slot(namespace.encode())
        with self._stack:
            options = "--cluster-enabled", "yes", "--cluster-node-timeout", int(node_timeout * 1000)
            # A replica must be eligible however often it is struck, and must stay with its own primary.
            options += "--cluster-replica-validity-factor", 0, "--cluster-allow-replica-migration", "no"
            self.groups, buses = [[], [], []], {}
            for group in self.groups * (1 + replicas):
                group.append(self._start(*options, "--cluster-port", bus := free_port()))
                buses[group[-1]] = bus
            self.nodes = list(buses)
            self._ids = {node: command(node, "CLUSTER", "MYID") for node in self.nodes}
            for number, (first, *_) in enumerate(self.groups):
                command(first, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                slots = number * 16384 // 3, (number + 1) * 16384 // 3 - 1
                command(first, "CLUSTER", "ADDSLOTSRANGE", *slots)
                if slots[0] <= self.slot <= slots[1]:
                    self.group = self.groups[number]
            for number, node in enumerate(self.nodes):
                for other in self.nodes[:number]:
                    command(node, "CLUSTER", "MEET", "127.0.0.1", other.port, buses[other])
            for first, *others in self.groups:
                for other in others:
                    eventually(lambda a=other, b=first: command(a, "CLUSTER", "REPLICATE", self._ids[b]))
            self._witness = self._other_groups()[0][-1]
            self.url = f"redis://:{PASSWORD}@127.0.0.1:{self._witness.port}"
            self.settle()
            self._stack = self._stack.pop_all()

    def _other_groups(self):
        return [group for group in self.groups if group is not self.group]

    def _servers_of_slot(self, asked):
        ranges = command(asked, "CLUSTER", "SLOTS")
        return next((servers for first, last, *servers in ranges if first <= self.slot <= last), [])

    @property
    def primary(self):
        servers = eventually(lambda: self._servers_of_slot(self._other_groups()[0][0]))
        return next(node for node in self.nodes if self._ids[node] == servers[0][2])

    def fail_over(self):
        old, new = self.primary, self.replicas[0]
        command(new, "CLUSTER", "FAILOVER")
        self.wait_for_successor(old)
        self.settle()

    def migrate(self, halfway=lambda: None):
        """Move the namespace's slot to another primary, as `redis-cli --cluster reshard` does.

        `halfway` is called when some of the keys have moved.
        """
        primaries = [node for node in self.nodes if command(node, "ROLE")[0] == "master"]
        source, group = self.primary, self._other_groups()[-1]
        [target] = [node for node in group if node in primaries]
        command(target, "CLUSTER", "SETSLOT", self.slot, "IMPORTING", self._ids[source])
        command(source, "CLUSTER", "SETSLOT", self.slot, "MIGRATING", self._ids[target])
        count = max(command(source, "CLUSTER", "COUNTKEYSINSLOT", self.slot) // 2, 1)
        pauses = [halfway]
        while keys := command(source, "CLUSTER", "GETKEYSINSLOT", self.slot, count):
            command(
                source, "MIGRATE", "127.0.0.1", target.port, "", 0, 30000, "AUTH", PASSWORD, "KEYS", *keys
            )
            if pauses:
                pauses.pop()()
        for node in dict.fromkeys([target, source, *primaries]):
            command(node, "CLUSTER", "SETSLOT", self.slot, "NODE", self._ids[target])
        self.group = group
        self.settle()

    def _agreed(self):
        ids, primary = {self._ids[node] for node in self.group}, self._ids[self.primary]
        for node in self.nodes:
            seen = [server[2] for server in self._servers_of_slot(node)]
            if "cluster_state:ok" not in command(node, "CLUSTER", "INFO") or seen[:1] != [primary]:
                return False
            # A primary votes for a replica only if it knows whose replica that is.
            lines = [line.split() for line in command(node, "CLUSTER", "NODES").splitlines()]
            if {line[0] for line in lines if primary in (line[0], line[3]) and "fail" not in line[2]} != ids:
                return False
        return True
