"""The receipt: the service's signed statement of a verified handoff, and of all below it."""

import hashlib
from collections.abc import Iterable

from ..base import limits
from ..base.encoding import canonical, digest
from ..base.model import Digest, Frozen, HandoffId, Label, Name, Positive
from ..base.times import Instant
from ..crypto.keys import KeyId
from ..identity.members import Link
from ..rules.records import Records
from ..state.handoff import Handoff
from ..state.lifecycle import State


class Vote(Frozen):
    approver: Name
    command: Digest


class Spend(Frozen):
    """The use of one counter by a handoff and all below it. Money is in its smallest unit."""

    total: int
    spent: int
    unsettled: int = 0
    """What was still held for actions whose outcome was not known."""
    remainder: int = 0
    """Money spent besides `spent`: less than one minor unit, in 10^-12 of one."""
    excess: int = 0
    """Model use beyond the budget."""
    excess_remainder: int = 0
    currency: str | None = None


class Child(Frozen):
    handoff: HandoffId
    digest: Digest
    state: State
    head: Digest
    receipt: Digest | None = None
    """The digest of the child's receipt, which covers its own children."""


class Below(Frozen):
    """A handoff's spend and children. Only a bundle of its whole tree can verify them."""

    spend: dict[str, Spend] = {}
    children: tuple[Child, ...] = ()
    """The children in order of id, up to a limit."""
    count: int = 0
    digest: Digest
    """The digest of the list of all its children."""


class Receipt(Frozen):
    tenant: Name
    handoff: HandoffId
    work: Label
    digest: Digest
    chain: tuple[Link, ...]
    """From the root grant down to its parent."""
    principal: Name
    sender: Name
    receiver: Name
    group: Name | None = None
    """The group for which the receiver claimed it."""
    policy: Digest
    approvals: tuple[Vote, ...] = ()
    allowed_by: str | None = None
    """The policy's rule that approved it in place of a person."""
    output: Digest
    evidence: tuple[Digest, ...] = ()
    notes: Digest | None = None
    below: Below
    verifier: Name
    verified_at: Instant
    events: Positive
    head: Digest
    """The hash of the last event, which binds every event and command before it."""
    signer_key: KeyId

    @property
    def approvers(self) -> tuple[str, ...]:
        return tuple(each.approver for each in self.approvals)


def receipt_of(handoff: Handoff, records: Records) -> Receipt:
    """Build the receipt. `records` must be as of just after the verification."""
    packet = handoff.packet
    return Receipt(
        tenant=handoff.tenant,
        handoff=handoff.id,
        work=packet.work,
        digest=handoff.digest,
        chain=tuple(each.link for each in records.chain(packet.parent.id)),
        principal=handoff.principal,
        sender=packet.sender,
        receiver=handoff.receiver,
        group=packet.group,
        policy=handoff.policy,
        approvals=tuple(Vote(approver=it.approver, command=it.command) for it in handoff.approvals),
        allowed_by=None if handoff.approvals else handoff.ruling.rules[0],
        output=handoff.output,
        evidence=handoff.evidence,
        notes=handoff.notes,
        below=below_of(handoff, Children(records.children(handoff.id)), records),
        verifier=handoff.last.actor,
        verified_at=handoff.last.at,
        events=handoff.events,
        head=handoff.head,
        signer_key=records.service_keys().key.id,
    )


class Children:
    """A running summary of a handoff's children. Add them in order of id."""

    def __init__(self, children: Iterable[tuple[Handoff, str | None]] = ()) -> None:
        self.count, self.listed, self._hash = 0, list[Child](), hashlib.sha256(b"[")
        for child in children:
            self.add(child)

    def add(self, with_receipt: tuple[Handoff, str | None], /) -> None:
        it, receipt = with_receipt
        child = Child(
            handoff=it.id, digest=it.digest, state=it.state, head=it.head, receipt=receipt
        )
        self._hash.update(b"," * bool(self.count) + child.canonical())
        self.count += 1
        if self.count <= limits.RECEIPT_CHILDREN:
            self.listed.append(child)

    @property
    def digest(self) -> str:
        """What `digest_of_children` gives for all of them."""
        whole = self._hash.copy()
        whole.update(b"]")
        return f"sha256:{whole.hexdigest()}"


def below_of(handoff: Handoff, children: Children, records: Records) -> Below:
    spend = {
        counter: Spend.of(
            balance.model_dump(include=set(Spend.model_fields))
            | {"unsettled": balance.unsettled + balance.delegated}
        )
        for counter, balance in records.balances(handoff.id).items()
    }
    return Below(
        spend=spend, children=children.listed, count=children.count, digest=children.digest
    )


def digest_of_children(children: Iterable[Child]) -> str:
    return digest(canonical([each.plain() for each in children]))
