"""The report on a period, its refusals, and an agent's spend. The database does the sums."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, SupportsInt

from sqlalchemy import Column, ColumnElement, Connection, Select, exists, func, select, true

from ...core.authority.refusals import Code
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_handoff
from ...core.base.money import FRACTIONS, ExactMoney
from ...core.base.text import nearest, quoted
from ...core.base.times import instant, to_iso
from ...core.protocol.commands import COMMANDS, HandoffCommand, LinkCommand
from ...core.state import access
from ...core.state.action import UNSETTLED
from ...core.views.replies import Page
from ...core.views.report import (
    CALL,
    LONGEST_NAME,
    OTHER_CODE,
    REFUSALS_KEPT,
    By,
    CountedRefusal,
    Figures,
    GroupFigures,
    PeriodReport,
    RefusalCount,
    ReportSpend,
    Waits,
    largest_first,
)
from ..db.tables import actions, grants, identities, parties, refusal_counts, report_rows
from ..write.refusal_counts import position_at, time_at
from ..write.report_rows import Kind
from .actions import readable_action
from .reader import Paging, Reader, non_null, page_of

_Query = Select[*tuple[Any, ...]]

_Sums = Iterator[tuple[str, str, object, int]]  # a group, a measure, its key, and the sum
_WAITS = (Kind.HANDOFF_WAIT, Kind.ACTION_WAIT)
_HALF = 2**31
_VERBS_OF_DECIDING = ("approve_action", "deny_action", "settle")
_VERBS_OF_WORK = [
    CALL,
    *(verb for verb, it in COMMANDS.items() if issubclass(it, HandoffCommand | LinkCommand)),
]


@dataclass
class _Tally:
    counts: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, measure: str, key: object, number: int) -> None:
        self.counts[measure][key] += number

    def spend(self) -> tuple[ReportSpend, ...]:
        parts = [self.counts[it] for it in (Kind.ACTION, Kind.MODEL, "unsettled")]
        by_actions, by_models, unsettled = parts
        return tuple(
            ReportSpend.model_construct(
                currency=it,
                spent=_money(by_actions[it] + by_models[it], it),
                actions=_money(by_actions[it], it),
                models=_money(by_models[it], it),
                unsettled=_money(unsettled[it], it),
            )
            for it in sorted({currency for each in parts for currency in each if currency})
        )

    def figures(self) -> dict[str, Any]:
        counts = self.counts
        waits = [Waits.from_counts(counts[it], counts[f"{it} seconds"]) for it in _WAITS]
        return {
            "outcomes": largest_first(counts[Kind.ENDING]),
            "actions": counts["number"][Kind.ACTION],
            "tokens": min(counts["tokens"].total(), limits.LARGEST_INTEGER),
            "spend": self.spend(),
            "handoff_waits": waits[0],
            "action_waits": waits[1],
            "refusals": largest_first(counts["refusals"]),
        }


def report(
    db: Connection, reader: Reader, since: datetime, until: datetime, by: By = "agent"
) -> PeriodReport:
    total, groups = _Tally(), defaultdict[str, _Tally](_Tally)
    refused = Counter[tuple[str, str]]()

    def add(name: str, measure: str, key: object, number: int) -> None:
        total.add(measure, key, number)
        groups[name].add(measure, key, number)

    rows, group = report_rows.c, report_rows.c[by]
    in_period = (rows.at >= to_iso(since), rows.at < to_iso(until))

    def counted(kind: Kind, *columns: Column[Any]) -> _Query:
        query = _rows(reader, kind).where(*in_period).group_by(group, *columns)
        return query.with_only_columns(group, *columns, func.count())

    for name, state, count in db.execute(counted(Kind.ENDING, rows.result)):
        add(name, Kind.ENDING, state, count)
    for kind in _WAITS:
        for name, result, seconds, count in db.execute(counted(kind, rows.result, rows.waited)):
            add(name, kind, result, count)
            add(name, f"{kind} seconds", seconds, count)
    # The `+ ""` keeps the database on the index of states, since few of a period's are open.
    created = actions.c.created + ""
    still_open = [created >= to_iso(since), created < to_iso(until)]
    if not access.reads_every_handoff(reader.identity):
        still_open.append(_is_party(reader, actions.c, "holder"))
    for sums in (*_spent(db, reader, group, *in_period), *_unsettled(db, reader, by, *still_open)):
        add(*sums)

    counts = refusal_counts.c
    columns = (counts[by].label("name"), counts.agent, counts.code)
    refusals = _refusals(reader, since, until).group_by(*columns)
    times = func.sum(counts.times)
    for name, agent, code, count in db.execute(refusals.with_only_columns(*columns, times)):
        add(name, "refusals", code, int(count))
        refused[agent, code] += int(count)

    return PeriodReport(
        since=since,
        until=until,
        by=by,
        complete=access.reads_every_handoff(reader.identity),
        refusals_since=max(since, instant(datetime.now(UTC) - REFUSALS_KEPT)),
        total=Figures(**total.figures()),
        groups=tuple(GroupFigures(name=it, **groups[it].figures()) for it in sorted(groups)),
        refusals=tuple(
            RefusalCount(agent=agent, code=code, count=count)
            for (agent, code), count in sorted(refused.items(), key=lambda it: (-it[1], it[0]))
        ),
    )


def spent_by(db: Connection, reader: Reader, agent: str) -> tuple[ExactMoney, ...]:
    """Return all that an agent's own actions and model requests have cost, in each currency."""
    sums = _spent(db, reader, report_rows.c.agent, report_rows.c.agent == agent)
    return tuple(each.spent for each in _spend(sums))


