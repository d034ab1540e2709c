"""Python values as JSON, which is what gets checked and recorded.

Equal values must give the same JSON in every process, since it tells a retry from a new call.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ..core import limits
from ..core.encoding import digest
from ..core.errors import InvalidInput


def argument_json(value: Any) -> Any:
    """Bytes are kept by digest and secrets not at all, so neither can fill a placeholder."""

    def stand_in(opaque: Any) -> dict[str, Any]:
        if isinstance(opaque, bytes | bytearray):
            return {"bytes": len(opaque), "digest": digest(bytes(opaque))}
        return {"secret": True}

    return _json(value, stand_in, 0)


def result_json(value: Any) -> Any:
    def refuse(opaque: Any) -> Any:
        raise InvalidInput(f"a {type(opaque).__name__} would not come back as it was")

    return _json(value, refuse, 0)


def content_json(value: Any, what: str) -> Any:
    """A context, an output or an item of evidence."""
    try:
        return result_json(value)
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


def _json(value: Any, opaque: Callable[[Any], Any], depth: int) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > limits.NESTING:
        raise limits.too_deep()
    if isinstance(value, bytes | bytearray) or hasattr(value, "get_secret_value"):
        return opaque(value)
    if isinstance(value, Iterator):  # reading it here would leave its owner none of it
        raise InvalidInput(f"a {type(value).__name__} can be read only once")
    if isinstance(value, RootModel):
        return _json(value.root, opaque, depth + 1)
    if isinstance(value, BaseModel):
        value = dict(iter(value))
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        named = {
            str(_json(k, opaque, depth + 1)): _json(v, opaque, depth + 1) for k, v in value.items()
        }
        if len(named) < len(value):
            raise InvalidInput("two keys of a mapping are the same as text")
        return named
    if isinstance(value, list | tuple | Set):
        items = [_json(each, opaque, depth + 1) for each in value]
        return sorted(items, key=json.dumps) if isinstance(value, Set) else items
    try:
        return to_jsonable_python(value)  # decimals, paths, dates, enums and the like
    except (ValueError, TypeError):
        raise InvalidInput(f"a {type(value).__name__} has no JSON form") from None
