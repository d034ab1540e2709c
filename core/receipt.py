"""The receipt: the service's signed statement of a verified handoff."""

from .envelope import Envelope, PayloadType, sign
from .handoff import Handoff
from .keys import KeyId, PrivateKey
from .lifecycle import State
from .model import Digest, Frozen, HandoffId, Label, Name, Positive
from .registry import Link
from .times import Instant


class Receipt(Frozen):
    tenant: Name
    handoff: HandoffId
    work: Label
    digest: Digest
    parent: Link
    principal: Name
    sender: Name
    receiver: Name
    group: Name | None = None
    """That for which the receiver claimed it."""
    policy: Digest
    approvers: tuple[Name, ...]
    """Empty where no person approved it."""
    allowed_by: str | None = None
    """The policy's rule that approved it in place of a person."""
    output: Digest
    evidence: tuple[Digest, ...] = ()
    notes: Digest | None = None
    verifier: Name
    verified_at: Instant
    events: Positive
    head: Digest
    """The hash of the last event, which binds every event and command before it."""
    signer_key: KeyId


def receipt_of(handoff: Handoff, signer_key: str) -> Receipt | None:
    if handoff.state is not State.VERIFIED:
        return None
    return Receipt(
        tenant=handoff.tenant,
        handoff=handoff.id,
        work=handoff.packet.work,
        digest=handoff.digest,
        parent=handoff.packet.parent,
        principal=handoff.principal,
        sender=handoff.packet.sender,
        receiver=handoff.receiver,
        group=handoff.packet.group,
        policy=handoff.policy,
        approvers=tuple(approval.approver for approval in handoff.approvals),
        allowed_by=None if handoff.approvals else handoff.ruling.rules[0],
        output=handoff.output,
        evidence=handoff.evidence,
        notes=handoff.notes,
        verifier=handoff.last.actor,
        verified_at=handoff.last.at,
        events=handoff.events,
        head=handoff.head,
        signer_key=signer_key,
    )


def sign_receipt(handoff: Handoff, service_key: PrivateKey) -> Envelope | None:
    receipt = receipt_of(handoff, service_key.public.id)
    return sign(PayloadType.RECEIPT, receipt, service_key) if receipt else None
