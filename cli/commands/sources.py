"""The `report-change` command, for the sources that a packet's facts come from."""

from typing import Annotated

import typer

from ...core.base.text import quoted
from ..options import As, IdempotencyKey, Json, SignOnly
from ..render.output import show
from ..runner import run_as


def report_change(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="The source, such as crm/acme.")],
    revision: Annotated[str, typer.Argument(metavar="REVISION", help="Its new revision.")],
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Allowed for an admin, or for the identity whose name SOURCE starts with."""
    run_as(name, lambda client: client.report_change(source, revision, key=key), sign_only)
    message = f"{quoted(source)} is at revision {quoted(revision)}. Facts from any other are stale."
    show(as_json, {"source": source, "revision": revision}, message)
