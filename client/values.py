"""Python values as JSON, which is what gets checked and recorded.

Equal values must give the same JSON in every process, since it tells a retry from a new call.
"""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from decimal import Decimal
from typing import Any, NoReturn

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ..core.base import limits
from ..core.base.encoding import digest
from ..core.base.errors import InvalidInput
from ..core.redaction.call_secrets import REVEALED
from ..core.terms.call_identity import normalised, shortest


def argument_json(value: Any) -> Any:
    """Bytes are kept by digest and secrets not at all, so neither can fill a placeholder."""
    return _Form(_stand_in, _attributes).of(value)


def exact_json(value: Any) -> Any:
    """For telling calls apart, and never for the record: secrets are in clear."""
    return _Form(_revealed, _attributes, exact=True).of(value)


def result_json(value: Any) -> Any:
    return _Form(_refuse, _attributes).of(value)


def content_json(value: Any, what: str) -> Any:
    """For another party, so a model shows only what it would itself, and under its own names."""
    try:
        return _Form(_refuse, _as_published).of(value)
    except InvalidInput as error:
        raise type(error)(f"{what}: {error}") from None


def restored(recorded: Any, kind: Any) -> Any:
    """A recorded result, as the type that its tool returns."""
    if kind is type(None):  # whatever a check or a person found
        return None
    try:
        return TypeAdapter(kind).validate_python(recorded, by_name=True)
    except ValidationError:
        raise InvalidInput("the result on record is not of the tool's return type") from None
    except PydanticUserError:  # a type that it cannot build, such as a protocol
        return recorded


@dataclasses.dataclass(frozen=True)
class _Form:
    opaque: Callable[[Any], Any]
    """What becomes of bytes and secrets."""
    opened: Callable[[Any], Any]
    """What an object with fields is read as."""
    exact: bool = False
    """Whether equal decimals, and so equal sets of them, are written alike."""

    def of(self, value: Any, depth: int = 0) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if depth > limits.NESTING:
            raise limits.too_deep()
        if isinstance(value, bytes | bytearray) or hasattr(value, "get_secret_value"):
            return self.opaque(value)
        if isinstance(value, Iterator):  # reading it here would leave its owner none of it
            raise InvalidInput(f"a {type(value).__name__} can be read only once")
        if self.exact and isinstance(value, Decimal):
            return shortest(value)
        below = depth + 1
        if isinstance(value, Mapping):
            named = {str(self.of(k, below)): self.of(v, below) for k, v in value.items()}
            if len(named) < len(value):
                raise InvalidInput("two keys of a mapping are the same as text")
            return named
        if (inside := self.opened(value)) is not value:
            return self.of(inside, depth if isinstance(inside, Mapping) else below)
        if isinstance(value, list | tuple | deque | Set):
            items = [self.of(each, below) for each in value]
            if self.exact and isinstance(value, Set):
                items = normalised(items)
            return sorted(items, key=json.dumps) if isinstance(value, Set) else items
        try:
            return to_jsonable_python(value)  # decimals, paths, dates, enums and the like
        except (ValueError, TypeError):
            raise InvalidInput(f"a {type(value).__name__} has no JSON form") from None


def _attributes(value: Any) -> Any:
    if isinstance(value, RootModel):
        return value.root
    if isinstance(value, BaseModel):
        return dict(iter(value))
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def _as_published(value: Any) -> Any:
    if serializer := getattr(type(value), "__pydantic_serializer__", None):
        try:
            return serializer.to_python(value, by_alias=True)
        except ValueError:  # such as a cycle
            raise InvalidInput(f"a {type(value).__name__} has no JSON form") from None
    if isinstance(value, tuple) and hasattr(value, "_asdict"):  # the filter goes by names
        return value._asdict()
    return _attributes(value)


def _stand_in(opaque: Any) -> dict[str, Any]:
    if isinstance(opaque, bytes | bytearray):
        return {"bytes": len(opaque), "digest": digest(bytes(opaque))}
    return {"secret": True}


def _revealed(opaque: Any) -> Any:
    if isinstance(opaque, bytes | bytearray):
        return _stand_in(opaque)
    return {REVEALED: exact_json(opaque.get_secret_value())}


def _refuse(opaque: Any) -> NoReturn:
    raise InvalidInput(f"a {type(opaque).__name__} would not come back as it was")
