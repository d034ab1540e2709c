"""Handing work to a person, and what that person does with it."""

from typing import Annotated

import typer

from ...client import Handoff
from ..acting import command_with_reason, step
from ..options import As, Id, Json, Key, SignOnly

escalate = command_with_reason(Handoff.escalate)


def resolve(
    handoff_id: Id,
    to: Annotated[str | None, typer.Option(metavar="NAME", help="Another receiver.")] = None,
    extend: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="A duration to add to the deadline, or a later time for it."
        ),
    ] = None,
    name: As = None,
    key: Key = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """It is approved anew. `handoff show` has its history, and `handoff cancel` ends it instead."""
    step(handoff_id, lambda it: it.resolve(to=to, extend=extend, key=key), name, sign_only, as_json)
