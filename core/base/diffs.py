"""Where two sequences or texts differ.

Agents write the input, so this takes n log n time, where difflib may take cubic. It may report more
than the least difference, and never less.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
MOST_LISTED = 200  # more differences than this are shown as one
_AROUND = 80  # characters that are kept on each side of a change


class Piece(NamedTuple):
    text: str
    kind: Literal["same", "changed", "skipped"] = "same"


def differences(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[range, range]]:
    """The positions in `old` that were replaced, and those in `new` that replace them."""
    i = j = 0
    for next_i, next_j in (*_anchors(old, new), (len(old), len(new))):
        gone, come = _trimmed(old, new, range(i, next_i), range(j, next_j))
        if len(gone) == len(come):
            pairs = zip(gone, come, strict=True)
            yield from ((range(a, a + 1), range(b, b + 1)) for a, b in pairs if old[a] != new[b])
        else:
            yield gone, come
        i, j = next_i + 1, next_j + 1


def excerpts(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    """Both texts with their changed parts marked, and long unchanged stretches left out."""
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    sides: tuple[list[Piece], list[Piece]] = ([], [])
    same, done = "", 0
    found = list(islice(differences(before, after), MOST_LISTED + 1))
    if len(found) > MOST_LISTED:
        found = [(range(len(before)), range(len(after)))]
    for gone, come in found:
        was, now = "".join(before[gone.start : gone.stop]), "".join(after[come.start : come.stop])
        a, b = _trimmed(was, now, range(len(was)), range(len(now)))
        lead = _unchanged(same + "".join(before[done : gone.start]) + was[: a.start])
        sides[0].extend([*lead, Piece(was[a.start : a.stop], "changed")])
        sides[1].extend([*lead, Piece(now[b.start : b.stop], "changed")])
        same, done = was[a.stop :], gone.stop
    rest = _unchanged(same + "".join(before[done:]))
    return [*sides[0], *rest], [*sides[1], *rest]


def _unchanged(text: str) -> list[Piece]:
    if len(text) <= 3 * _AROUND:
        return [Piece(text)]
    skipped = f" [… {len(text) - 2 * _AROUND:,} unchanged characters …] "
    return [Piece(text[:_AROUND]), Piece(skipped, "skipped"), Piece(text[-_AROUND:])]


def _trimmed(
    old: Sequence[Hashable], new: Sequence[Hashable], gone: range, come: range
) -> tuple[range, range]:
    """Without the start and the end that both have in common."""
    most, head, tail = min(len(gone), len(come)), 0, 0
    while head < most and old[gone[head]] == new[come[head]]:
        head += 1
    while head + tail < most and old[gone[-1 - tail]] == new[come[-1 - tail]]:
        tail += 1
    return (
        range(gone.start + head, gone.stop - tail),
        range(come.start + head, come.stop - tail),
    )


def _anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """As in patience diff: the longest run, in order, of the items that each has just once."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: j for j, item in enumerate(new) if in_old[item] == in_new[item] == 1}
    pairs = [(i, places[item]) for i, item in enumerate(old) if item in places]
    ends: list[int] = []
    ranks = []
    for _, j in pairs:
        ranks.append(rank := bisect_left(ends, j))
        ends[rank : rank + 1] = [j]
    run: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]
