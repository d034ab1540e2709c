"""The packet's schema, and the sources that its facts come from."""

import json
from typing import Annotated

import typer

from ...core.packet import Packet
from ...core.text import quoted
from ..acting import act
from ..options import As, AsAnyone, Json, Key, Out, SignOnly
from ..output import deliver, show


def schema(out: Out = None, _name: AsAnyone = None, as_json: Json = False) -> None:
    """It describes the signed form. A packet file may leave more out, and take liberties."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    deliver(
        json.dumps(dialect | Packet.model_json_schema(), indent=2) + "\n",
        out,
        as_json,
        "the schema",
    )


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
