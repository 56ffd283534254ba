"""What a model's tokens cost: by the user's own prices, or else by the library genai-prices."""

from __future__ import annotations

import math
from contextlib import suppress

from orchestrator import Usage

_own: dict[str, tuple[float, float, float]] = {}


def register_price(model: str, *, input: float, output: float, cached_input: float | None = None) -> None:
    """Set a model's prices, in US dollars for a million tokens. Call it when your module is imported.

    `model` is the name that the model is asked by or answers with, or the class of a model that has no name.
    Cached input costs the same as other input, unless `cached_input` is given.
    """
    prices = input, output, input if cached_input is None else cached_input
    if not all(isinstance(price, int | float) and 0 <= price < math.inf for price in prices):
        raise ValueError(f"The prices of {model!r} must be finite numbers, none of them below 0.")
    _own[model] = prices


def cost_of(usage: Usage, asked: str, answered: str | None, host: str | None) -> float | None:
    """In US dollars, or None if no price is known. `answered` is the model's name in its reply."""
    if own := _own.get(asked) or _own.get(answered or ""):
        cached = min(usage.cached_tokens, usage.input_tokens)
        tokens = usage.input_tokens - cached, usage.output_tokens, cached
        return sum(count * price for count, price in zip(tokens, own, strict=True)) / 1e6
    try:
        import genai_prices
    except ImportError:
        return None
    used = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
    )
    # Behind a gateway the host says nothing, and the model's name tells its provider.
    for url in [f"https://{host}/", None] if host else [None]:
        with suppress(LookupError, ValueError):
            return float(genai_prices.calc_price(used, answered or asked, provider_api_url=url).total_price)
    return None
