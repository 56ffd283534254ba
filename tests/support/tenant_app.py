"""For each Celery pool, a graph on a queue of that name. Its nodes read and set a context variable."""

import contextvars

from orchestrator import Chain

tenant = contextvars.ContextVar("tenant", default="nobody")


def swap(found: list[str]) -> list[str]:
    found.append(tenant.get())
    tenant.set("acme")
    return found


async def aswap(found: list[str]) -> list[str]:
    return swap(found)


for pool in ("threads", "prefork", "solo", "gevent"):
    chain = Chain(list[str], list[str])
    for number, node in enumerate([swap, aswap, swap, aswap]):
        chain = chain.append(node, key=f"node{number}", queue=pool)
    globals()[pool] = chain.compile(name=pool)
