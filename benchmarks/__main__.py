"""Runs the benchmarks, checks every result, and writes a table, JSON and a chart."""

import argparse
import json
import os
import platform
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from . import (
    agent_turns,
    blobs,
    console,
    fairness,
    langgraph_steps,
    listing,
    redis_cost,
    replicas,
    report,
    scale,
    server,
    slots,
    startup,
    steps,
    streams,
    tenfold,
)
from .figures import Figure

PARTS = {
    part.__name__: part
    for part in (
        *(steps.celery, steps.temporal, steps.events, steps.in_process, streams.streams, startup.startup),
        *(agent_turns.agent_turns, langgraph_steps.langgraph_steps, tenfold.tenfold),
        *(slots.async_nodes, slots.distance, slots.streaming_agents),
        *(redis_cost.redis_cost, replicas.replicas, fairness.fairness, listing.listing, blobs.blobs),
        *(server.server, console.console),
        *(scale.workers, scale.growth, scale.storage, scale.capacity, scale.idle, scale.soak),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all but soak)")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="where the files go")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    lines: list[str] = []
    figures: list[Figure] = []

    def say(line: str) -> None:
        lines.append(line)
        print(line, flush=True)

    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    say(f"{machine}\n\n| Work | System | Median | Range |\n|---|---|---|---|")
    for name in arguments.parts or [name for name in PARTS if name != "soak"]:
        for figure in PARTS[name]():
            figures.append(figure)
            say(str(figure))
    if rows := list(report.ratios(figures)):
        say("\n".join(["\n| Work | Peer | Orchestrator |\n|---|---|---|", *rows]))

    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.md").write_text("\n".join(lines) + "\n")
    results = [asdict(figure) | {"median": figure.median} for figure in figures]
    (out / "results.json").write_text(json.dumps({"machine": machine, "figures": results}, indent=1))
    if rows and find_spec("matplotlib"):
        report.draw(figures, out / "chart.png")
    print(f"\nSaved in {out}")


if __name__ == "__main__":
    main()
