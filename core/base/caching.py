"""Remembering what pure functions gave, since one command is read many times on its way."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from . import limits

F = TypeVar("F", bound=Callable[..., Any])

_RESULTS = 512  # of each function
_LONGEST = 8 * limits.KIB


def remembered(function: F) -> F:
    """Its first argument is a text. Results for long ones are not kept, which bounds the memory.

    Callers share a result, so it must be frozen. An error is raised anew each time.
    """
    cached = lru_cache(_RESULTS)(function)

    @wraps(function)
    def call(text: str, *others: Any) -> Any:
        return (cached if len(text) <= _LONGEST else function)(text, *others)

    return cast(F, call)
