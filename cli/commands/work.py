"""The `work` command: a work record in its business or technical view."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import typer

from ...client import Client, InvalidInput
from ...core.base.text import quoted
from ...core.base.times import format_time
from ...core.views.brief import fact_text
from ...core.views.work import WorkRecord
from ..options import As, Json
from ..render.output import columns, show
from ..runner import run_as


def work(
    work_id: Annotated[str, typer.Argument(metavar="WORK", help="A work id, or a handoff's id.")],
    technical: Annotated[
        bool,
        typer.Option("--technical", help="Show commands, tool calls and what is safe to retry."),
    ] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    async def read(client: Client) -> WorkRecord:
        with suppress(InvalidInput):  # it may be a handoff's id
            return await client.work((await client.get(work_id)).packet.work)
        return await client.work(work_id)

    record = run_as(name, read)
    last, waits = record.last_verified, record.next and record.next_by
    rows = [
        ("owner", record.owner),
        (
            "last verified",
            f"{last.handoff}, from {last.receiver}: {last.deed}" if last else "nothing",
        ),
        (
            "next",
            f"{record.next} {record.next_in}, by {format_time(waits)}"
            if waits
            else "nothing; it has ended",
        ),
        ("arbiter", record.arbiter),
    ]
    table = _technical(record) if technical else _business(record)
    lines = [f"Work {record.work}", *columns(rows, indent="  "), "", *columns(table)]
    show(as_json, record.plain(), *lines, *["Older entries are left out."] * record.more)


def _business(record: WorkRecord) -> Iterator[tuple[str, ...]]:
    yield "AT", "OWNER", "HANDOFF", "WHAT"
    for each in record.events:
        yield (
            format_time(each.deed.at),
            each.owner,
            f"{each.sender} > {each.receiver}",
            each.deed.what,
        )
        yield from (
            ("", "", "", f"  knowing {quoted(fact_text(fact), None)}") for fact in each.known
        )


def _technical(record: WorkRecord) -> Iterator[tuple[str, ...]]:
    rows: list[tuple[datetime, str, str, str, str]] = [
        (
            e.deed.at,
            e.handoff,
            f"v{e.version} {e.deed.type}",
            e.deed.actor or "(service)",
            (e.command or "")[:19],
        )
        for e in record.events
    ]
    rows += [
        (c.at, c.handoff, f"{c.capability}: {c.state}", c.holder, f"{c.id}; a retry: {c.retry}")
        for c in record.calls
    ]
    yield "AT", "HANDOFF", "EVENT OR CALL", "BY", "COMMAND OR ACTION"
    for at, *rest in sorted(rows, key=lambda row: row[0]):
        yield format_time(at), *rest
