"""The kinds of fault, and a seeded schedule of them."""

from dataclasses import dataclass

KINDS = (
    *(
        f"{how} {it}"
        for how in ("kill", "stop")
        for it in ("api", "worker", "postgresql", "temporal")
    ),
    *(
        f"cut {direction} {it}"
        for direction in ("both", "requests", "replies")
        for it in ("api", "postgresql", "temporal")
    ),
    "fill postgresql",
    "fill temporal",
    "promote postgresql",
    "upgrade",
)
_SECONDS = (0.5, 1, 2, 3)
_LONG = 12  # seconds: past a guard's confirmation, a workflow task and an idle transaction


@dataclass(frozen=True)
class Fault:
    kind: str
    seconds: float
    number: int
    """Which of the two APIs or workers it hits."""
    is_partial: bool
    """Whether a cut from a server affects only the API and the worker of that number."""
    resets: bool
    """Whether a cut ends by resetting its connections. If not, what it held arrives late."""

    @property
    def how(self):
        return self.kind.split()[0]

    @property
    def part(self):
        return self.kind.split()[-1]

    @property
    def target(self):
        """What it hits. Two faults on the same target cannot overlap."""
        return self.how == "cut", self.part, self.part in ("api", "worker") and self.number


def schedule(rng, count, kinds):
    """Return `count` faults in groups that overlap. Each round has every kind once."""
    groups, faults = [], []
    while kinds and len(faults) < count:
        for kind in rng.sample(kinds, len(kinds)):
            # A small run has only one round, and must be quick.
            may_be_long = len(faults) >= len(kinds) and kind.startswith(("stop", "cut"))
            seconds = _LONG if may_be_long and rng.random() < 0.1 else rng.choice(_SECONDS)
            choices = rng.randrange(2), rng.random() < 0.4, rng.random() < 0.7
            faults.append(Fault(kind, seconds, *choices))
    room = 0
    for fault in faults[:count]:
        if not room or any(fault.target == each.target for each in groups[-1]):
            groups.append([])
            room = rng.choice((1, 2, 2, 3, 3))
        groups[-1].append(fault)
        room -= 1
    return groups
