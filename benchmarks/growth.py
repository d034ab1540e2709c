"""Compare a full service with one a tenth of its size: latency, memory, idle CPU and disk."""

import asyncio
import re
import secrets
import statistics
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
from sqlalchemy import Connection, Table, insert, select

from ..core.base.ids import handoff_id
from ..ledger import Ledger, audit_log
from ..ledger.db import tables
from ..ledger.write.appending import last_cursor
from ..scenarios.participants import APPROVER
from .lifecycles import stepwise
from .stack import Stack, funded_participants, signed_in, throwaway_stack
from .timing import Figures, many, median, ratio, seconds

Rows = dict[Table, list[dict[str, Any]]]

FINISHED, OPEN = 100_000, 5_000
ROUNDS, READS, IDLE_SECONDS = 9, 15, 60

_COPIES_AT_ONCE = 250
# The reader and the filters of each list. A query with no matches must not scan everything.
_LISTS: dict[str, tuple[str, dict[str, Any]]] = {
    "all": (APPROVER, {}),
    "finished": (APPROVER, {"state": ["verified", "failed"]}),
    "own": ("triage", {}),
    "offers": ("reviewer", {"state": "offered", "receiver": "reviewer"}),
    "none_of_its_own": ("outsider", {}),
    "none_by_a_sender": (APPROVER, {"sender": "outsider"}),
    "none_for_a_receiver": (APPROVER, {"receiver": "outsider"}),
    "none_with_an_owner": (APPROVER, {"owner": "outsider"}),
}


@dataclass(frozen=True)
class Filled:
    stack: Stack
    probes: dict[str, Callable[[], Awaitable[float]]]
    bytes_per_handoff: int


async def measure() -> Figures:
    async with _filled(FINISHED // 10, OPEN // 10) as small, _filled(FINISHED, OPEN) as large:
        idle = await _idle(small.stack, large.stack)
        ratios, took = {}, {}
        for name in large.probes:
            rounds = [[await it.probes[name]() for it in (large, small)] for _ in range(ROUNDS)]
            full, tenth = zip(*rounds, strict=True)
            ratios[name], took[name] = ratio(full, tenth), median(full, 1e3)
        return {
            "growth": max(ratios.values()),
            "growth_of": ratios,
            "when_full_ms": took,
            "memory_mb": {
                name: round(large.stack.processes[name].memory_info().rss / 1e6)
                for name in ("service", "temporal")
            },
            "idle_cpu_percent": dict(zip(("tenth", "full"), idle, strict=True)),
            "ledger_bytes_per_handoff": large.bytes_per_handoff,
        }


@asynccontextmanager
async def _filled(finished: int, still_open: int) -> AsyncIterator[Filled]:
    with throwaway_stack() as stack:
        async with (
            funded_participants(stack) as participants,
            stepwise(participants) as ours,
            signed_in(stack, APPROVER) as browser,
            signed_in(stack, stack.local.identity) as admins_browser,
            httpx2.AsyncClient(base_url=stack.local.url, trust_env=False) as http,
        ):
            weight = await _add_finished(stack, await ours.lifecycle(), finished)
            for steps, share in ((1, 0.8), (2, 0.2)):  # to be approved, and to be claimed
                await many(partial(ours.lifecycle, steps), round(share * still_open))

            async def listing(name: str, query: dict[str, Any]) -> float:
                async with participants.env.client(name) as client:
                    bearer = {"Authorization": f"Bearer {await client.token()}"}
                get = partial(http.get, "/v1/handoffs", params=query, headers=bearer)
                return await _read_seconds(get)

            probes = {f"list_{name}": partial(listing, *it) for name, it in _LISTS.items()} | {
                "inbox": partial(_read_seconds, partial(browser.get, "/")),
                "inbox_finished": partial(_read_seconds, partial(browser.get, "/?box=finished")),
                "inbox_of_an_admin": partial(_read_seconds, partial(admins_browser.get, "/")),
            }
            yield Filled(stack, {"command": ours.command_seconds, **probes}, weight)


async def _add_finished(stack: Stack, original: str, count: int) -> int:
    """Add finished handoffs. Return the bytes per handoff, with indexes and the audit log."""
    with closing(Ledger(stack.ledger)) as ledger:
        rows, before = await ledger.read(rows_of, original), stack.ledger.stat().st_size
        for _ in range(count // _COPIES_AT_ONCE):
            await ledger.write(add_copies, rows, _COPIES_AT_ONCE)
            while await ledger.read(audit_log.lagging_tenants):  # noqa: ASYNC110 - it is another process's work
                await asyncio.sleep(0.02)
    return (stack.ledger.stat().st_size - before) // count


async def _read_seconds(get: Callable[[], Awaitable[httpx2.Response]]) -> float:
    (await get()).raise_for_status()
    return statistics.median([await seconds(get()) for _ in range(READS)])


async def _idle(*stacks: Stack) -> list[dict[str, float]]:
    """Return the idle CPU use, in percent of one core."""
    await asyncio.sleep(10)
    before = [each.cpu_ms() for each in stacks]
    await asyncio.sleep(IDLE_SECONDS)
    return [
        {
            name: round((each.cpu_ms()[name] - began[name]) / IDLE_SECONDS / 10, 1)
            for name in ("service", "temporal")
        }
        for each, began in zip(stacks, before, strict=True)
    ]


def rows_of(db: Connection, handoff: str) -> Rows:
    caused = select(tables.events.c.command).filter_by(subject=handoff)
    theirs = (
        tables.handoffs.c.id == handoff,
        tables.parties.c.handoff == handoff,
        tables.links.c.id == handoff,
        tables.budgets.c.link == handoff,
        tables.events.c.subject == handoff,
        tables.attachments.c.subject == handoff,
        tables.commands.c.digest.in_(caused),
    )
    return {
        each.left.table: [row._asdict() for row in db.execute(select(each.left.table).where(each))]
        for each in theirs
    }


def add_copies(db: Connection, rows: Rows, count: int) -> None:
    """Copy a finished handoff's rows under new ids, which is quicker than running handoffs.

    The copies have the real size, but their signatures do not verify.
    """
    (handoff,), commands, events = rows[tables.handoffs], rows[tables.commands], rows[tables.events]
    own = [handoff["work"], *(each[part] for each in commands for part in ("digest", "key"))]
    copies: Rows = {table: [] for table in rows}
    start = last_cursor(db, handoff["tenant"]) + 1
    for first in range(start, start + count * len(events), len(events)):
        renamed = {old: re.sub(".{16}$", secrets.token_hex(8), old) for old in own}
        renamed[handoff["id"]] = handoff_id(handoff["tenant"], "copy", str(first))
        for table, originals in rows.items():
            for row in originals:
                copy = {column: renamed.get(value, value) for column, value in row.items()}
                place = first + row.get("number", 1) - 1
                copy |= dict.fromkeys(row.keys() & {"position", "cursor"}, place)
                copies[table].append(copy)
    for table, added in copies.items():
        db.execute(insert(table), added)
