"""Where a long computation keeps the collections that grow with its input."""

from collections.abc import Iterator, MutableMapping
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Log(Protocol[T]):
    """A list that only grows."""

    def append(self, item: T, /) -> None: ...
    def __getitem__(self, index: int, /) -> T: ...
    def __iter__(self) -> Iterator[T]: ...
    def __len__(self) -> int: ...


class Scratch:
    """Collections in memory. The client has a subclass that keeps them in a temporary file.

    So never change a value after storing it, and do not rely on the order of a mapping.
    """

    def mapping(self) -> MutableMapping[str, Any]:
        return {}

    def log(self) -> Log[Any]:
        return []


IN_MEMORY = Scratch()
