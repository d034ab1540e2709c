"""What a report says of a bundle's entries, counted in one pass."""

from collections import Counter
from collections.abc import Iterable

from ..base.ids import identity_subject
from ..protocol.events import Event, PolicySet, Reported
from .bundle import Entry


class Tally:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.events = Counter[str]()
        """The number of events of each type."""
        self.commands = Counter[str]()
        """The number of commands that each key signed."""
        self.own_rotations: list[Event] = []
        self.refused_by_guards = 0
        self.has_service_reason = self.has_veto = False
        for entry in entries:
            if entry.command:
                self.commands[entry.command.signatures[0].keyid] += 1
            for event in entry.events:
                self._add(event)

    def _add(self, event: Event) -> None:
        fact = event.fact
        self.events[fact.type] += 1
        self.has_service_reason |= bool(event.service_reason)
        self.has_veto |= isinstance(fact, PolicySet) and bool(fact.policy.veto)
        self.refused_by_guards += fact.refused if isinstance(fact, Reported) else 0
        if is_own_rotation(event):
            self.own_rotations.append(event)


def is_own_rotation(event: Event) -> bool:
    own = event.subject == identity_subject(event.actor or "")
    return own and event.fact.type in ("invited", "rotated")
