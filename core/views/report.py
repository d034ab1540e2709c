"""The report on a period: outcomes, spend, approval waits and refusals, and what counts in it."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Literal, Self

from ..authority import Authority
from ..authority.refusals import Code, Refusal
from ..base.errors import InvalidInput
from ..base.model import Reply
from ..base.money import ExactAmount
from ..base.periods import Period
from ..base.times import Instant, format_time, instant
from ..protocol.commands import CloseGuard, Command, Heartbeat
from ..terms.reports import ReportedCall

By = Literal["agent", "principal", "capability"]

CALL = "call"
"""Stands in for a verb where a guard refused a tool call, and so sent no command."""
OTHER_CODE = "other"
"""Stands in for a code that a guard reported, and that is unknown or was erased."""
LONGEST_NAME = 200  # characters, of a capability or a list of them
REFUSALS_KEPT = timedelta(days=400)  # so that a month can be compared with a year earlier
WAIT_RANGES = {
    "under 1 minute": 0,
    "1 to 10 minutes": 60,
    "10 to 60 minutes": 600,
    "1 to 8 hours": 3_600,
    "8 to 24 hours": 28_800,
    "a day or more": 86_400,
}

# A guard answers these by itself, and reports the call if it is refused after all.
_HANDLED_BY_GUARDS = {
    "reserve": (Code.KEY_REUSED, Code.STALE_POLICY),
    "redeem": (Code.WRONG_STATE, Code.STALE_POLICY, Code.DEADLINE_PASSED),
}
# A guard of release 1 reports the service's refusals without saying so. Only it gives these.
_ONLY_FROM_THE_SERVICE = (Code.EXCEEDS_BUDGET, Code.OVER_RATE, Code.VETOED)


class ReportSpend(Reply):
    """The money in one currency."""

    currency: str
    spent: ExactAmount
    """The sum of `actions` and `models`."""
    actions: ExactAmount
    models: ExactAmount
    unsettled: ExactAmount
    """Held by actions of the period whose outcome is still open. It is not part of `spent`."""


class Waits(Reply):
    """The waits for approval that ended in the period. Times are in seconds."""

    count: int
    results: dict[str, int]
    """How they ended, such as `approved`, `denied` or `expired`."""
    median: int | None
    p90: int | None
    longest: int | None
    ranges: dict[str, int]

    @property
    def approved(self) -> int:
        return self.results.get("approved", 0)

    @property
    def denied(self) -> int:
        return self.results.get("denied", 0)

    @classmethod
    def from_counts(cls, results: Mapping[str, int], seconds: Mapping[int, int]) -> Self:
        """`seconds` has the number of waits of each length."""
        lengths, count = sorted(seconds), sum(seconds.values())
        ranks = list(accumulate(seconds[each] for each in lengths))

        def percentile(percent: int) -> int | None:
            reached = (
                it for it, n in zip(lengths, ranks, strict=True) if 100 * n >= percent * count
            )
            return next(reached, None)

        ranges, starts = dict.fromkeys(WAIT_RANGES, 0), list(WAIT_RANGES.items())
        for length in lengths:
            while len(starts) > 1 and length >= starts[1][1]:
                starts.pop(0)
            ranges[starts[0][0]] += seconds[length]
        times = {"median": percentile(50), "p90": percentile(90), "longest": percentile(100)}
        return cls(count=count, results=largest_first(results), ranges=ranges, **times)


class Figures(Reply):
    outcomes: dict[str, int]
    """The handoffs that ended, by their final state."""
    actions: int
    """The actions that were done, or are presumed done."""
    tokens: int
    spend: tuple[ReportSpend, ...]
    handoff_waits: Waits
    action_waits: Waits
    refusals: dict[str, int]
    """By code."""

    @property
    def ended(self) -> int:
        return sum(self.outcomes.values())

    @property
    def waits(self) -> dict[str, Waits]:
        return {"handoffs": self.handoff_waits, "actions": self.action_waits}

    @property
    def refused(self) -> int:
        return sum(self.refusals.values())


class GroupFigures(Figures):
    name: str
    """An agent, a principal or a capability. Empty for refusals that have none."""


class RefusalCount(Reply):
    agent: str
    code: str
    count: int


class PeriodReport(Reply):
    """What happened from `since` until just before `until`, as far as the reader may see."""

    since: Instant
    until: Instant
    by: By
    complete: bool
    """False if the reader sees only the work that they are a party to."""
    refusals_since: Instant
    """Later than `since` if the period's first refusals are too old to have been kept."""
    total: Figures
    groups: tuple[GroupFigures, ...]
    """In order of name. They add up to the total."""
    refusals: tuple[RefusalCount, ...]
    """By agent and code, the most frequent first."""

    @property
    def notes(self) -> list[str]:
        """Sentences that say what the report leaves out."""
        return omissions(self.complete, self.since, self.refusals_since)