def unsettled_by(db: Connection, reader: Reader, agent: str) -> tuple[str, ...]:
    sums = _unsettled(db, reader, "agent", actions.c.holder == agent, readable_action(reader))
    return tuple(str(each.unsettled) for each in _spend(sums) if each.unsettled.fractions)


def list_refusals(
    db: Connection,
    reader: Reader,
    paging: Paging,
    since: datetime,
    until: datetime,
    agent: str | None = None,
    code: str | None = None,
) -> Page[CountedRefusal]:
    if agent:
        names = db.scalars(select(identities.c.name).filter_by(tenant=reader.tenant)).all()
        _require_known("agent", agent, names)
    if code:
        _require_known("code", code, (*Code, OTHER_CODE))
    counts = refusal_counts.c
    query = _refusals(reader, since, until).filter_by(**non_null({"agent": agent, "code": code}))
    query = query.add_columns(_is_party(reader, counts).label("is_party"))
    rows, cursors = page_of(db, reader, refusal_counts, query, paging)
    reads_grants = access.is_admin_or_auditor(reader.identity)
    items = (
        CountedRefusal(
            at=instant(time_at(row.position)),
            agent=row.agent,
            verb=row.verb,
            code=row.code,
            count=row.times,
            **{it: getattr(row, it) or None for it in ("principal", "capability", "link")},
            action=(row.verb in _VERBS_OF_DECIDING and row.subject) or None,
            # A reason may quote a grant's terms, which an approver does not read.
            reason=((reads_grants or row.is_party or is_handoff(row.link)) and row.reason) or None,
        )
        for row in rows
    )
    return Page[CountedRefusal](items=tuple(items), **cursors)


def _require_known(what: str, given: str, known: Sequence[str]) -> None:
    """Refuse a mistyped filter, whose empty list would read as "nothing was refused"."""
    if given not in known:
        hint = f"; did you mean {quoted(guess)}?" if (guess := nearest(given, known)) else ""
        raise InvalidInput(f"{what}: there is no {what} {quoted(given)}{hint}")


