"""Bindings: how the arguments of a tool call become an action."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from .authority import Action
from .authority.model import Counter
from .authority.names import name
from .authority.resources import ambiguity
from .budgets import MONEY
from .encoding import canonical, digest
from .errors import InvalidInput
from .model import InvalidField, Location
from .money import Money, money
from .placeholders import PLACEHOLDER, not_a_bare_placeholder, placeholders
from .refusals import Code, Refused, refuse
from .text import listed, nearest, quoted
from .times import Duration
from .written import Filled, NeverBlank, OneOrMany, Whole, whole_number

_PLAIN_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_PLAIN_AMOUNT = re.compile(rf"({_PLAIN_NUMBER.pattern}) ([A-Za-z]{{3}})")


def _form(text: str) -> str:
    placeholders(text)
    return text


def _capability(text: str) -> str:
    if {"*", "{"} & set(text):
        raise InvalidInput(f"{quoted(text)} must be one fixed name, such as repo.read")
    return name(text)


_Form = Annotated[str, BeforeValidator(not_a_bare_placeholder), AfterValidator(_form)]
_Forms = Annotated[tuple[_Form, ...], OneOrMany]


@dataclass(frozen=True)
class Call:
    """One call of a tool, in the terms that a guard needs."""

    action: Action
    counts: dict[str, int]
    tool: str | None = None
    key: str | None = None
    read_only: bool = True
    at_most_once: bool = False
    timeout: timedelta = timedelta(minutes=10)
    settle_within: timedelta = timedelta(days=7)

    @property
    def identity(self) -> str | None:
        """The same for two calls that are one action, whoever makes them under one link."""
        if not self.at_most_once:
            return None
        same = self.key or [self.tool, self.action.plain(), self.counts]
        return digest(canonical([self.action.capability, same]))


class Binding(Filled):
    """Each `{name}` stands for the tool's argument of that name."""

    capability: Annotated[str, AfterValidator(_capability)]
    resources: _Forms = ()
    data: _Forms = ()
    recipients: _Forms = ()
    amount: Annotated[_Form | None, NeverBlank] = None
    minor_units: bool = False
    counts: dict[Counter, Annotated[Whole | str, BeforeValidator(not_a_bare_placeholder)]] = {}
    key: Annotated[_Form | None, NeverBlank] = None
    read_only: bool = False
    repeatable: bool = False
    ignore: Annotated[tuple[str, ...], OneOrMany] = ()
    timeout: Duration = Call.timeout
    settle_within: Duration = Call.settle_within

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for where, form in self._forms():
            try:
                self._require_sound(str(where[0]), form)
            except InvalidInput as error:
                raise InvalidField(where, str(error)) from None
        if MONEY in self.counts:
            raise InvalidField(("counts", MONEY), "give money as the amount")
        if self.key and not self.at_most_once:
            raise InvalidField(("key",), "goes with neither read_only nor repeatable; remove one")
        return self

    @property
    def at_most_once(self) -> bool:
        return not (self.read_only or self.repeatable)

    @property
    def named(self) -> list[tuple[Location, str]]:
        """Each placeholder's place in the binding, and the argument that it stands for."""
        return [(where, each[1]) for where, form in self._forms() for each in placeholders(form)]

    def require_parameters(self, parameters: Collection[str]) -> None:
        for where, form in self._forms():
            if form in parameters and where[0] != "data":
                raise InvalidField(where, f'is fixed text; for the argument, write "{{{form}}}"')
        for where, path in (*self.named, *((("ignore",), each) for each in self.ignore)):
            if (argument := path.partition(".")[0]) not in parameters:
                guess = nearest(argument, parameters)
                mend = (
                    f"did you mean {guess}?"
                    if guess
                    else f"it has {listed([*parameters] or ['none'], 'and')}"
                )
                raise InvalidField(where, f"the tool has no parameter {argument}; {mend}")

    def call(self, arguments: Mapping[str, Any], tool: str | None = None) -> Call:
        """`arguments` are JSON values, with the tool's defaults filled in."""
        try:
            touched = {
                facet: [
                    text
                    for form in getattr(self, facet)
                    for text in _filled(facet, form, arguments)
                ]
                for facet in ("resources", "data", "recipients")
            }
            kept = {key: value for key, value in arguments.items() if key not in self.ignore}
            fixed = {"capability": self.capability, "amount": self._amount(arguments)}
            action = Action.of(touched | fixed | {"arguments": kept})
            key = _key(_one("key", self.key, arguments)) if self.key else None
            counts = self._counts(arguments)
        except InvalidInput as error:
            raise unbound(self.capability, error) from None
        times = (self.timeout, self.settle_within)
        return Call(action, counts, tool, key, self.read_only, self.at_most_once, *times)

    def _amount(self, arguments: Mapping[str, Any]) -> Money | None:
        """Only plain digits, since the tool may read "1.000,00" differently than we do."""
        texts = _filled("amount", self.amount, arguments) if self.amount else []
        if not texts and (self.amount is None or "?}" in self.amount):
            return None
        plain = _PLAIN_AMOUNT.fullmatch(texts[0]) if len(texts) == 1 else None
        if plain is None:
            raise InvalidInput(f"the amount {quoted(', '.join(texts))} is not like 12.50 USD")
        if self.minor_units:
            return Money(whole_number(plain[1]), money(f"0 {plain[2]}").currency)
        # 12.5000 from a decimal column and 500.0 yen from a float are exact amounts.
        return money(
            f"{plain[1].rstrip('0').rstrip('.') if '.' in plain[1] else plain[1]} {plain[2]}"
        )

    def _counts(self, arguments: Mapping[str, Any]) -> dict[str, int]:
        counts = {
            counter: whole_number(_one("counts", str(form), arguments))
            for counter, form in self.counts.items()
        }
        if negative := [counter for counter, number in counts.items() if number < 0]:
            raise InvalidInput(f"the count of {negative[0]} is negative")
        return {counter: number for counter, number in counts.items() if number}

    def _forms(self) -> Iterator[tuple[Location, str]]:
        for facet in ("resources", "data", "recipients"):
            yield from (((facet, n), form) for n, form in enumerate(getattr(self, facet)))
        yield from (((key,), form) for key in ("amount", "key") if (form := getattr(self, key)))
        yield from ((("counts", counter), str(form)) for counter, form in self.counts.items())

    def _require_sound(self, facet: str, form: str) -> None:
        found = placeholders(form)
        if ignored := [each[1] for each in found if each[1].partition(".")[0] in self.ignore]:
            raise InvalidInput(f"{ignored[0]} is also under ignore; what is checked is recorded")
        if len(found) > 1 and any(each[2] for each in found):
            raise InvalidInput(
                "an optional placeholder must be the only one in its text, or leaving it out would"
                " leave the others unchecked; give the argument a default"
            )
        if facet == "key" and not found:
            raise InvalidInput('names no argument, so all calls would be one; write "{name}"')
        if facet == "resources" and (flaw := ambiguity(PLACEHOLDER.sub("1", form))):
            raise InvalidInput(f"{quoted(form)} {flaw}")
        if facet == "resources" and "*" in form:
            raise InvalidInput("names what the call touches, and is no pattern; remove the star")
        if facet == "counts" and not (PLACEHOLDER.fullmatch(form) or form.isdecimal()):
            raise InvalidInput('must be a whole number, or one placeholder such as "{pages}"')
        if facet == "amount" and not PLACEHOLDER.fullmatch(form):
            number, _, currency = form.partition(" ")
            sample = f"{PLACEHOLDER.sub('1', number)} {PLACEHOLDER.sub('USD', currency)}"
            if not _PLAIN_AMOUNT.fullmatch(sample):
                raise InvalidInput('write the number and then the currency, like "{amount} USD"')
            money(sample)


