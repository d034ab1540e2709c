"""The approver's commands."""

import sys
from collections.abc import Iterable
from typing import Annotated

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Exit, Option

from ...client import Client, Handoff
from ...client._transport.signer import now
from ...client.handoff import remote_of
from ...client.remote import last_changes
from ...core.authority import Authority
from ...core.authority.display import facets
from ...core.authority.refusals import Code, refuse
from ...core.base.ids import is_action
from ...core.base.model import digest_of
from ...core.base.text import visible
from ...core.evidence.bundle_check import Verified
from ...core.rules.actions import require_may_vote
from ...core.rules.handoffs import require_handoff_role, require_state
from ...core.state.action import ActionRecord
from ...core.views.changes import Change
from ...core.views.replies import Status
from ..options import AnyId, As, IdempotencyKey, Json, Reason, SignOnly
from ..render.descriptions import action_rows, authority_rows, change_rows, note_rows, terms
from ..render.output import columns, one_line
from ..runner import command_with_reason, run_as, show_progress

_CONTEXT_SHOWN = 2_000


def approve(
    subject: AnyId,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    digest: Annotated[
        str | None, Option(metavar="DIGEST", help="Approve only if it has this digest.")
    ] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """What is shown has passed the bundle check. If it changes meanwhile, nothing is approved.

    A long context is truncated. To see all of it, run `handoff show ID --attachments`.
    """
    console = Console(stderr=as_json or sign_only, markup=False, highlight=False, emoji=False)

    async def approve_handoff(client: Client) -> Status:
        handoff = await client.get(subject)
        verified = await handoff.check()
        _require_digest(digest, handoff.status.digest)
        if not yes:  # do not prompt for an approval that would be refused
            me = (await client.identities(client.name))[0]
            require_handoff_role(handoff.status, "approve", me)
            require_state(handoff.status, "approve", now())
        changes = await last_changes(remote_of(handoff), verified.events[: handoff.status.events])
        _present(console, handoff, verified, changes, await handoff.context())
        _confirm(yes)
        await handoff.approve(key=key)
        return handoff.status

    async def approve_action(client: Client) -> ActionRecord:
        action = await client.action(subject)
        status = action.status
        _require_digest(digest, digest_of(status.terms))
        if not yes:
            require_may_vote(status, (await client.identities(client.name))[0], now())
        rows = columns(action_rows(status, await action.arguments()), indent="  ")
        heading = f"{status.holder} asks to do this once ({status.id})"
        console.print(heading, "", *rows, "", sep="\n", soft_wrap=True)
        _confirm(yes)
        await action.approve(key=key)
        return action.status

    if is_action(subject):
        show_progress(run_as(name, approve_action, sign_only), as_json)
    else:
        show_progress(run_as(name, approve_handoff, sign_only), as_json)


def deny(
    subject: AnyId,
    reason: Reason,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    async def work(client: Client) -> Status | ActionRecord:
        found = await client.action(subject) if is_action(subject) else await client.get(subject)
        await found.deny(reason, key=key)
        return found.status

    show_progress(run_as(name, work, sign_only), as_json)


request_changes = command_with_reason(Handoff.request_changes)


def _require_digest(named: str | None, digest: str) -> None:
    if named not in (None, digest):
        why, advice = "it is not the one named by --digest", "Look at it again with `handoff show`."
        raise refuse(Code.STALE_DIGEST, why, advice, expected=digest, got=named)


def _present(
    console: Console,
    handoff: Handoff,
    verified: Verified,
    changes: Iterable[Change],
    context: object,
) -> None:
    packet, status = handoff.packet, handoff.status
    shared = "none" if packet.context is None else one_line(context, _CONTEXT_SHOWN)
    which = f"{status.id}, v{status.version}"
    heading = f"{packet.sender} asks to hand work to {packet.receiver} ({which})"
    rows = [*change_rows(changes), *terms(status), ("context", shared), *note_rows(packet)]
    console.print(heading, "", *columns(rows, indent="  "), sep="\n", soft_wrap=True)

    authorities = {
        f"Principal {status.principal}": verified.chain[0].authority,
        f"Sender {packet.sender}": verified.chain[-2].authority,
        f"Receiver {packet.receiver} would get": packet.authority,
    }
    if not console.is_terminal:
        console.width = 160
    table = _side_by_side(authorities)
    unwrapped = console.measure(table, options=console.options.update_width(10_000))
    if unwrapped.maximum <= console.width:
        console.print(table)
        return
    for title, authority in authorities.items():  # no table: a wrapped pattern could be misread
        lines = columns(authority_rows(authority), indent="  ")
        console.print("", title, *lines, sep="\n", soft_wrap=True)


def _side_by_side(authorities: dict[str, Authority]) -> Table:
    table = Table("", *authorities, box=box.SIMPLE_HEAD)
    described = list(map(facets, authorities.values()))
    for facet in described[0]:
        cells = [Text("\n".join(map(visible, each[facet]))) for each in described]
        cells[-1].stylize("bold")
        if any(cells):
            table.add_row(facet, *cells)
    return table


def _confirm(yes: bool) -> None:
    if yes:
        return
    print("Approve exactly this? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print("\nThere was no answer. In a script, pass --yes.", file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        print("Not approved. Nothing changed.", file=sys.stderr)
        raise Exit(1)
