"""How a transfer restricts its parent handoff.

Only the parent's `current_transfers` count: those open or verified under its current claim.
"""

from collections.abc import Iterable, Sequence

from ..authority.refusals import Code, Refused, refuse
from ..terms.chains import LinkState
from .lifecycle import TAKEN_OVER, State


def current_transfers(link: LinkState, all_transfers: Iterable[LinkState]) -> tuple[LinkState, ...]:
    current = (each for each in all_transfers if each.under == link.claim)
    return tuple(it for it in current if it.is_open or _has_kept_the_work(it))


def _has_kept_the_work(transfer: LinkState) -> bool:
    return transfer.state == State.VERIFIED and not transfer.until  # a conversation hands it back


def takeover_refusal(transfers: Sequence[LinkState]) -> Refused | None:
    """Return why the sender may no longer act, or None. A failed transfer gives the work back."""
    if transfer := next((each for each in transfers if each.state in TAKEN_OVER), None):
        detail = f"this work has passed to {transfer.id}, which is {transfer.state}"
        return refuse(Code.TRANSFERRED, detail, "Wait for that to end, and then complete.")
    return None


def require_not_taken_over(transfers: Sequence[LinkState]) -> None:
    if refusal := takeover_refusal(transfers):
        raise refusal


def require_none_open(transfers: Sequence[LinkState], attempt: str) -> None:
    if transfer := next((each for each in transfers if each.is_open), None):
        detail = f"cannot {attempt} while the transfer {transfer.id} to {transfer.holder} is open"
        raise refuse(Code.TRANSFERRED, detail, "Wait for it to end, or cancel it.")
