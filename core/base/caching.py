"""A bounded cache for pure functions of a text, such as a payload or a row's body."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from . import limits

F = TypeVar("F", bound=Callable[..., Any])

_RESULTS = 512  # per function
_LONGEST = 8 * limits.KIB


def cached(function: F) -> F:
    """Cache a function whose first argument is a string. Long strings bypass it, to bound memory.

    Callers share a result, so it must be immutable. Errors are not cached.
    """
    with_cache = lru_cache(_RESULTS)(function)

    @wraps(function)
    def call(text: str, *others: Any) -> Any:
        return (with_cache if len(text) <= _LONGEST else function)(text, *others)

    return cast(F, call)
