"""Check a whole ledger against its log, one event at a time and in little memory."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from ..base.errors import NotVerified
from ..base.ids import SERVICE, is_note, is_under_policy
from ..base.text import quoted
from ..base.times import format_time
from ..crypto.merkle import Frontier
from ..identity.service_keys import ServiceKeys
from ..identity.trust import Trust
from ..protocol.events import Beat, Event, PolicySet
from .acknowledgement import Acknowledged, Acknowledgement
from .bundle import Entry
from .bundle_check import CheckedBundle, check_entry
from .checkpoint import Checkpoint, leaf_of
from .replay import Replay


def lineage_in(entries: Iterable[Entry], trust: Trust) -> list[ServiceKeys]:
    """Return the service's keys: those in the trust file, then each rotation an admin signed."""
    replay = Replay(trust)
    for number, entry in enumerate(entries, start=1):
        check_entry(replay, entry, number)
    return replay.lineage


class LogCheck:
    """A check of the whole log. Call `add` with every entry in order, and then `finish`."""

    def __init__(
        self, tenant: str, checkpoint: Checkpoint, acknowledgements: Iterable[Acknowledgement]
    ) -> None:
        self._tenant, self._checkpoint, self._tree = tenant, checkpoint, Frontier()
        self._heads: dict[int, int] = {}  # as numbers, since there may be millions
        self._unmatched: dict[str, set[tuple[str, Acknowledged]]] = defaultdict(set)
        for acknowledgement in acknowledgements:
            for each in acknowledgement.commands:
                self._unmatched[each.head].add((acknowledgement.signer, each))
        self.acknowledged = len(self._unmatched)

    @property
    def size(self) -> int:
        return self._tree.size

    def add(self, entry: Entry) -> None:
        if len({(event.subject, event.command) for event in entry.events}) > 1:
            raise NotVerified(f"entry {self.size + 1:,} of the log came with another's events")
        for event in entry.events:
            self._append(event)
        for signer, each in self._unmatched.pop(entry.events[-1].hash, ()):
            if not each.matches_entry(signer, entry):
                raise _missing_from_log(signer, each)

    def _append(self, event: Event) -> None:
        self._tree.append(leaf_of(event.hash))
        subject = _short_hash(event.subject)
        before = _short_hash(f"{event.number - 1} {event.previous}") if event.number > 1 else None
        if event.tenant != self._tenant or self._heads.get(subject) != before:
            raise NotVerified(
                f"entry {self.size:,} of the log, event {event.number} of {quoted(event.subject)},"
                " does not follow the one before it: an event was dropped, changed or added"
            )
        if not is_note(event.subject):  # a note has only one event
            self._heads[subject] = _short_hash(f"{event.number} {event.hash}")

    def has_reached(self, checkpoint: Checkpoint) -> bool:
        return (self.size, self._tree.root) == (checkpoint.size, checkpoint.root)

    def finish(self) -> None:
        if not self.has_reached(self._checkpoint):
            raise NotVerified(
                f"the ledger's {self.size:,} events are not the {self._checkpoint.size:,} in its"
                " log: an event was dropped, changed or added"
            )
        for unmatched in self._unmatched.values():
            raise _missing_from_log(*unmatched.pop())


class OmissionCheck:
    """A check that a bundle omits no event that the log then had. Call `add` with every entry."""

    def __init__(self, checked: CheckedBundle) -> None:
        self._bundle, self._replay = checked.bundle, checked.replay
        self._hashes = checked.replay.scratch.mapping()
        self._hashes.update((event.hash, None) for event in checked.bundle.events)
        self._skipped_policy: Event | None = None
        self._until = checked.checkpoint
        self.beyond: list[str] = []
        """Related events that came later, or that lie below a link exported without its tree."""

    def add(self, entry: Entry, log: LogCheck) -> None:
        event = entry.events[0]
        held = all(each.hash in self._hashes for each in entry.events)
        if isinstance(event.fact, PolicySet):
            self._skipped_policy = None if held else event
        if held and self._skipped_policy and is_under_policy(event.subject):
            raise _left_out(self._skipped_policy)
        if not (held or isinstance(event.fact, Beat)):
            is_held = event.subject == SERVICE or self._replay.head(event.subject)
            due = is_held or self._bundle.covers(event.subject, event.under)
            if due and self._until:
                raise _left_out(event)
            if due or event.under in self._bundle.subject_set:
                at = format_time(event.at)
                self.beyond.append(f"{event.fact.type} in {event.subject}, at {at}")
        if self._until and log.size == self._until.size and log.has_reached(self._until):
            self._until = None

    def finish(self) -> None:
        if self._until:
            raise NotVerified("the bundle's checkpoint is of another history than the log has")


def _missing_from_log(signer: str, acknowledged: Acknowledged) -> NotVerified:
    return NotVerified(
        f"the service acknowledged {acknowledged} to {signer}, and its log does not have it"
    )


def _left_out(event: Event) -> NotVerified:
    return NotVerified(f"the bundle leaves out {event.fact.type} in {quoted(event.subject)}")


def _short_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:20])
