"""Commands to escalate a handoff to a person, and to resolve the escalation."""

from typing import Annotated

import typer

from ...client import Handoff
from ..options import As, Id, IdempotencyKey, Json, SignOnly
from ..runner import command_with_reason, run_transition

escalate = command_with_reason(Handoff.escalate)


def resolve(
    handoff_id: Id,
    to: Annotated[str | None, typer.Option(metavar="NAME", help="The new receiver.")] = None,
    extend: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="A duration to add to the deadline, or a later deadline."
        ),
    ] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """The handoff then needs approval again. To end it instead, run `handoff cancel`."""
    run_transition(
        handoff_id, lambda it: it.resolve(to=to, extend=extend, key=key), name, sign_only, as_json
    )
