"""Checking a bundle, and the trust file to check it by. Neither needs the service."""

from pathlib import Path
from typing import Annotated

import typer

from ...client.files import read_file, shown
from ...client.home import Home
from ...core import limits
from ...core.bundle import read_bundle
from ...core.bundle_check import TAKEN_ON_TRUST, check_bundle
from ...core.documents import decode_text
from ...core.errors import InvalidInput
from ..describing import proof
from ..options import AsAnyone, Json, Out
from ..output import deliver, note, show


def verify_bundle(
    file: Annotated[Path, typer.Argument(metavar="BUNDLE", help="From `handoff export`.")],
    trust: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="From `handoff trust export`. By default this home's."),
    ] = None,
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """Get the trust file apart from the bundle, or compare its fingerprint with an admin."""
    roots, source = Home().trust(trust), read_file(file, limits.BUNDLE_BYTES)
    try:
        bundle = read_bundle(decode_text(source))
    except InvalidInput as error:
        raise InvalidInput(f"{shown(file)}: {error}") from None
    verified = check_bundle(bundle, roots)
    report = {
        "verified": True,
        "handoff": verified.handoff.id,
        "state": verified.handoff.state,
        "receipt": verified.receipt.plain() if verified.receipt else None,
        "checks": verified.checks,
        "taken_on_trust": TAKEN_ON_TRUST,
        "trust": roots.fingerprint,
    }
    show(as_json, report, *proof(verified), f"  - the trust file, {roots.fingerprint}")


def export_trust(out: Out = None, _name: AsAnyone = None, as_json: Json = False) -> None:
    """It holds only public keys. Clients and auditors elsewhere need it."""
    trust = Home().trust()
    deliver(trust.text(indent=2) + "\n", out, as_json, "the trust file")
    note(f"Fingerprint: {trust.fingerprint}")
