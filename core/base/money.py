"""Amounts of money: exact, never negative, and always with a currency."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from . import limits
from .errors import InvalidInput
from .text import quoted

# ISO 4217 codes by number of decimals. Never remove one: a library would drop withdrawn
# currencies, and an amount that was once signed must stay readable.
_CURRENCIES = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    2: """
        AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BMD BND BOB BOV BRL BSD BTN BWP BYN BZD
        CAD CDF CHE CHF CHW CNY COP COU CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP
        GEL GHS GIP GMD GTQ GYD HKD HNL HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK
        LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO
        NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS
        SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD USN UYU UZS VED VES WST
        XAD XCD XCG YER ZAR ZMW ZWG
    """,
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
_DECIMALS = {code: decimals for decimals, codes in _CURRENCIES.items() for code in codes.split()}

# Adyen, Stripe, PayPal or Datatrans disagree with ISO 4217 on the decimals of these.
DISPUTED_DECIMALS = frozenset(("CLF", "CLP", "CVE", "HUF", "IDR", "ISK", "MGA", "TWD", "UGX"))

FRACTIONS = 10**12
"""The fractions in one minor unit. A model request usually costs less than a whole one."""

_EXACT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,60})?(?:E[-+]?[0-9]{1,2})?) ?([A-Z]{3})")
_PLAIN = re.compile(r"([0-9]{1,20})(?:\.([0-9]{1,20}))? ([A-Z]{3})")
_CODE_AND_NUMBER = re.compile(r"([A-Z]{3}) ?([0-9][0-9., ']*)|([0-9][0-9., ']*?) ?([A-Z]{3})")
_NUMBERS = [
    re.compile(pattern)
    for pattern in (
        r"(\d+)(?:\.(\d+))?",  # 1000.00
        r"([1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?",  # 1,000.00
        r"(\d+|[1-9]\d{0,2}(?:[. ]\d{3})+),(\d\d?)",  # 1.000,00
    )
]


@dataclass(frozen=True, slots=True)
class Money:
    minor_units: int
    currency: str

    def __str__(self) -> str:
        decimals = _DECIMALS[self.currency]
        whole, fraction = divmod(self.minor_units, 10**decimals)
        number = f"{whole}.{fraction:0{decimals}}" if decimals else str(whole)
        return f"{number} {self.currency}"

    def fits(self, limit: "Money | None") -> bool:
        """Return whether this is within `limit`. None allows no money; nothing is converted."""
        if limit is None or self.currency != limit.currency:
            return False
        return self.minor_units <= limit.minor_units


@dataclass(frozen=True, slots=True)
class ExactMoney:
    """An amount that may include a part of a minor unit."""

    fractions: int
    currency: str

    def __str__(self) -> str:
        minor_units, rest = divmod(self.fractions, FRACTIONS)
        number = str(Money(minor_units, self.currency)).split()[0]
        digits = str(FRACTIONS + rest)[1:].rstrip("0")
        point = "." if digits and "." not in number else ""
        return f"{number}{point}{digits} {self.currency}"


def exact_money(value: Any) -> ExactMoney:
    """Read an amount with any number of decimals. Less than one fraction is rounded up."""
    typed = str(value)
    if (parts := _EXACT.fullmatch(typed.strip().upper())) is None:
        raise InvalidInput(f"{quoted(typed)} is not an amount; write it like 0.00012375 USD")
    currency = rounded_up(Decimal(parts[1]), parts[2]).currency  # checks the currency and the size
    fractions = Fraction(parts[1]) * 10 ** _DECIMALS[currency] * FRACTIONS
    return ExactMoney(math.ceil(fractions), currency)


def money(value: Any) -> Money:
    typed = str(value)
    try:
        plain = _PLAIN.fullmatch(typed)
        parts = plain.groups("") if plain else _split_amount(" ".join(typed.upper().split()))
        return _from_digits(*parts)
    except InvalidInput as error:
        raise InvalidInput(f"{quoted(typed)} {error}") from None


def rounded_up(number: Decimal, currency: str) -> Money:
    """Round the number up to a whole minor unit of the currency."""
    currency = money(f"0 {currency}").currency
    minor_units = math.ceil(Fraction(number) * 10 ** _DECIMALS[currency])
    if minor_units > limits.LARGEST_INTEGER:
        raise InvalidInput(f"{quoted(f'{number} {currency}')} is too large")
    return Money(minor_units, currency)


def sum_by_currency(amounts: Iterable[Money]) -> list[Money]:
    """Return one total for each currency, in the order of their codes. Nothing is converted."""
    sums = Counter[str]()
    for each in amounts:
        sums[each.currency] += each.minor_units
    return [Money(sums[currency], currency) for currency in sorted(sums)]


def _split_amount(text: str) -> tuple[str, str, str]:
    """Split an amount in any common format into whole digits, fraction digits and currency."""
    if re.search(r"[-\u2212(]\W?\d|^[-\u2212]", text[:64]):
        raise InvalidInput("is negative; an amount is zero or more")
    parts = _CODE_AND_NUMBER.fullmatch(text) if len(text) <= 64 else None
    if parts is None:
        if re.fullmatch(r"\W?[\d., ]+\W?", text[:64]):
            raise InvalidInput("does not say which currency; write it like 50.00 USD")
        raise InvalidInput("is not an amount; write it like 50.00 USD")
    currency, number = parts[1] or parts[4], parts[2] or parts[3]
    if re.fullmatch(r"\d{1,3},\d{3}", number):
        plain, decimal = number.replace(",", ""), number.replace(",", ".")
        raise InvalidInput(f"could be {plain} or {float(decimal):g}; write it without the comma")
    digits = next(filter(None, (form.fullmatch(number) for form in _NUMBERS)), None)
    if digits is None:
        raise InvalidInput("is not an amount; write it like 1000.00 USD")
    return re.sub(r"\D", "", digits[1]), digits[2] or "", currency


def _from_digits(whole: str, fraction: str, currency: str) -> Money:
    if (decimals := _DECIMALS.get(currency)) is None:
        raise InvalidInput("has no ISO 4217 currency code, such as USD or EUR")
    if len(fraction) > decimals:
        raise InvalidInput(f"has more decimals than {currency}, which has {decimals}")
    minor_units = int(whole + fraction.ljust(decimals, "0"))
    if minor_units > limits.LARGEST_INTEGER:
        raise InvalidInput("is too large")
    return Money(minor_units, currency)


Amount = Annotated[
    Money,
    PlainValidator(money),
    PlainSerializer(str, return_type=str),
    WithJsonSchema({"type": "string", "examples": ["50.00 USD"]}),
]
ExactAmount = Annotated[
    ExactMoney,
    PlainValidator(exact_money),
    PlainSerializer(str, return_type=str),
    WithJsonSchema({"type": "string", "examples": ["0.00012375 USD"]}),
]
