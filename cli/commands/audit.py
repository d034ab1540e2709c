"""Commands to audit the service, to export the record and to erase attachments."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from typer import Argument, Option

from ...client import Audit, Client
from ...client._admin.exports import downloaded
from ...client._local.acknowledgements import read_acknowledgements
from ...client._local.files import display_path, read_chunks, read_file, write_file
from ...client._local.home import Home
from ...client._local.scratch import DiskScratch
from ...client.client import session_of
from ...core.authoring.documents import decode_text
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_action, is_under_policy
from ...core.base.text import quoted
from ...core.evidence.bundle import read_bundle
from ...core.evidence.bundle_check import CheckedBundle, check_export, check_record
from ...core.evidence.checkpoint import verifier_key
from ...core.views.selection import Selection
from ..options import Acks, As, IdempotencyKey, Json, Out, Reason, SignOnly, Work, parse_past_time
from ..render.event_rows import Row, as_csv, as_json_lines, rows_of
from ..render.long_output import long_columns, print_long_json
from ..render.output import as_ascii, output_path, say_written, show, write_chunks
from ..runner import run_as

Trace = Annotated[str | None, Option(metavar="ID", help="Only this trace id, or traceparent.")]
_WHEN = "a time, a date in UTC, or a duration ago, such as 30d."


class _Report(NamedTuple):
    audit: Audit
    details: dict[str, object]
    lines: Iterable[str]


def audit(
    work: Work = None,
    trace: Trace = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="The saved checkpoint. Default: checkpoint.txt in the home."),
    ] = None,
    acknowledgements: Acks = None,
    bundle: Annotated[
        Path | None, Option(metavar="FILE", help="Check that this export left nothing out.")
    ] = None,
    replay: Annotated[
        bool, Option("--replay", help="Also check every signed command against the rules.")
    ] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Checks the whole ledger, or with --work or --trace only that pipeline's handoffs.

    It also checks that the log has only grown since the checkpoint that the last run saved.
    """
    if (work or trace) and (bundle or replay):
        raise InvalidInput("--bundle and --replay are for the whole log, not --work or --trace.")
    if checkpoint and not checkpoint.parent.is_dir():  # such as a drive that is not mounted
        raise InvalidInput(
            f"There is no folder {display_path(checkpoint.parent)} for the checkpoint."
        )
    home, ack_files = Home(), acknowledgements or []
    file, trust = checkpoint or home.path / "checkpoint.txt", home.trust()
    earlier = _read_checkpoint(file)

    async def run(client: Client) -> _Report:
        if work or trace:
            return await _audit_pipeline(client, earlier, ack_files, work, trace)
        return await _audit_ledger(client, earlier, ack_files, bundle, replay)

    found, details, lines = run_as(name, run)
    write_file(file, found.checkpoint)  # last, so a failed audit keeps the old checkpoint
    summary = {
        "verified": True,
        "size": found.size,
        "grew_from": found.grew_from,
        "checkpoint": str(file),
        "verifier_key": verifier_key(trust.origin, found.lineage[-1].log_key),
    }
    if as_json:
        print_long_json(summary | details)
        return
    sys.stdout.writelines(f"{line}\n" for line in lines)
    print(
        f"The log has only grown since the last checkpoint, which had {found.grew_from:,} entries."
        if found.grew_from
        else "There was no earlier checkpoint, so this run cannot tell if the past was rewritten.",
        f"Kept the checkpoint in {display_path(file)}. Keep a copy where the service cannot reach.",
        sep="\n",
    )


