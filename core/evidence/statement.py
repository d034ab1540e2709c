"""The statement: what a handoff did and spent, if it ended without a verified result.

An action can be settled after the ending, so a statement is not stored. It is derived from the
record up to a stated size of the log, and signed when it is asked for.
"""

from bisect import insort
from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

from ..base import limits
from ..base.errors import NotVerified
from ..base.model import ActionId, Digest, Frozen, HandoffId, Label, Name, Positive, Receiver, Text
from ..base.money import FRACTIONS, Amount, ExactAmount, ExactMoney, Money
from ..base.times import Instant
from ..crypto.keys import KeyId
from ..identity.members import Link
from ..protocol.events import Metered
from ..rules.records import Records
from ..state.action import UNSETTLED, ActionRecord, ActionState
from ..state.handoff import Handoff
from ..state.lifecycle import State
from ..terms.budgets import MONEY, Balance
from ..terms.metering import model_use
from .receipt import Below, Children, below_of, digest_of_children
from .replay import Replay

Ending = Literal["denied", "cancelled", "expired", "failed", "revoked"]
ENDINGS: tuple[str, ...] = get_args(Ending)

# These keep a statement within the size of a signed payload.
LISTED_ACTIONS = 100
_TEXT_LENGTH = 80


class StatedAction(Frozen):
    action: ActionId
    capability: str
    target: str | None = None
    """Its resources and recipients. Like the capability, long text is cut short."""
    state: ActionState
    amount: Amount | None = None
    """The money that it spent or, while it is not settled, holds."""
    at: Instant
    """When it reached that state."""
    settled_by: Name | None = None
    """Who said how it ended, if that was not the guard that ran it."""
    head: Digest
    """The hash of its last event."""


class StatedActions(Frozen):
    count: int = 0
    money: dict[str, int] = {}
    """The sum of all their amounts by currency, in its smallest unit."""
    listed: tuple[StatedAction, ...] = ()
    """The first of them, by the time of the request and then by id."""


class ModelUse(Frozen):
    requests: int = 0
    tokens: int = 0
    cost: tuple[ExactAmount, ...] = ()
    """One sum for each currency, of the requests that had a price."""


class Statement(Frozen):
    """What a handoff did and spent before it ended. It is no receipt: no result was verified."""

    tenant: Name
    handoff: HandoffId
    work: Label
    digest: Digest
    parent: Link
    principal: Name
    sender: Name
    receiver: Receiver
    ending: Ending
    ended_by: Name | None = None
    """Left out if the service ended it, as after a deadline or the end of a link above."""
    reason: Text | None = None
    ended_at: Instant
    head: Digest
    """The hash of the event that ended it."""
    done: StatedActions
    """Its own actions that happened. A child's are in the child's record."""
    unknown: StatedActions
    """Its own actions that may or may not have happened."""
    model_use: ModelUse = ModelUse()
    """Its own model requests, whether or not a budget counted them."""
    below: Below
    log_size: Positive
    """It describes the record when the audit log had this many entries."""
    signer_key: KeyId


class OwnWork:
    """A running summary of a handoff's own actions and model requests, added in any order."""

    def __init__(self, items: Iterable[ActionRecord | Metered] = ()) -> None:
        self.done, self.unknown = _Actions(), _Actions()
        self._requests, self._tokens, self._costs = 0, 0, Counter[str]()
        for item in items:
            self.add(item)

    def add(self, item: ActionRecord | Metered, /) -> None:
        if isinstance(item, Metered):
            self._requests += 1
            self._tokens += item.input_tokens + item.output_tokens
            if item.cost:
                self._costs[item.cost.currency] += item.cost.fractions
        elif item.state is ActionState.DONE:
            self.done.add(item)
        elif item.state in (*UNSETTLED, ActionState.PRESUMED):
            self.unknown.add(item)

    def model_use(self) -> ModelUse:
        """Sums are capped, or absurd reports would keep the statement from being signed."""
        most, costs = limits.LARGEST_INTEGER, self._costs
        return ModelUse(
            requests=self._requests,
            tokens=min(self._tokens, most),
            cost=[ExactMoney(min(costs[it], most * FRACTIONS), it) for it in sorted(costs)],
        )


class _Actions:
    def __init__(self) -> None:
        self._count, self._money, self._first = 0, Counter[str](), list[ActionRecord]()

    def add(self, action: ActionRecord) -> None:
        self._count += 1
        if amount := _amount(action):
            self._money[amount.currency] += amount.minor_units
        insort(self._first, action, key=lambda it: (it.created_at, it.id))
        del self._first[LISTED_ACTIONS:]

    def stated(self) -> StatedActions:
        capped = {currency: min(it, limits.LARGEST_INTEGER) for currency, it in self._money.items()}
        return StatedActions(count=self._count, money=capped, listed=map(_stated, self._first))


