"""Timing helpers. Pairs are timed in turn, so that machine noise affects both equally."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
Figures = dict[str, object]
Work = Callable[[], Awaitable[object]]

AT_ONCE = 16


async def seconds(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


def median_seconds(call: Callable[[T], object], inputs: Iterable[T]) -> float:
    spans = []
    for each in inputs:
        started = time.perf_counter()
        call(each)
        spans.append(time.perf_counter() - started)
    return statistics.median(spans)


async def many(work: Work, count: int) -> None:
    left = iter(range(count))

    async def one_after_another() -> None:
        for _ in left:
            await work()

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))


def median(values: Iterable[float], scale: float = 1) -> float:
    """Return the scaled median, to three significant digits."""
    return float(f"{scale * statistics.median(values):.3g}")


def ratio(ours: Iterable[float], theirs: Iterable[float]) -> float:
    """Return the median of the per-round ratios."""
    return median(a / b for a, b in zip(ours, theirs, strict=True))