def export(
    link: Annotated[
        str | None, Argument(metavar="[ID]", help="The id of a handoff or a grant.")
    ] = None,
    tree: Annotated[bool, Option("--tree", help="Include every link below it.")] = False,
    work: Work = None,
    trace: Trace = None,
    since: Annotated[str | None, Option(metavar="WHEN", help=f"From {_WHEN}")] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help=f"Up to {_WHEN}")] = None,
    approver: Annotated[
        str | None, Option(metavar="NAME", help="Only handoffs that NAME approved.")
    ] = None,
    capability: Annotated[
        str | None, Option(metavar="NAME", help="Only handoffs that allow this capability.")
    ] = None,
    amount: Annotated[
        str | None, Option(metavar="MONEY", help='The minimum budget, such as "500 USD".')
    ] = None,
    full: Annotated[
        bool, Option("--full", help="Include the context, results and arguments.")
    ] = False,
    form: Annotated[
        Literal["bundle", "jsonl", "csv"] | None,
        Option("--format", help="Default: the extension of --out, or else bundle."),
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
    selection = Selection.of(
        {"link": link, "tree": tree, "work": work, "trace": trace, "full": full}
        | {"approver": approver, "capability": capability, "amount": amount}
        | {"since": parse_past_time(since, "--since")}
        | {"until": parse_past_time(until, "--until", end_of_day=True)}
    )

    async def check(client: Client) -> CheckedBundle:
        scratch = DiskScratch()
        async with downloaded(session_of(client).connection, selection) as file:
            bundle = read_bundle(read_chunks(file), scratch)
        return check_record(bundle, session_of(client).trust, scratch)

    async def print_bundle(client: Client) -> None:
        async with downloaded(session_of(client).connection, selection) as file:
            sys.stdout.writelines(map(as_ascii, read_chunks(file)))

    if as_events:
        write_chunks(as_events(run_as(name, check)), out, as_json, "the events")
    elif out is None or out == "-":
        run_as(name, print_bundle)
    else:
        path = output_path(out, '{"format":')
        run_as(name, lambda client: client.export(**selection.plain(), out=path))
        say_written(out, as_json, "the bundle")


def erase(
    subject: Annotated[
        str, Argument(metavar="ID", help="The id of an ended handoff, a grant or an action.")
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


async def _audit_pipeline(
    client: Client, earlier: str | None, ack_files: list[Path], work: str | None, trace: str | None
) -> _Report:
    session, scratch = session_of(client), DiskScratch()
    acknowledgements = read_acknowledgements(*ack_files, scratch=scratch)
    async with downloaded(session.connection, Selection.of({"work": work, "trace": trace})) as file:
        bundle = read_bundle(read_chunks(file), scratch)
    checked = check_export(bundle, session.trust, acknowledgements, scratch)
    found = await client.checkpoint(earlier, also=bundle.log.checkpoint if bundle.log else None)

    def rows() -> Iterator[Row]:
        return (row for row in rows_of(checked) if is_under_policy(row.subject))

    def lines() -> Iterator[str]:
        count = len(bundle.subjects)
        yield f"The record of {count} handoffs is authentic. In the order of the log:"
        header = ("ENTRY", "AT", "OF", "EVENT", "BY", "AMOUNT", "")
        yield from long_columns(chain([header], map(_cells, rows())), scratch)

    return _Report(found, {"events": (each._asdict() for each in rows())}, lines())


def _cells(it: Row) -> tuple[object, ...]:
    by, text = it.actor or "(service)", it.text and quoted(it.text, 60)
    return it.entry, it.at, it.subject, it.event, by, it.amount, text


async def _audit_ledger(
    client: Client, earlier: str | None, ack_files: list[Path], bundle: Path | None, replay: bool
) -> _Report:
    from rich.console import Console  # slow to import, and only this command needs it
    from rich.progress import MofNCompleteColumn, Progress

    console, parts = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Checking", total=None)
        found = await client.audit(
            earlier,
            acknowledgements=ack_files,
            bundle=bundle,
            replay=replay,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    lines = [f"Verified: the ledger's {found.size:,} events are exactly those in its log."]
    if replay:
        lines.append("Each follows the rules, and each handoff is shown as it was signed.")
    if ack_files:
        lines.append(f"All {found.acknowledged:,} acknowledged commands are there.")
    if bundle:
        lines.append(f"{display_path(bundle)} leaves out nothing that it claims to hold.")
    if found.beyond:
        lines.append(
            "These came later, or lie below it. Export it again, with --tree, to get them:"
        )
    lines += [f"  {each}" for each in found.beyond]
    lines += [f"Look into: {each}." for each in found.disowned]
    details = {key: getattr(found, key) for key in ("acknowledged", "beyond", "disowned")}
    return _Report(found, details, lines)


def _read_checkpoint(file: Path) -> str | None:
    """Read a saved checkpoint, allowing for changes made by an editor or a mail program."""
    if not file.exists():
        return None
    source = read_file(file, limits.CHECKPOINT_BYTES)
    try:
        lines = [line.strip() for line in decode_text(source).strip().splitlines()]
    except InvalidInput as error:
        raise InvalidInput(f"{display_path(file)}: {error}") from None
    return "".join(f"{line}\n" for line in lines)
