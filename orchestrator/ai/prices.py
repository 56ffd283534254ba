"""What a model's tokens cost: by the user's own prices, or else by the library genai-prices."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from orchestrator import Usage

# These keys of a reply's `extra` are no fields of `Usage`, whose fields stored states hold.
WRITTEN, _WRITTEN_1H = "cache_write_tokens", "cache_write_1h_tokens"

_own: dict[str, tuple[float, ...]] = {}


def register_price(
    model: str,
    *,
    input: float,
    output: float,
    cached_input: float | None = None,
    cache_write: float | None = None,
) -> None:
    """Set a model's prices, in US dollars for a million tokens. Call it when your module is imported.

    `model` is the name that the model is asked by or answers with, or the class of a model that has no name.
    Input that is read from the provider's cache costs `cached_input`, and input that is written to it costs
    `cache_write`. Both default to `input`.
    """
    prices = input, output, *(input if price is None else price for price in (cached_input, cache_write))
    if not all(isinstance(price, int | float) and 0 <= price < math.inf for price in prices):
        raise ValueError(f"The prices of {model!r} must be finite numbers, none of them below 0.")
    _own[model] = prices


def cache_writes(tokens: int | None, for_an_hour: int | None = None) -> dict[str, Any]:
    """For a reply's `extra`: the input tokens that were written to the cache, and those kept for an hour."""
    return {key: count for key, count in {WRITTEN: tokens, _WRITTEN_1H: for_an_hour}.items() if count}


def cost_of(usage: Usage, asked: str, extra: Mapping[str, Any]) -> float | None:
    """In US dollars, or None if no price is known. `extra` is that of the reply."""
    answered, host = str(extra.get("model") or asked), extra.get("host")
    cached = min(usage.cached_tokens, usage.input_tokens)
    written = min(extra.get(WRITTEN, 0), usage.input_tokens - cached)
    if own := _own.get(asked) or _own.get(answered):
        tokens = usage.input_tokens - cached - written, usage.output_tokens, cached, written
        return sum(count * price for count, price in zip(tokens, own, strict=True)) / 1e6
    try:
        import genai_prices
    except ImportError:
        return None
    used = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cached,
        **cache_writes(written, min(extra.get(_WRITTEN_1H, 0), written)),
    )
    # Behind a gateway the host says nothing, and the model's name tells its provider.
    for url in [f"https://{host}/", None] if host else [None]:
        with suppress(LookupError, ValueError):
            return float(genai_prices.calc_price(used, answered, provider_api_url=url).total_price)
    return None
