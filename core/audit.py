"""Checking a whole ledger against its log, one event at a time and in little memory."""

import hashlib
from collections.abc import Iterable

from .acknowledgement import Acknowledgement
from .bundle import Entry
from .bundle_check import Checked, check_entry
from .checkpoint import Checkpoint, leaf_of
from .errors import NotVerified
from .events import Beat, Event, PolicySet
from .ids import SERVICE, is_note, is_under_policy
from .merkle import Frontier
from .replay import Replay
from .service_keys import ServiceKeys
from .text import quoted
from .trust import Trust


def lineage_in(entries: Iterable[Entry], trust: Trust) -> list[ServiceKeys]:
    """The service's keys, from those in the trust file through each that an admin signed for."""
    replay = Replay(trust)
    for number, entry in enumerate(entries, start=1):
        check_entry(replay, entry, number)
    return replay.lineage


class LogCheck:
    """Give it every event in the log's order, and then `finish`."""

    def __init__(
        self, tenant: str, checkpoint: Checkpoint, acknowledgements: Iterable[Acknowledgement]
    ) -> None:
        self._tenant, self._checkpoint, self._tree = tenant, checkpoint, Frontier()
        self._heads: dict[int, int] = {}  # as numbers, since there may be millions
        self._promised = {
            each.head: f"{each} to {said.signer}"
            for said in acknowledgements
            for each in said.commands
        }
        self.acknowledged = len(self._promised)

    @property
    def size(self) -> int:
        return self._tree.size

    def add(self, event: Event) -> None:
        self._tree.append(leaf_of(event.hash))
        self._promised.pop(event.hash, None)
        subject = _short(event.subject)
        before = _short(f"{event.number - 1} {event.previous}") if event.number > 1 else None
        if event.tenant != self._tenant or self._heads.get(subject) != before:
            raise NotVerified(
                f"entry {self.size:,} of the log, event {event.number} of {quoted(event.subject)},"
                " does not follow the one before it: an event was dropped, changed or added"
            )
        if not is_note(event.subject):  # which has only ever one
            self._heads[subject] = _short(f"{event.number} {event.hash}")

    def has_reached(self, checkpoint: Checkpoint) -> bool:
        return (self.size, self._tree.root) == (checkpoint.size, checkpoint.root)

    def finish(self) -> None:
        if not self.has_reached(self._checkpoint):
            raise NotVerified(
                f"the ledger's {self.size:,} events are not the {self._checkpoint.size:,} in its"
                " log: an event was dropped, changed or added"
            )
        for promised in self._promised.values():
            raise NotVerified(f"the service acknowledged {promised}, and its log does not have it")


class Omissions:
    """Give it every event too. It finds what a bundle left out of the log as that was then."""

    def __init__(self, checked: Checked) -> None:
        bundle = checked.bundle
        self._hashes = {event.hash for event in bundle.events}
        self._subjects = {SERVICE, *(event.subject for event in bundle.events)}
        self._trees = set(bundle.trees)
        self._skipped_policy: Event | None = None
        self._until = checked.checkpoint

    def add(self, event: Event, log: LogCheck) -> None:
        if self._until is None:
            return
        if log.size == self._until.size and log.has_reached(self._until):
            self._until = None
        held = event.hash in self._hashes
        if isinstance(event.fact, PolicySet):
            self._skipped_policy = None if held else event
        if held and self._skipped_policy and is_under_policy(event.subject):
            raise _left_out(self._skipped_policy)
        below = event.under in self._trees and not isinstance(event.fact, Beat)
        if not held and (below or event.subject in self._subjects):
            raise _left_out(event)

    def finish(self) -> None:
        if self._until:
            raise NotVerified("the bundle's checkpoint is of another history than the log has")


def _left_out(event: Event) -> NotVerified:
    return NotVerified(f"the bundle leaves out {event.fact.type} in {quoted(event.subject)}")


def _short(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:20])
