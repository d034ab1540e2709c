"""Cache the first entries of a bundle with their replay, so that they are checked only once.

A replay depends only on the trust file and the entries so far, so resuming one gives the same
result as checking the whole bundle. A cached prefix is never assumed to be current: the seal covers
every event, including those that were not sent again.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..base.errors import NotVerified
from .bundle import Bundle, Entry, PartialBundle
from .replay import Replay

MAX_KNOWN_PREFIXES = 64
"""The number of prefixes that one request may name."""
ID_LENGTH = 16  # an id only selects a prefix, and the seal binds its content


@dataclass(frozen=True)
class Prefix:
    entries: tuple[Entry, ...]
    replay: Replay
    """The state after those entries. Only copies of it are continued."""

    @cached_property
    def id(self) -> str:
        *_, last = _ids(event.hash for entry in self.entries for event in entry.events)
        return last

    @cached_property
    def size(self) -> int:
        """The bytes of its signed commands, as a measure of the memory that it holds."""
        commands = (each.command for each in self.entries if each.command)
        return sum(len(each.payload) + len(each.signatures[0].sig) for each in commands)


def longest_known(hashes: Iterable[str], known: Collection[str]) -> tuple[int, str | None]:
    """Return the number of events and the id of a record's longest known prefix."""
    matches = (each for each in enumerate(_ids(hashes), start=1) if each[1] in known)
    return max(matches, default=(0, None))


def complete_bundle(
    sent: PartialBundle, known: Mapping[str, Prefix]
) -> tuple[Bundle, Prefix | None]:
    """Return the whole bundle, and the prefix that the service left out of it."""
    prefix = known.get(sent.after or "")
    if sent.after is not None and prefix is None:
        raise NotVerified("the service left out entries that this client has not checked")
    fields = {name: getattr(sent, name) for name in Bundle.model_fields}
    if prefix:
        fields["entries"] = prefix.entries + sent.entries
    return Bundle.model_construct(**fields), prefix


def _ids(hashes: Iterable[str]) -> Iterator[str]:
    running = hashlib.sha256()
    for each in hashes:
        running.update(each.encode())
        yield running.hexdigest()[:ID_LENGTH]
