"""A link by which a person's browser gets a key."""

from typing import Annotated

import typer

from ..acting import act
from ..options import As, Json
from ..render.output import note, show


def sign_in(
    person: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="For an admin: whose, if not your own.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Whoever opens it can sign as that person, so pass it on as you would a password."""
    link = act(name, lambda client: client.sign_in_link(person))
    show(as_json, {"sign_in": link}, link)
    note("It works once, within an hour, and ends any earlier link for the same person.")
