"""What a transfer means for the handoff that it was made under.

It rests on that handoff's `current_transfers`: those open or verified, under its present claim.
"""

from collections.abc import Iterable, Sequence

from ..authority.refusals import Code, Refused, refuse
from ..terms.chains import LinkState
from .lifecycle import TAKEN_OVER, State


def current_transfers(link: LinkState, ever: Iterable[LinkState]) -> tuple[LinkState, ...]:
    current = (each for each in ever if each.under == link.claim)
    return tuple(each for each in current if each.is_open or each.state == State.VERIFIED)


def taken_over(transfers: Sequence[LinkState]) -> Refused | None:
    """Why the sender may no longer act. If the transfer fails, the work is the sender's again."""
    if transfer := next((each for each in transfers if each.state in TAKEN_OVER), None):
        detail = f"this work has passed to {transfer.id}, which is {transfer.state}"
        return refuse(Code.TRANSFERRED, detail, "Wait for that to end, and then complete.")
    return None


def require_not_taken_over(transfers: Sequence[LinkState]) -> None:
    if refusal := taken_over(transfers):
        raise refusal


def require_none_open(transfers: Sequence[LinkState], deed: str) -> None:
    if transfer := next((each for each in transfers if each.is_open), None):
        detail = f"cannot {deed} while the transfer {transfer.id} to {transfer.holder} is open"
        raise refuse(Code.TRANSFERRED, detail, "Wait for it to end, or cancel it.")
