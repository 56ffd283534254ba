"""The command that totals tokens and cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

from .. import RunUsage
from ..process.settings import Settings
from .connecting import connect
from .filters import Filters, with_filters
from .options import CONNECTION, Json, with_settings
from .output import one_line, say, say_json, say_table


@with_settings(*CONNECTION)
@with_filters
def usage(
    settings: Settings,
    filters: Filters,
    by: Annotated[str, typer.Option(metavar="tenant|graph|label:KEY", help="What a row is for.")] = "tenant",
    json: Json = False,
) -> None:
    """Total the tokens and cost of the stored runs that pass the filters."""
    with connect(settings) as client:
        totals = client.usage(by=by, **filters)
    if json:
        say_json([{"key": key} | used.model_dump() for key, used in totals.items()])
        return
    rows = [[key, *_cells([used])] for key, used in totals.items()]
    say_table(
        [one_line(by.removeprefix("label:").upper()), "CALLS", "TOKENS IN", "TOKENS OUT", "TOKENS", "COST"],
        [*rows, ["(total)", *_cells(list(totals.values()))]],
    )
    unpriced = {name for used in totals.values() for name, its in used.by_model.items() if its.cost is None}
    if unpriced:
        say("\n" + one_line(f"The cost of some calls is unknown, for: {', '.join(sorted(unpriced))}."))


def _cells(totals: Sequence[RunUsage]) -> list[str]:
    names = ("calls", "input_tokens", "output_tokens", "total_tokens")
    costs = [model.cost for used in totals for model in used.by_model.values()]
    known = sum(filter(None, costs))
    cost = f"${known:,.4f}"
    if None in costs:
        cost = f"{cost} + unknown" if known else "unknown"
    return [*(f"{sum(getattr(used, name) for used in totals):,}" for name in names), cost]
