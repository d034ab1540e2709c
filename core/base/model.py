"""The base model, common field types, and readable validation errors."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from . import limits
from .encoding import LONE_SURROGATE, canonical, digest
from .errors import InvalidInput
from .text import quoted, visible

Location = tuple[str | int, ...]


class Frozen(BaseModel):
    """An immutable value with one JSON form.

    That form omits fields at their default, so adding a field with a default does not change
    old digests. For the same reason, the defaults of a signed model must never change.
    """

    # Building on first use keeps light commands quick to start.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def plain(self) -> dict[str, Any]:
        """Return the fields as JSON values, without those that have their default."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def text(self, indent: int | None = None) -> str:
        """Return the fields as JSON text, without those that have their default."""
        return self.model_dump_json(exclude_defaults=True, indent=indent)

    def canonical(self) -> bytes:
        return canonical(self.plain())

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. Unlike `model_copy`, drop cached properties."""
        copy = self.model_copy(update=changes)
        for cached in vars(copy).keys() - self.__pydantic_fields__.keys():
            del vars(copy)[cached]
        return copy

    def __getstate__(self) -> dict[Any, Any]:
        """Pickle without cached properties, such as compiled patterns. Digests are kept."""
        state = super().__getstate__()
        if len(vars(self)) > len(self.__pydantic_fields__):
            state["__dict__"] = {
                name: value
                for name, value in vars(self).items()
                if isinstance(value, str)
                or name in self.__pydantic_fields__
                or not isinstance(getattr(type(self), name, None), cached_property)
            }
        return state

    def fields(self) -> dict[str, Any]:
        """Return the fields by name. Unlike `dict(model)`, this works with a field named `keys`."""
        return {name: getattr(self, name) for name in self.__pydantic_fields__}

    @classmethod
    def of(cls, data: object) -> Self:
        """Validate `data` and return the model, or raise `InvalidInput`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _to_invalid_input(error) from None


class Reply(Frozen):
    """A response from the service. Unknown fields are ignored, so a newer service can add some."""

    model_config = ConfigDict(extra="ignore")


def digest_of(model: Frozen) -> str:
    return digest(model.canonical())


def pattern_validator(pattern: str, wanted: str) -> Callable[[str], str]:
    fits = re.compile(pattern).fullmatch

    def check(value: str) -> str:
        if not fits(value):
            raise InvalidInput(f"{quoted(value)} is not {wanted}")
        return value

    return check


def _valid_text(value: str) -> str:
    if "\0" in value:
        raise InvalidInput("text may not hold a NUL character")
    if not value.strip():
        raise InvalidInput("must not be empty")
    return value


valid_name = pattern_validator(
    r"[a-z0-9][a-z0-9._-]{0,63}",
    "a name: use up to 64 lower-case letters, digits, dots, dashes and underscores",
)
valid_handoff_id = pattern_validator(
    r"h_[a-z2-7]{20}", "a handoff's id, which is h_ and 20 characters"
)
valid_grant_id = pattern_validator(r"g_[a-z2-7]{20}", "a grant's id, which is g_ and 20 characters")
valid_link_id = pattern_validator(r"[gh]_[a-z2-7]{20}", "a grant's or a handoff's id")
valid_action_id = pattern_validator(
    r"a_[a-z2-7]{20}", "an action's id, which is a_ and 20 characters"
)
valid_label = pattern_validator(r"[!-~]{1,200}", "1 to 200 ASCII characters without spaces")
_valid_digest = pattern_validator(
    r"sha256:[0-9a-f]{64}", "a digest, which is sha256: and 64 hex digits"
)

GROUP = "group:"


def group_in(receiver: str) -> str | None:
    return receiver.removeprefix(GROUP) if receiver.startswith(GROUP) else None


def _valid_receiver(value: str) -> str:
    group = group_in(value)
    return valid_name(value) if group is None else GROUP + valid_name(group.strip())


def _group_as_text(value: Any) -> Any:
    is_group = isinstance(value, dict) and [str(key).lower() for key in value] == ["group"]
    return f"{GROUP}{next(iter(value.values())) or ''}" if is_group else value


Name = Annotated[str, AfterValidator(valid_name)]
Receiver = Annotated[str, BeforeValidator(_group_as_text), AfterValidator(_valid_receiver)]
"""An identity's name, or `group:` followed by a group's name."""
HandoffId = Annotated[str, AfterValidator(valid_handoff_id)]
GrantId = Annotated[str, AfterValidator(valid_grant_id)]
LinkId = Annotated[str, AfterValidator(valid_link_id)]
ActionId = Annotated[str, AfterValidator(valid_action_id)]
Label = Annotated[str, AfterValidator(valid_label)]
Digest = Annotated[str, AfterValidator(_valid_digest)]
Text = Annotated[str, Field(max_length=limits.TEXT_LENGTH), AfterValidator(_valid_text)]
Positive = Annotated[int, Field(strict=True, ge=1, le=limits.LARGEST_INTEGER)]


class InvalidField(InvalidInput):
    """Raised by a model's validator to point at one of its fields."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


_MESSAGES = {
    "missing": "is required",
    "extra_forbidden": "is not a known key",
    "string_type": "must be text; put it in quotes",
    "string_unicode": LONE_SURROGATE,
    "int_type": "must be a whole number",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "model_attributes_type": "must be a mapping of keys to values",
    "invalid-json-value": "is not JSON: use text, numbers, true, false, None, lists and dicts",
    "recursion_loop": str(limits.too_deep()),
}
_MESSAGE_FORMATS = {
    "literal_error": "must be {expected}",
    "too_long": "more than the limit of {max_length:,} items",
    "too_short": "must list at least {min_length}",
    "string_too_long": "longer than the limit of {max_length:,} characters",
    "less_than_equal": "must be at most {le}",
    "greater_than_equal": "must be at least {ge}",
}


def cause_of(fault: ErrorDetails) -> tuple[Location, str]:
    """Return the location of a pydantic error, and a readable message for it."""
    location, cause = fault["loc"], fault.get("ctx", {}).get("error")
    if isinstance(cause, InvalidField):
        location += cause.location
    if words := _MESSAGE_FORMATS.get(fault["type"]):
        return location, words.format(**fault["ctx"])
    return location, str(cause) if cause else _MESSAGES.get(fault["type"], fault["msg"])


def explain(fault: ErrorDetails) -> tuple[Location, str]:
    location, message = cause_of(fault)
    return location, with_location(location, message)


def with_location(location: Location, message: str) -> str:
    return f"{path_of(location)}: {visible(message[:500])}" if location else visible(message[:500])


def path_of(location: Location) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in location)
    return visible(path[1:300])


def describe_errors(error: ValidationError) -> list[tuple[Location, str]]:
    if error.error_count() > 5_000:  # listing them would take seconds
        return [((), f"{error.error_count():,} keys or values are wrong")]
    return [explain(fault) for fault in error.errors(include_url=False)[:5]]


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _to_invalid_input(error) from None


def _to_invalid_input(error: ValidationError) -> InvalidInput:
    return InvalidInput(describe_errors(error)[0][1])
