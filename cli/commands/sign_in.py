"""The `sign-in` command: print a link that enrols a key in a person's browser."""

from typing import Annotated

import typer

from ..options import As, Json
from ..render.output import note, show
from ..runner import run_as


def sign_in(
    person: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Whose link, if not yours. Admins only.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Whoever opens the link can sign as that person, so treat it like a password."""
    link = run_as(name, lambda client: client.sign_in_link(person))
    show(as_json, {"sign_in": link}, link)
    note("It works once, within an hour, and ends any earlier link for the same person.")
