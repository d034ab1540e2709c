"""What a model request costs, by the team file's prices or by the table of genai-prices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from ....core.base.errors import InvalidInput
from ....core.base.lenient import NoBlanks, OmitIfNone
from ....core.base.money import money
from ....core.base.text import quoted

_RATE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([A-Z]{3})")
_MILLION = 1_000_000


def _rate(value: Any) -> str:
    if not (parts := _RATE.fullmatch(" ".join(str(value).upper().split()))):
        raise InvalidInput(f"{quoted(str(value))} is not a price; write it like 0.075 USD")
    return f"{parts[1]} {money(f'0 {parts[2]}').currency}"


Rate = Annotated[str, BeforeValidator(_rate)]


@dataclass(frozen=True)
class Usage:
    """The tokens of one model request. `input` includes those read from or written to a cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    model: str | None = None
    """The model that answered, if the response names it."""


class Price(NoBlanks):
    """A model's prices for a million tokens."""

    syntax_example = "{input: 0.15 USD, output: 0.60 USD}"

    input: Rate
    output: Rate
    cached: Annotated[Rate | None, OmitIfNone] = None
    """For input that is read from a cache. By default it costs as much as other input."""

    @model_validator(mode="after")
    def _has_one_currency(self) -> Self:
        if len({rate[-3:] for _, rate in self if rate}) > 1:
            raise InvalidInput("has more than one currency")
        return self

    def cost(self, usage: Usage) -> str:
        rates = (self.input, self.cached or self.input, self.output)
        counts = (usage.input - usage.cache_read, usage.cache_read, usage.output)
        total = sum(Decimal(rate[:-4]) * n for rate, n in zip(rates, counts, strict=True))
        return _amount(Decimal(total) / _MILLION, self.input[-3:])


def cost_of(
    usage: Usage, model: str, provider: str | None, stated: Mapping[str, Price]
) -> str | None:
    """Return the exact cost, such as "0.000375 USD", or None if the model has no known price."""
    import genai_prices  # its table takes a while to load

    names = list(dict.fromkeys(filter(None, (usage.model, model))))
    if price := next(filter(None, map(stated.get, names)), None):
        return price.cost(usage)
    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    for name in names:
        for each in (provider, "litellm"):  # the second reads "openai/gpt-4o", and a bare name
            with suppress(LookupError):
                found = genai_prices.calc_price(tokens, name, provider_id=each)
                return _amount(found.total_price, "USD")
    return None


def is_free(cost: str) -> bool:
    return not Decimal(cost[:-4])


def _amount(number: Decimal, currency: str) -> str:
    return f"{round(number, 12).normalize():f} {currency}"