def unbound(capability: str, why: object) -> Refused:
    detail = f"the call of {capability} cannot be checked: {why}"
    return refuse(Code.UNBOUND, detail, "Mend that argument, and call it again.")


def _key(text: str) -> str:
    """Spellings that name one resource must not be two keys."""
    return unicodedata.normalize("NFC", text).strip().removesuffix("/") or text


def _one(facet: str, form: str, arguments: Mapping[str, Any]) -> str:
    texts = _filled(facet, form, arguments)
    if len(texts) != 1:
        raise InvalidInput(f"{quoted(form)} needs exactly one value")
    return texts[0]


def _filled(facet: str, form: str, arguments: Mapping[str, Any]) -> list[str]:
    """One text for each value of a list. None for an optional argument that is left out."""
    found = list(PLACEHOLDER.finditer(form))
    choices = [_values(facet, each, arguments) for each in found]
    if sum(len(values) > 1 for values in choices) > 1:
        raise InvalidInput(f"in {quoted(form)}, only one argument may be a list")
    between = PLACEHOLDER.split(form)[::3]
    return [
        "".join(map("".join, zip(between, (*values, ""), strict=True)))
        for values in product(*choices)
    ]


def _values(facet: str, found: re.Match[str], arguments: Mapping[str, Any]) -> list[str]:
    path, optional, form = found[1], found[2], found.string
    value: Any = arguments
    for step in path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    if value in (None, "", []):
        if optional:
            return []
        raise InvalidInput(f"{path} is missing, and the call's {facet} cannot be known without it")
    values = value if isinstance(value, list) else [value]
    if any(
        isinstance(each, bool) or not isinstance(each, str | int | float) or each == ""
        for each in values
    ):
        raise InvalidInput(f"{path} must be text or a number, or a list of those")
    # Or the check would read one resource, and the tool another.
    barred = (
        "" if facet != "resources" or found[0] == form else "?#" + "/" * (found.end() < len(form))
    )
    if sign := next((sign for each in values for sign in barred if sign in str(each)), None):
        raise InvalidInput(f"{path} holds a {sign}, which would change the shape of {quoted(form)}")
    return list(map(str, values))