class CountedRefusal(Reply):
    """A refusal by the service or by a guard."""

    at: Instant
    agent: str
    principal: str | None
    verb: str
    """The refused command, or `call` if a guard refused a tool call."""
    code: str
    capability: str | None
    link: str | None
    """The handoff or grant that it names. For a `create`, this is the parent."""
    action: str | None
    """The action that it would have approved, denied or settled."""
    reason: str | None
    """None if it was erased or not recorded, or if the reader may not see it."""
    count: int
    """Above 1 if like refusals of the same hour were added to this one, in a flood."""

    @property
    def attempt(self) -> str:
        """What was refused, such as "call payments.refund" or "create for repo.read"."""
        if self.verb in (CALL, "reserve", "redeem"):
            return f"call {self.capability or 'a tool'}"
        if self.action:
            return f"{self.verb.removesuffix('_action')} {self.action}"
        verb = self.verb.replace("_", " ")
        return f"{verb} a handoff for {self.capability}" if self.capability else verb


def closed_period(since: str | None, until: str | None, now: datetime) -> tuple[datetime, datetime]:
    """Return both ends of a report's period. By default it is the last seven days."""
    now = instant(now) + timedelta(milliseconds=1)  # so that it includes this millisecond
    start, end = Period.of(since or None, until or None, now)
    if start and start >= (end or now):
        raise InvalidInput("since: it is in the future")
    return start or instant((end or now) - timedelta(days=7)), end or now


def omissions(complete: bool, since: datetime, refusals_since: datetime) -> list[str]:
    """Say what a report, or its list of refusals, leaves out."""
    notes = [] if complete else ["This has only the work that you are a party to."]
    if refusals_since > since:
        notes.append(
            f"Refusals are kept for {REFUSALS_KEPT.days} days, so those before"
            f" {format_time(refusals_since)} may be missing."
        )
    return notes


def capabilities_name(authority: Authority) -> str:
    """Name all of a handoff's capabilities as one group, so that it is counted once."""
    names = {each for rule in authority.allow for each in rule.capabilities}
    return ", ".join(sorted(names))[:LONGEST_NAME]


def is_counted(command: Command, refusal: Refusal) -> bool:
    """Leave out what a client sends by itself, and what follows from another refusal."""
    left_out = (Code.SKIPPED, *_HANDLED_BY_GUARDS.get(command.verb, ()))
    return refusal.code not in left_out and not isinstance(command, Heartbeat | CloseGuard)


def is_counted_call(call: ReportedCall, rules: int) -> bool:
    """Leave out what ran, and the service's refusals, which it has counted already."""
    is_passed_on = call.by_service or (rules == 1 and call.refusal in _ONLY_FROM_THE_SERVICE)
    return bool(call.refusal) and not (call.observed or is_passed_on)


def largest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(Counter(dict(sorted(counts.items()))).most_common())


def format_wait(seconds: int | None) -> str:
    """Format a wait in its two largest units, such as 2h 5m."""
    if seconds is None:
        return "-"
    days, hours, minutes = seconds // 86_400, seconds // 3_600 % 24, seconds // 60 % 60
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds % 60, "s")]
    first = next((index for index, (n, _) in enumerate(parts) if n), 3)
    return " ".join(f"{n}{unit}" for n, unit in parts[first : first + 2] if n) or "0s"
