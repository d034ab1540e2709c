"""Reading from the service."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer

from ...client import Client, Handoff, Refused
from ...core.lifecycle import State
from ...core.replies import Status
from ...core.text import quoted
from ...core.times import spoken
from .. import output
from ..acting import act
from ..describing import authority_rows, progress, terms, timeline
from ..options import As, Id, Json, Out
from ..output import columns, deliver, one_line

Who = Annotated[str | None, typer.Option(metavar="NAME")]


def list_handoffs(
    state: Annotated[list[State] | None, typer.Option(help="Repeat it to match several.")] = None,
    owner: Who = None,
    sender: Who = None,
    receiver: Who = None,
    work: Annotated[str | None, typer.Option(metavar="ID", help="A work id.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to list.")] = 50,
    name: As = None,
    as_json: Json = False,
) -> None:
    async def read(client: Client) -> tuple[list[Status], bool]:
        found: list[Status] = []
        async for handoff in client.handoffs(
            state=state or (), owner=owner, sender=sender, receiver=receiver, work=work
        ):
            if len(found) == limit:
                return found, True
            found.append(handoff.status)
        return found, False

    found, more = act(name, read)
    rows = [
        (
            each.id,
            each.state,
            each.owner,
            f"{each.packet.sender} > {each.packet.receiver}",
            spoken(each.created_at),
            quoted(each.packet.goal, limit=50),
        )
        for each in found
    ]
    header = ("HANDOFF", "STATE", "OWNER", "PARTIES", "CREATED", "GOAL")
    lines = columns([header, *rows]) if rows else ["No handoffs match."]
    lines += ["There are more: raise --limit, or filter."] if more else []
    output.show(as_json, {"items": [each.plain() for each in found], "more": more}, *lines)


def show(
    handoff_id: Id,
    attachments: Annotated[
        bool, typer.Option("--attachments", help="Also the context, output and evidence.")
    ] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    """What is shown has passed the bundle check."""

    async def read(client: Client) -> None:
        handoff = await client.get(handoff_id)
        status, verified = handoff.status, await handoff.check()
        events, refusals = verified.events[: status.events], await handoff.refusals()
        contents = await _contents(handoff) if attachments else {}
        rows = [("owner", status.owner), *terms(status), *authority_rows(status.packet.authority)]
        rows += [(label, one_line(content)) for label, content in contents.items()]
        history = {
            "timeline": [event.plain() for event in events],
            "refusals": [each.plain() for each in refusals],
            "attachments": contents,
        }
        first, *next_step = progress(status)
        lines = [first, "", *columns(rows, indent="  "), "", *timeline(events, refusals)]
        output.show(as_json, status.plain() | history, *lines, *(f"\n{n}" for n in next_step))

    act(name, read)


def export(handoff_id: Id, out: Out = None, name: As = None, as_json: Json = False) -> None:
    """It holds no context or results, only their digests. Check it with `handoff verify-bundle`."""

    async def read(client: Client) -> str:
        return await (await client.get(handoff_id)).export()

    deliver(act(name, read), out, as_json, "the bundle")


def token(name: As = None, as_json: Json = False) -> None:
    """It lasts ten minutes. Send it as `Authorization: Bearer TOKEN`."""
    bearer = act(name, Client.token)
    output.show(as_json, {"token": bearer}, bearer)


async def _contents(handoff: Handoff) -> dict[str, Any]:
    contents = {}
    with suppress(Refused):  # it is withheld from a receiver that has not claimed
        contents["context"] = await handoff.context()
    if handoff.status.output:
        contents |= asdict(await handoff.returned())
    return contents
