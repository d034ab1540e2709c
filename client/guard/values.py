"""Python values as JSON, which is what gets checked and recorded."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from ...core.errors import InvalidInput


def as_json(value: Any) -> Any:
    """Also takes dataclasses, pydantic models, decimals, paths, dates and enums."""
    if isinstance(value, Iterator):  # reading it here would leave the tool none of it
        raise InvalidInput(f"a {type(value).__name__} can be read only once")
    try:
        return to_jsonable_python(value, bytes_mode="base64")
    except (ValueError, TypeError):
        raise InvalidInput(f"a {type(value).__name__} is, or holds, what JSON cannot") from None
