"""Amounts that are finer than a currency's minor unit."""

import pytest

from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.core.base.money import exact_money


def test_a_cost_has_one_exact_spelling():
    spellings = {
        "0.000123750 usd": "0.00012375 USD",
        "1.2E-7 USD": "0.00000012 USD",
        "2 USD": "2.00 USD",
        "0.000000000001 JPY": "0.000000000001 JPY",
        "0.0000000000000001 USD": "0.00000000000001 USD",
    }
    assert {it: str(exact_money(it)) for it in spellings} == spellings
    for wrong in (0.5, "0.5", "-1 USD", "1 ABC", "1E99 USD"):
        with pytest.raises(InvalidInput):
            exact_money(wrong)
