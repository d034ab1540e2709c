"""Commands to verify a bundle and to export the trust file. Neither needs the service."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...client._local.acknowledgements import read_acknowledgements
from ...client._local.bundle_files import load_bundle
from ...client._local.home import Home
from ...client._local.scratch import DiskScratch
from ...core.evidence.bundle_check import check_export
from ...core.evidence.bundle_report import checks_made, taken_on_trust
from ..options import Acks, AsAnyone, Json, Out
from ..render.bundle_check import report_lines, summary_lines
from ..render.long_output import Members, print_long_json
from ..render.output import note, write_document


def verify_bundle(
    file: Annotated[Path, Argument(metavar="BUNDLE", help="A file from `handoff export`.")],
    trust: Annotated[
        Path | None,
        Option(metavar="FILE", help="A file from `handoff trust export`. Default: the home's."),
    ] = None,
    acknowledgements: Acks = None,
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """Get the trust file separately from the bundle, or confirm its fingerprint with an admin."""
    roots, scratch = Home().trust(trust), DiskScratch()
    bundle = load_bundle(file, scratch)
    acknowledged = read_acknowledgements(*acknowledgements or (), scratch=scratch)
    checked = check_export(bundle, roots, acknowledged, scratch)
    if not as_json:
        sys.stdout.writelines(f"{line}\n" for line in report_lines(checked))
        print(f"  - the trust file, {roots.fingerprint}")
        if len(bundle.subjects) > 1:  # the verdict has scrolled away
            print(next(summary_lines(checked)))
        return
    links = (checked.replay.delegation_chain(each)[-1] for each in bundle.subjects)
    report = {
        "authentic": True,
        "verified": not checked.unverified,
        "subjects": Members((link.id, link.state) for link in links),
        "receipts": Members((name, it.plain()) for name, it in checked.receipts.items()),
        "statements": Members((name, it.plain()) for name, it in checked.statements.items()),
        "checks": {check.name.lower(): detail for check, detail in checks_made(checked).items()},
        "taken_on_trust": list(taken_on_trust(checked)),
        "trust": roots.fingerprint,
    }
    print_long_json(report)


def export_trust(out: Out = None, _name: AsAnyone = None, as_json: Json = False) -> None:
    """The file holds only public keys. Clients and auditors on other machines need it."""
    trust = Home().trust()
    write_document(trust.text(indent=2) + "\n", out, as_json, "the trust file")
    note(f"Fingerprint: {trust.fingerprint}")
