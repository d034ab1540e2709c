"""The `audit` command: check the service against evidence that was kept outside it."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ...client import Audit, Client
from ...client._local.files import display_path, read_file, write_file
from ...client._local.home import Home
from ...client._transport.acknowledgements import read_acknowledgements
from ...core.authoring.documents import decode_text
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_under_policy
from ...core.base.text import quoted
from ...core.evidence.bundle import read_bundle
from ...core.evidence.bundle_check import check_export
from ...core.evidence.checkpoint import verifier_key
from ..options import Acknowledgements, As, Json, Trace, Work
from ..render.event_rows import rows_of
from ..render.output import columns, show
from ..runner import run_as
from .bundles import load_bundle


class _Report(NamedTuple):
    audit: Audit
    details: dict[str, object]
    lines: list[str]


def audit(
    work: Work = None,
    trace: Trace = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The saved checkpoint. Default: checkpoint.txt in the home."
        ),
    ] = None,
    acknowledgements: Acknowledgements = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check that this export left nothing out.")
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also check every signed command against the rules.")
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
    if work or trace:
        report = run_as(
            name, lambda client: _audit_pipeline(client, earlier, ack_files, work, trace)
        )
    else:
        report = run_as(
            name, lambda client: _audit_ledger(client, earlier, ack_files, bundle, replay)
        )

    found = report.audit
    write_file(file, found.checkpoint)  # last, so a failed audit keeps the old checkpoint
    summary = {
        "verified": True,
        "size": found.size,
        "grew_from": found.grew_from,
        "checkpoint": str(file),
        "verifier_key": verifier_key(trust.origin, found.lineage[-1].log_key),
    }
    show(
        as_json,
        summary | report.details,
        *report.lines,
        f"The log has only grown since the last checkpoint, which had {found.grew_from:,} entries."
        if found.grew_from
        else "There was no earlier checkpoint, so this run cannot tell if the past was rewritten.",
        f"Kept the checkpoint in {display_path(file)}. Keep a copy where the service cannot reach.",
    )


async def _audit_pipeline(
    client: Client, earlier: str | None, ack_files: list[Path], work: str | None, trace: str | None
) -> _Report:
    acknowledgements = read_acknowledgements(*ack_files)
    bundle = read_bundle(await client.export(work=work, trace=trace))
    checked = check_export(bundle, client._session.trust, acknowledgements)
    found = await client.checkpoint(earlier, also=bundle.log.checkpoint if bundle.log else None)
    rows = [row for row in rows_of(checked) if is_under_policy(row.subject)]
    table = [("ENTRY", "AT", "OF", "EVENT", "BY", "AMOUNT", "")]
    for it in rows:
        by, text = it.actor or "(service)", it.text and quoted(it.text, 60)
        table.append((str(it.entry), it.at, it.subject, it.event, by, it.amount, text))
    heading = f"Verified: {len(bundle.subjects)} handoffs, in the order of the log."
    details: dict[str, object] = {"events": [each._asdict() for each in rows]}
    return _Report(found, details, [heading, *columns(table, indent="  ")])


async def _audit_ledger(
    client: Client, earlier: str | None, ack_files: list[Path], bundle: Path | None, replay: bool
) -> _Report:
    console, parts = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Checking", total=None)
        found = await client.audit(
            earlier,
            acknowledgements=ack_files,
            bundle=load_bundle(bundle).text() if bundle else None,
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
    lines += [f"  It does not have: {each}" for each in found.beyond]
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
