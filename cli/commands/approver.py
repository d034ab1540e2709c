"""What an approver does."""

import sys
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...client import Client, Handoff
from ...client.signer import now
from ...core.bundle_check import Verified
from ...core.handoff_rules import require_part, require_state
from ...core.refusals import Code, refuse
from ...core.replies import Status
from ...core.text import visible
from ..acting import act, command_with_reason, show_progress
from ..describing import facets, terms
from ..options import As, Id, Json, Key, SignOnly
from ..output import columns, one_line

_CONTEXT_SHOWN = 2_000


def approve(
    handoff_id: Id,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    digest: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Approve only the packet with this digest.")
    ] = None,
    name: As = None,
    key: Key = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """What is shown has passed the bundle check. If it changes meanwhile, nothing is approved.

    A long context is cut here; `handoff show ID --attachments` has all of it.
    """

    async def work(client: Client) -> Status:
        handoff = await client.get(handoff_id)
        verified = await handoff.check()
        if digest not in (None, handoff.status.digest):
            raise refuse(
                Code.STALE_DIGEST,
                "the handoff's packet is not the one named by --digest",
                "Look at it again with `handoff show`.",
                expected=handoff.status.digest,
                got=digest,
            )
        if not yes:  # ask nobody a question whose answer would be refused
            (approver,) = await client.identities(client.name)
            require_part(handoff.status, "approve", approver)
            require_state(handoff.status, "approve", now())
        console = Console(stderr=as_json or sign_only, markup=False, highlight=False, emoji=False)
        _present(console, handoff, verified, await handoff.context())
        if not yes and not _confirmed():
            print("Not approved. Nothing changed.", file=sys.stderr)
            raise typer.Exit(1)
        await handoff.approve(key=key)
        return handoff.status

    show_progress(act(name, work, sign_only), as_json)


request_changes = command_with_reason(Handoff.request_changes)
deny = command_with_reason(Handoff.deny)


def _present(console: Console, handoff: Handoff, verified: Verified, context: object) -> None:
    packet, status = handoff.packet, handoff.status
    shared = "none" if packet.context is None else one_line(context, _CONTEXT_SHOWN)
    heading = (
        f"{packet.sender} asks to hand work to {packet.receiver} ({status.id}, v{status.version})"
    )
    rows = [*terms(status), ("context", shared)]
    console.print(heading, "", *columns(rows, indent="  "), sep="\n", soft_wrap=True)

    sides = {
        f"Principal {status.principal}": facets(verified.chain[0].terms.authority),
        f"Sender {packet.sender}": facets(verified.chain[-1].terms.authority),
        f"Receiver {packet.receiver} would get": facets(packet.authority),
    }
    table = Table("", box=box.SIMPLE_HEAD)
    for title in sides:
        table.add_column(title, overflow="fold")  # nothing that gets signed is cut off
    for facet in facets(packet.authority):
        cells = [Text("\n".join(map(visible, side[facet]))) for side in sides.values()]
        cells[-1].stylize("bold")
        if any(cells):
            table.add_row(facet, *cells)
    if not console.is_terminal:
        console.width = 160
    console.print(table)


def _confirmed() -> bool:
    print("Approve exactly this? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print("\nThere was no answer. In a script, pass --yes.", file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
