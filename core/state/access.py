"""An identity's roles in a handoff, and what it may read within its tenant."""

from collections.abc import Sequence

from ..identity.members import Member, Role
from ..terms.chains import LinkState, is_holder_or_principal
from .handoff import Handoff
from .lifecycle import Part, State


def parts_of(identity: Member, handoff: Handoff, above: Sequence[LinkState]) -> set[Part]:
    roles = {role for role, name in handoff.cast.items() if name == identity.name}
    if identity.name in handoff.members:
        roles.add(Part.MEMBER)
    if Role.APPROVER in identity.roles and not roles & {Part.SENDER, Part.RECEIVER}:
        roles.add(Part.APPROVER)
    if Part.ARBITER in roles and handoff.state is State.ESCALATED:
        roles.add(Part.PRINCIPAL)  # an arbiter can end a handoff that is escalated to them
    if identity.is_admin or is_holder_or_principal(identity.name, above):
        roles.add(Part.SUPERIOR)
    return roles


def oversees(identity: Member) -> bool:
    """Return whether it reads every grant, not just those it holds, gave or is principal of."""
    return Role.ADMIN in identity.roles or Role.AUDITOR in identity.roles


def reads_every_handoff(identity: Member) -> bool:
    """Return whether it reads every handoff and action. An approver may be asked about any."""
    return oversees(identity) or Role.APPROVER in identity.roles


def may_read(identity: Member, handoff: Handoff) -> bool:
    return reads_every_handoff(identity) or identity.name in handoff.parties


def may_read_attachments(identity: Member, handoff: Handoff) -> bool:
    """Return whether it reads attachments. A group's other members see only the terms."""
    return reads_every_handoff(identity) or identity.name in handoff.cast.values()


def may_read_context(identity: Member, handoff: Handoff) -> bool:
    """Return whether it reads the context. A receiver must claim first, whatever its roles."""
    if identity.name == handoff.receiver:
        return handoff.claim is not None
    return may_read_attachments(identity, handoff)


def may_read_earlier_contexts(identity: Member, handoff: Handoff) -> bool:
    """Exclude receiver, verifier and arbiter: a revision may have removed what was not for them."""
    sent_it = identity.name in (handoff.packet.sender, handoff.principal)
    return identity.name != handoff.receiver and (sent_it or reads_every_handoff(identity))


def may_export_in_full(identity: Member, link: LinkState, handoff: Handoff | None) -> bool:
    """Exclude the receiver, which may have been sent only the last revision's context."""
    is_responsible = oversees(identity) or identity.name in (link.giver, link.principal)
    return is_responsible and (handoff is None or may_read_context(identity, handoff))
