"""Lenient parsing for models that people write by hand."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from . import limits
from .errors import InvalidInput
from .model import Frozen, InvalidField
from .text import listed, nearest, quoted

_NEGATED = re.compile(r"not(?!e)|no[n_ -]|dis|never|ex[cl][elu]|den(?:y|ied)[_ -]", re.IGNORECASE)


def fold(key: str) -> str:
    """Normalise a key, so that `max_amount`, `maxAmount` and `Max Amount` are equal."""
    return re.sub(r"[\s_-]", "", key).lower()


class Lenient(Frozen):
    """A model that accepts its keys in any case or style, and treats a blank value as omitted."""

    syntax_example: ClassVar[str] = ""
    """Shown in the error when a bare value is given instead of a mapping."""

    @classmethod
    def synonyms(cls) -> dict[str, str]:
        return {}

    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, data: Any) -> Any:
        if not isinstance(data, (dict, Mapping)):  # `dict` is much quicker to test for
            return require_mapping(data, cls.syntax_example) if cls.syntax_example else data
        fields = cls.__pydantic_fields__
        if data.keys() <= fields.keys():
            return {key: value for key, value in data.items() if value is not None}
        known = {fold(name): name for name in fields} | cls.synonyms()
        respelled: dict[str, Any] = {}
        for key, value in data.items():
            name = known.get(fold(str(key)))
            if name is None and cls.model_config["extra"] != "allow":
                raise InvalidField((str(key),), _unknown_key(str(key), list(fields)))
            if name in respelled:
                raise InvalidField((key,), f"says the same as {quoted(name or key)}; keep one")
            respelled[name or key] = value
        return {k: v for k, v in respelled.items() if v is not None or k not in fields}


class NoBlanks(Lenient):
    """A lenient model that rejects blank values, where omitting a key would permit more."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_blank(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, Mapping) else ():
            if value is None:
                raise InvalidField((str(key),), "has no value; give it one, or remove the key")
        return data


class Shorthand(Lenient):
    """A model that also accepts a bare string as the value of its first field."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {next(iter(cls.model_fields)): data} if isinstance(data, str) else data


def require_mapping(data: Any, example: str) -> Any:
    """Reject a bare value, for a model in which it could belong to more than one key."""
    if not isinstance(data, Mapping | Lenient):
        raise InvalidInput(f"write it like {example}")
    return data


def _unknown_key(key: str, known: list[str]) -> str:
    # The nearest key to `not_one_of` or `disallow` means the opposite.
    if not _NEGATED.match(key) and (guess := nearest(key, known)):
        return f"unknown key; did you mean {quoted(guess)}?"
    return f"unknown key; use {listed(known)}"


def _as_list(value: Any) -> Any:
    if isinstance(value, list):
        return value
    return [value] if isinstance(value, str | int | float | Mapping) else value


class MaybeThousands(float):
    """A number typed like `1.000`: one in YAML, but a thousand in much of the world."""


def whole_number(value: Any) -> int:
    if isinstance(value, MaybeThousands):
        raise InvalidInput(f"{value:.3f} may mean {value:.0f} or {value:.0f}000; write digits only")
    if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]{1,20}", value.strip()):
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise InvalidInput(f"{quoted(str(value))} is not a whole number; write digits only")
    if abs(value) > limits.LARGEST_INTEGER:
        raise InvalidInput("must be below 2^53")
    return value


def _count(value: Any) -> int:
    number = whole_number(value)
    if number < 0:
        raise InvalidInput("must not be negative")
    return number


OmitIfNone = Field(exclude_if=lambda value: value is None)  # or a full dump would not parse
AsText = BeforeValidator(lambda value: str(value) if type(value) is int else value)
AsSet = AfterValidator(lambda items: tuple(sorted(set(items))))
OneOrMany = BeforeValidator(_as_list)
Whole = Annotated[int, BeforeValidator(whole_number)]
Count = Annotated[int, BeforeValidator(_count)]
