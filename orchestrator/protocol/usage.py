"""What a run's model calls have used, and the counters in which a store keeps that."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from pydantic import BaseModel, Field

COST_UNIT = 1e-9
"""Counters are whole numbers, so a cost is counted in billionths of a dollar."""

MODEL_COUNTER = "model "
"""Starts the name of each counter of a model's usage, which is "model QUANTITY NAME"."""


class Usage(BaseModel):
    """Tokens spent. `cached_tokens` are part of the input, and `reasoning_tokens` of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields})

    def __sub__(self, other: Usage) -> Usage:
        return Usage(**{name: getattr(self, name) - getattr(other, name) for name in Usage.model_fields})


# Stored values name this module where a graph has another class of the same name.
Usage.__module__ = "orchestrator.ai.messages"


class RunUsage(Usage):
    """What the model calls of a run have used. It equals a plain `Usage` that has the same tokens."""

    calls: int = 0
    """The requests that a model answered, in whole or in part, or that were cancelled while it worked."""
    cost: float | None = 0.0
    """In US dollars. None if a model has no known price, or did not report its tokens."""
    by_model: dict[str, RunUsage] = Field(default_factory=dict)
    """The same figures for each model, by its name."""

    def __eq__(self, other: object) -> bool:
        return self + Usage() == other if type(other) is Usage else super().__eq__(other)


def model_counters(model: str, usage: Usage | None, cost: float | None) -> dict[str, int]:
    """What one call adds to its run's counters."""
    amounts = {"calls": 1, "unpriced": int(cost is None), "cost": round((cost or 0) / COST_UNIT)}
    amounts |= {name: getattr(usage, name) for name in Usage.model_fields} if usage else {}
    return {f"{MODEL_COUNTER}{quantity} {model}": amount for quantity, amount in amounts.items() if amount}


def usage_of(counters: Mapping[str, int]) -> RunUsage:
    """The usage that a run's counters, or a graph's, stand for."""
    by_model: dict[str, Counter[str]] = defaultdict(Counter)
    for name, amount in counters.items():
        if name.startswith(MODEL_COUNTER):
            _, quantity, model = name.split(" ", 2)
            by_model[model][quantity] = amount
    total = _usage(sum(by_model.values(), Counter()))
    total.by_model = {model: _usage(amounts) for model, amounts in sorted(by_model.items())}
    return total


def _usage(amounts: Counter[str]) -> RunUsage:
    cost = None if amounts["unpriced"] else round(amounts["cost"] * COST_UNIT, 9)
    return RunUsage.model_validate({**amounts, "cost": cost})