def statement_of(
    handoff: Handoff, work: OwnWork, children: Children, records: Records, log_size: int, key: str
) -> Statement:
    """Build the statement. `records` must have the handoff's whole tree, as of `log_size`."""
    packet = handoff.packet
    return Statement(
        tenant=handoff.tenant,
        handoff=handoff.id,
        work=packet.work,
        digest=handoff.digest,
        parent=packet.parent,
        principal=handoff.principal,
        sender=packet.sender,
        receiver=handoff.receiver,
        ending=handoff.state.value,
        ended_by=handoff.last.actor,
        reason=handoff.last.reason,
        ended_at=handoff.last.at,
        head=handoff.head,
        done=work.done.stated(),
        unknown=work.unknown.stated(),
        model_use=work.model_use(),
        below=below_of(handoff, children, records),
        log_size=log_size,
        signer_key=key,
    )


def require_same_ending(stated: Statement, name: str, replay: Replay) -> Statement:
    """Check all that the handoff's own events show. Return the statement that `replay` gives."""
    handoff = replay.handoff(name)
    if handoff is None or handoff.state not in ENDINGS:
        raise NotVerified("the events show no such ending")
    work, key = OwnWork(replay.work_under(name)), replay.service_keys().key.id
    children = Children(replay.children(name))
    expected = statement_of(handoff, work, children, replay, stated.log_size, key)
    rest = {name: getattr(stated, name) for name in ("done", "unknown", "model_use", "below")}
    if stated != expected.replace(**rest):
        raise NotVerified("it does not match the events")
    return expected


def require_covers_what_is_shown(stated: Statement, handoff: Handoff, replay: Replay) -> None:
    """Check a statement against part of its tree. The rest can only add spend and children."""
    _require_covers_children(stated.below, handoff, replay)
    _require_covers_spend(stated.below, handoff, replay)


def _require_covers_children(below: Below, handoff: Handoff, replay: Replay) -> None:
    listed = {each.handoff: (each.digest, each.state, each.head) for each in below.children}
    is_cut, shown = below.count > limits.RECEIPT_CHILDREN, 0
    for child, _ in replay.children(handoff.id):
        shown += 1
        if is_cut and child.id > max(listed, default=""):
            continue
        if listed.get(child.id) != (child.digest, child.state, child.head):
            raise NotVerified(f"it leaves out or misstates its child {child.id}")
    if (
        [each.handoff for each in below.children] != sorted(listed)
        or len(listed) != min(below.count, limits.RECEIPT_CHILDREN)
        or below.count < shown
        or any(bool(it.receipt) != (it.state is State.VERIFIED) for it in below.children)
        or not (is_cut or below.digest == digest_of_children(below.children))
    ):
        raise NotVerified("its list of children does not agree with their count, digest or states")
    if below.count and not handoff.has_run:
        raise NotVerified("it lists children, and a handoff that never started could have none")


def _require_covers_spend(below: Below, handoff: Handoff, replay: Replay) -> None:
    balances, use = replay.balances(handoff.id), Counter[str]()
    for it in replay.metered_under(handoff.id):  # a replay charges these only in a whole tree
        use.update(model_use(handoff.delegation, it.input_tokens + it.output_tokens, it.cost))
    if below.spend.keys() != balances.keys():
        raise NotVerified("its counters are not those of its budget")
    for counter, shown in balances.items():
        said = Balance.of(below.spend[counter].fields())
        said_used = said.exact("spent") + said.exact("excess")
        used = shown.exact("spent") + shown.exact("excess") + use[counter]
        if (
            (said.total, said.currency) != (shown.total, shown.currency)
            or said.unsettled < shown.unsettled
            or said.exact("spent") < shown.exact("spent")
            or said_used < min(used, limits.LARGEST_INTEGER * FRACTIONS)
        ):
            raise NotVerified(f"it states less use of {counter} than the events show")
        if not below.count and (said_used > used or said.unsettled > shown.unsettled):
            raise NotVerified(f"it states more use of {counter} than the events show, and no child")


def _stated(action: ActionRecord) -> StatedAction:
    return StatedAction(
        action=action.id,
        capability=_cut(action.terms.capability),
        target=_cut(", ".join((*action.terms.resources, *action.terms.recipients))) or None,
        state=action.state,
        amount=_amount(action),
        at=action.last.at,
        settled_by=action.last.actor if _is_settled_by_hand(action) else None,
        head=action.tip.hash,
    )


def _is_settled_by_hand(action: ActionRecord) -> bool:
    return action.state is ActionState.DONE and action.last.actor != action.guard


def _amount(action: ActionRecord) -> Money | None:
    asked = action.terms.amount
    return asked and Money((action.held or action.spent).get(MONEY, 0), asked.currency)


def _cut(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else text[: _TEXT_LENGTH - 1] + "…"
