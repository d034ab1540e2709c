"""Taking the record out, and erasing what need not stay in it."""

from typing import Annotated, Literal

import typer

from ...client._local.home import Home
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_action
from ...core.evidence.bundle import read_bundle
from ...core.evidence.bundle_check import check_record
from ..acting import act
from ..moments import past
from ..options import As, Json, Key, Out, Reason, SignOnly, Trace, Work
from ..render.event_rows import as_csv, as_json_lines
from ..render.output import deliver, show

When = Annotated[
    str | None, typer.Option(metavar="WHEN", help="A time, a day in UTC, or so long ago: 30d.")
]


def export(
    link: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A handoff or a grant.")
    ] = None,
    tree: Annotated[bool, typer.Option("--tree", help="With all that lies below.")] = False,
    work: Work = None,
    trace: Trace = None,
    since: When = None,
    until: When = None,
    approver: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who approved it, or one of its actions.")
    ] = None,
    capability: Annotated[
        str | None, typer.Option(metavar="NAME", help="One that it allows, such as payments.*.")
    ] = None,
    amount: Annotated[
        str | None, typer.Option(metavar="MONEY", help='Its budget is at least, say, "500 USD".')
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="With the context, results and arguments.")
    ] = False,
    form: Annotated[
        Literal["bundle", "jsonl", "csv"] | None,
        typer.Option("--format", help="By default what --out ends in, or else a bundle."),
    ] = None,
    out: Out = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Without --full it holds no attachments, only their digests. `verify-bundle` checks it."""
    as_events = {"jsonl": as_json_lines, "csv": as_csv}.get(
        form or (out or "").rpartition(".")[2].lower()
    )
    if full and as_events:
        raise InvalidInput("--full is for a bundle. Events hold no attachments.")
    bundle = act(
        name,
        lambda client: client.export(
            link,
            tree=tree,
            work=work,
            trace=trace,
            since=past(since, "--since"),
            until=past(until, "--until", end_of_day=True),
            approver=approver,
            capability=capability,
            amount=amount,
            full=full,
        ),
    )
    if as_events:
        deliver(
            as_events(check_record(read_bundle(bundle), Home().trust())), out, as_json, "the events"
        )
    else:
        deliver(bundle, out, as_json, "the bundle", private=full)


def erase(
    subject: Annotated[
        str, typer.Argument(metavar="ID", help="An ended handoff, a grant, or one action.")
    ],
    reason: Reason,
    name: As = None,
    key: Key = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Only an admin may. It cannot be undone. All proofs still hold."""
    remaining = act(name, lambda client: client.erase(subject, reason, key=key), sign_only)
    whose = subject if is_action(subject) else f"{subject} and of its actions"
    lines = [f"The attachments of {whose} are erased from the ledger."]
    lines.append("Not gone yet:" if remaining else "The service has no other copy.")
    for each in remaining:
        lines.append(f"  {each.detail}")
        if each.where in ("below", "waiting_actions"):
            lines.append(f"    {' '.join(each.ids)}")
    lines.append("What was signed stays, and so do backups, exports, and what parties have read.")
    show(as_json, {"erased": subject, "remaining": [each.plain() for each in remaining]}, *lines)