def _spend(sums: _Sums) -> tuple[ReportSpend, ...]:
    tally = _Tally()
    for _, measure, key, number in sums:
        tally.add(measure, key, number)
    return tally.spend()


def _rows(reader: Reader, kind: Kind) -> _Query:
    query = select(report_rows).filter_by(tenant=reader.tenant, kind=kind.value)
    sees_all = access.reads_every_handoff(reader.identity)
    return query.where(true() if sees_all else _is_party(reader, report_rows.c))


def _refusals(reader: Reader, since: datetime, until: datetime) -> _Query:
    counts = refusal_counts.c
    query = select(refusal_counts).filter_by(tenant=reader.tenant)
    query = query.where(counts.position >= position_at(since), counts.position < position_at(until))
    if access.is_admin_or_auditor(reader.identity):
        return query
    if access.reads_every_handoff(reader.identity):
        return query.where(counts.verb.in_(_VERBS_OF_WORK) | _is_party(reader, counts))
    return query.where(_is_party(reader, counts))


def _is_party(reader: Reader, columns: Any, agent: str = "agent") -> ColumnElement[bool]:
    """Match the reader's own rows, and those under a link in which they have a role."""
    me, link = reader.identity.name, columns.link
    in_handoff = exists().where(parties.c.handoff == link, parties.c.identity == me)
    # A refused command may name another tenant's handoff.
    in_handoff = in_handoff.where(parties.c.is_cast, parties.c.tenant + "" == reader.tenant)
    in_grant = exists().where(grants.c.tenant == reader.tenant, grants.c.id == link)
    # The `+ ""` keeps SQLite from the index of agents, which would read all of their past.
    own: ColumnElement[bool] = (columns[agent] + "" == me) | (columns.principal == me)
    return own | in_handoff | in_grant.where(grants.c.giver == me)


def _spent(
    db: Connection, reader: Reader, group: Column[str], *conditions: ColumnElement[bool]
) -> _Sums:
    rows = report_rows.c
    halves = [it for column in rows["amount", "remainder", "tokens"] for it in _halves(column)]
    for kind in (Kind.ACTION, Kind.MODEL):
        query = _rows(reader, kind).where(*conditions).group_by(group, rows.currency)
        query = query.with_only_columns(group, rows.currency, func.count(), *halves)
        for name, currency, count, *sums in db.execute(query):
            whole, rest, tokens = (_joined(sums[n], sums[n + 1]) for n in (0, 2, 4))
            yield name, kind, currency, whole * FRACTIONS + rest
            yield name, "number", kind, count
            yield name, "tokens", kind, tokens


def _unsettled(db: Connection, reader: Reader, by: By, *conditions: ColumnElement[bool]) -> _Sums:
    """Sum the open actions, whose number does not grow with the ledger."""
    group = {
        "agent": actions.c.holder,
        "principal": actions.c.principal,
        "capability": actions.c.body,  # which is read below, as it has no column
    }[by]
    query = select(group, actions.c.currency, *_halves(actions.c.amount)).where(*conditions)
    query = query.where(actions.c.tenant == reader.tenant, actions.c.currency.is_not(None))
    for state in UNSETTLED:
        summed = query.where(actions.c.state == state.value).group_by(group, actions.c.currency)
        for name, currency, *halves in db.execute(summed):
            if by == "capability":
                name = json.loads(name)["terms"]["capability"][:LONGEST_NAME]
            yield name, "unsettled", currency, _joined(*halves) * FRACTIONS


def _halves(column: Column[int]) -> list[ColumnElement[Any]]:
    """Sum a column in two halves, since absurd amounts would overflow 64 bits."""
    return [func.sum(column // _HALF), func.sum(column % _HALF)]


def _joined(high: SupportsInt, low: SupportsInt) -> int:
    return int(high) * _HALF + int(low)


def _money(fractions: int, currency: str) -> ExactMoney:
    return ExactMoney(min(fractions, limits.LARGEST_INTEGER * FRACTIONS), currency)
