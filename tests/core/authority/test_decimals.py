"""Amounts in minor units, and amounts finer than their currency."""

import pytest

from handoff_workbench.client import Binding, InvalidInput, Refused

DISPUTED = ["IDR", "ISK", "CLP", "CVE", "MGA", "HUF", "TWD", "UGX"]


def binding(amount, **more):
    return Binding.of({"capability": "pay", "amount": amount, "minor_units": True} | more)


@pytest.mark.parametrize("currency", DISPUTED)
def test_decimals_must_be_stated_where_providers_disagree(currency):
    with pytest.raises(InvalidInput, match=f"disagree on the decimals of {currency}"):
        binding(f"{{n}} {currency.lower()}")
    for amount, arguments in [
        ("{n} {c}", {"n": 100, "c": currency}),
        ("{n}", {"n": f"1 {currency}"}),
    ]:
        with pytest.raises(Refused, match="decimals"):
            binding(amount, decimals={"JPY": 0}).call(arguments)


@pytest.mark.parametrize(
    ("form", "more", "number", "currency", "amount"),
    [
        ("{n} IDR", {"decimals": 0}, 150000, "", "150000.00 IDR"),
        ("{n} IDR", {"decimals": 2}, 150000, "", "1500.00 IDR"),
        ("{n} ISK", {"decimals": 2}, 501, "", "6 ISK"),
        ("{n} USD", {"decimals": 6}, 14900, "", "0.02 USD"),
        ("{n} {c}", {"decimals": {"idr": 0}}, 7, "idr", "7.00 IDR"),
        ("{n} {c}", {"decimals": {"IDR": 0}}, 7.0, "KWD", "0.007 KWD"),
        ("{n} USD", {"minor_units": False}, "0.0149", "", "0.02 USD"),
        ("{n} USD", {"minor_units": False}, 1e-07, "", "0.01 USD"),
        ("{n} USD", {"minor_units": False}, 0.1 + 0.2, "", "0.30 USD"),
        ("{n} JPY", {"minor_units": False}, "500.000000000000000000000000000001", "", "501 JPY"),
    ],
)
def test_an_amount_is_read_with_its_decimals_and_rounded_up(form, more, number, currency, amount):
    assert str(binding(form, **more).call({"n": number, "c": currency}).action.amount) == amount


@pytest.mark.parametrize(
    ("form", "more", "words"),
    [
        ("{n} {c}", {"decimals": 2}, "name each one"),
        ("{n} IDR", {"decimals": 0, "minor_units": False}, "only with"),
        ("{n} IDR", {"decimals": {"ISK": 2}}, "disagree"),
        ("{n} IDR", {"decimals": -1}, "decimals"),
    ],
)
def test_decimals_that_could_be_misread_are_refused(form, more, words):
    with pytest.raises(InvalidInput, match=words):
        binding(form, **more)


@pytest.mark.parametrize("form", ["{n}\u00a0IDR", " {n}  IDR "])
def test_an_amount_is_read_with_any_spaces(form):
    assert str(binding(form, decimals=0).call({"n": 7}).action.amount) == "7.00 IDR"
