"""The sources that a packet's facts come from."""

from typing import Annotated

import typer

from ...core.base.text import quoted
from ..acting import act
from ..options import As, Json, Key, SignOnly
from ..render.output import show


def report_change(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="Such as crm/acme.")],
    revision: Annotated[str, typer.Argument(metavar="REVISION", help="Its new revision.")],
    name: As = None,
    key: Key = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """The identity whose name it starts with may, or an admin."""
    act(name, lambda client: client.report_change(source, revision, key=key), sign_only)
    said = f"{quoted(source)} is at revision {quoted(revision)}. Facts from any other are stale."
    show(as_json, {"source": source, "revision": revision}, said)
