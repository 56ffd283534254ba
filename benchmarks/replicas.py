"""What `min-replicas` costs, with a replica on the same machine."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

import redis

from orchestrator.cli.local_redis import start_redis
from orchestrator.cli.process_group import ProcessGroup

from .figures import Figure, check
from .rig import rig
from .steps import compare, on_cluster


def replicas() -> Iterator[Figure]:
    with ExitStack() as cleanup:
        groups = [cleanup.enter_context(closing(ProcessGroup())) for _ in range(2)]
        urls = [start_redis(group, cleanup, 0, None) for group in groups]
        primary, replica = (cleanup.enter_context(redis.Redis.from_url(url)) for url in urls)
        primary.config_set("repl-diskless-sync-delay", 0)
        replica.replicaof("127.0.0.1", primary.info("server")["tcp_port"])
        primary.set("ready", 1)
        check(any(primary.wait(1, 1000) for _ in range(60)), True)
        systems = {
            name: on_cluster(
                cleanup.enter_context(rig(redis_url=urls[0], namespace=f"bench-{count}", min_replicas=count))
            )
            for name, count in (("Orchestrator", 1), ("without min-replicas", 0))
        }
        yield from compare(systems, ", min-replicas 1")
