"""Checking the service against what was kept outside it."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ...client import Audit, Client
from ...client.acknowledgements import read_acknowledgements
from ...client.files import read_file, shown, write_file
from ...client.home import Home
from ...core import limits
from ...core.bundle import read_bundle
from ...core.bundle_check import check_export
from ...core.checkpoint import verifier_key
from ...core.documents import decode_text
from ...core.errors import InvalidInput
from ...core.ids import is_under_policy
from ...core.text import quoted
from ..acting import act
from ..event_rows import rows_of
from ..options import Acknowledgements, As, Json, Trace, Work
from ..output import columns, show
from .evidence import bundle_in

Findings = tuple[Audit, dict[str, object], list[str]]


def audit(
    work: Work = None,
    trace: Trace = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where it is kept between runs. By default in the home."),
    ] = None,
    acknowledgements: Acknowledgements = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check that this export left nothing out.")
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also put every signed command through the rules.")
    ] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    """It checks the whole ledger against its log; with --work or --trace, one pipeline instead.

    Either way the log may only have grown since the checkpoint that the last run kept.
    """
    if (work or trace) and (bundle or replay):
        raise InvalidInput(
            "--bundle and --replay are for the whole log. Leave out --work and --trace."
        )
    home = Home()
    file, trust = checkpoint or home.path / "checkpoint.txt", home.trust()
    earlier = _kept_in(file)

    async def of_pipeline(client: Client) -> Findings:
        kept = [each for path in acknowledgements or () for each in read_acknowledgements(path)]
        checked = check_export(
            read_bundle(await client.export(work=work, trace=trace)), trust, kept
        )
        rows = [row for row in rows_of(checked) if is_under_policy(row.subject)]
        exported = checked.bundle.log.checkpoint if checked.bundle.log else None
        found = await client.checkpoint(earlier, also=exported)
        table = [
            (
                it.entry,
                it.at,
                it.subject,
                it.event,
                it.actor or "(service)",
                it.amount,
                it.text and quoted(it.text, 60),
            )
            for it in rows
        ]
        lines = [
            f"Verified: {len(checked.bundle.subjects)} handoffs, in the order of the log.",
            *columns([("ENTRY", "AT", "OF", "EVENT", "BY", "AMOUNT", ""), *table], indent="  "),
        ]
        return found, {"events": [each._asdict() for each in rows]}, lines

    async def of_ledger(client: Client) -> Findings:
        console = Console(stderr=True)
        bar = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *bar, console=console, transient=True, disable=not console.is_terminal
        ) as progress:
            task = progress.add_task("Checking", total=None)
            found = await client.audit(
                earlier,
                acknowledgements=acknowledgements or (),
                bundle=bundle_in(bundle).text() if bundle else None,
                replay=replay,
                progress=lambda done, total: progress.update(task, completed=done, total=total),
            )
        lines = [f"Verified: the ledger's {found.size:,} events are exactly those in its log."]
        lines += ["Each follows by the rules, and each handoff is shown as it was signed."] * replay
        lines += [f"All {found.acknowledged:,} acknowledged commands are there."] * bool(
            acknowledgements
        )
        lines += [f"{shown(bundle)} leaves out nothing that it claims to hold."] if bundle else []
        lines += [f"  It does not have: {each}" for each in found.beyond]
        lines += [f"Look into: {each}." for each in found.disowned]
        return (
            found,
            {
                "acknowledged": found.acknowledged,
                "beyond": found.beyond,
                "disowned": found.disowned,
            },
            lines,
        )

    found, details, lines = act(name, of_pipeline if work or trace else of_ledger)
    write_file(file, found.checkpoint)  # only now, so that a failure keeps its evidence
    key = verifier_key(trust.origin, found.lineage[-1].log_key)
    history = (
        f"The log has only grown since the last checkpoint, which had {found.grew_from:,} entries."
        if found.grew_from
        else "There was no earlier checkpoint, so this run cannot tell if the past was rewritten."
    )
    summary = {
        "verified": True,
        "size": found.size,
        "grew_from": found.grew_from,
        "verifier_key": key,
    }
    kept = f"Kept the checkpoint in {shown(file)}. Keep a copy where the service cannot reach."
    show(as_json, summary | {"checkpoint": str(file)} | details, *lines, history, kept)


def _kept_in(file: Path) -> str | None:
    """As an editor or a mail program may have saved it."""
    if not file.parent.is_dir():  # such as a drive that is not mounted
        raise InvalidInput(f"There is no folder {shown(file.parent)} to keep the checkpoint in.")
    if not file.exists():
        return None
    source = read_file(file, limits.CHECKPOINT_BYTES)
    try:
        lines = [line.strip() for line in decode_text(source).strip().splitlines()]
    except InvalidInput as error:
        raise InvalidInput(f"{shown(file)}: {error}") from None
    return "".join(f"{line}\n" for line in lines)
