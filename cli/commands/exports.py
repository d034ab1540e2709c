"""Commands to export the record and to erase attachments."""

from typing import Annotated, Literal

import typer

from ...client._local.home import Home
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_action
from ...core.evidence.bundle import read_bundle
from ...core.evidence.bundle_check import check_record
from ..options import As, IdempotencyKey, Json, Out, Reason, SignOnly, Trace, Work, parse_past_time
from ..render.event_rows import as_csv, as_json_lines
from ..render.output import show, write_document
from ..runner import run_as

_WHEN = "a time, a date in UTC, or a duration ago, such as 30d."


def export(
    link: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The id of a handoff or a grant.")
    ] = None,
    tree: Annotated[bool, typer.Option("--tree", help="Include every link below it.")] = False,
    work: Work = None,
    trace: Trace = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"From {_WHEN}")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Up to {_WHEN}")] = None,
    approver: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only handoffs that NAME approved.")
    ] = None,
    capability: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only handoffs that allow this capability.")
    ] = None,
    amount: Annotated[
        str | None, typer.Option(metavar="MONEY", help='The minimum budget, such as "500 USD".')
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Include the context, results and arguments.")
    ] = False,
    form: Annotated[
        Literal["bundle", "jsonl", "csv"] | None,
        typer.Option("--format", help="Default: the extension of --out, or else bundle."),
    ] = None,
    out: Out = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Without --full, attachments appear only as digests. Check a bundle with `verify-bundle`.

    --approver matches an approval of the handoff or of one of its actions. --capability takes a
    name or a pattern, such as payments.*.
    """
    as_events = {"jsonl": as_json_lines, "csv": as_csv}.get(
        form or (out or "").rpartition(".")[2].lower()
    )
    if full and as_events:
        raise InvalidInput("--full is for a bundle. Events hold no attachments.")
    bundle = run_as(
        name,
        lambda client: client.export(
            link,
            tree=tree,
            work=work,
            trace=trace,
            since=parse_past_time(since, "--since"),
            until=parse_past_time(until, "--until", end_of_day=True),
            approver=approver,
            capability=capability,
            amount=amount,
            full=full,
        ),
    )
    if as_events:
        write_document(
            as_events(check_record(read_bundle(bundle), Home().trust())), out, as_json, "the events"
        )
    else:
        write_document(bundle, out, as_json, "the bundle", private=full)


def erase(
    subject: Annotated[
        str, typer.Argument(metavar="ID", help="The id of an ended handoff, a grant or an action.")
    ],
    reason: Reason,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Admins only. This cannot be undone. All signatures and proofs still verify."""
    remaining = run_as(name, lambda client: client.erase(subject, reason, key=key), sign_only)
    whose = subject if is_action(subject) else f"{subject} and of its actions"
    lines = [f"The attachments of {whose} are erased from the ledger."]
    lines.append("Not gone yet:" if remaining else "The service has no other copy.")
    for each in remaining:
        lines.append(f"  {each.detail}")
        if each.where in ("below", "waiting_actions"):
            lines.append(f"    {' '.join(each.ids)}")
    lines.append("What was signed stays, and so do backups, exports, and what parties have read.")
    show(as_json, {"erased": subject, "remaining": [each.plain() for each in remaining]}, *lines)
