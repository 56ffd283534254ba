"""Ratios between figures, and the chart."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .agent_turns import AGENT_TURN
from .figures import Figure, shown
from .langgraph_steps import LANGGRAPH_STEP
from .redis_cost import MEASURES
from .steps import FAN_OUT, IN_A_ROW, MANY_RUNS

WORKS = (IN_A_ROW, FAN_OUT, MANY_RUNS)


def ratios(figures: Sequence[Figure]) -> Iterator[str]:
    """Rows that compare Orchestrator with each peer on the same work."""
    ours = {figure.work: figure for figure in figures if figure.system == "Orchestrator"}
    for figure in figures:
        if (
            figure.work.startswith((*WORKS, AGENT_TURN, LANGGRAPH_STEP, *MEASURES))
            and figure.system != "Orchestrator"
            and figure.work in ours
        ):
            what = "throughput" if figure.unit.endswith("/s") else "time"
            what = "cost" if figure.work.startswith(tuple(MEASURES)) else what
            ratio = ours[figure.work].median / figure.median
            yield f"| {figure.work} | {figure.system} | {ratio:.2f} x its {what} |"


def draw(figures: Sequence[Figure], path: Path) -> None:
    from matplotlib.figure import Figure as Chart

    chart = Chart(figsize=(12, 4.2), layout="constrained")
    for row, suffix in zip(chart.subplots(2, 3, height_ratios=[5, 3]), ("", ", in-process"), strict=True):
        for axes, work in zip(row, WORKS, strict=True):
            bars = [figure for figure in figures if figure.work == work + suffix]
            if not bars:
                axes.set_axis_off()
                continue
            drawn = axes.barh(
                [bar.system for bar in bars],
                [bar.median for bar in bars],
                xerr=[
                    [bar.median - min(bar.samples) for bar in bars],
                    [max(bar.samples) - bar.median for bar in bars],
                ],
                color=["#1f6feb" if bar.system == "Orchestrator" else "#b1b7bf" for bar in bars],
                error_kw={"linewidth": 0.8},
            )
            axes.bar_label(drawn, [shown(bar.median) for bar in bars], padding=3, fontsize=9)
            better = "more" if bars[0].unit.endswith("/s") else "less"
            axes.set_title(f"{work}{suffix}\n{bars[0].unit}, {better} is better", fontsize=10, loc="left")
            axes.invert_yaxis()
            axes.margins(x=0.2)
            axes.set_xticks([])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.tick_params(labelleft=work == IN_A_ROW, length=0)
    chart.savefig(path, dpi=110)
