"""Who plays which part in a handoff, and who may read what. All within one tenant."""

from collections.abc import Sequence

from ..identity.members import Member, Role
from ..terms.chains import LinkState, stands_above
from .handoff import Handoff
from .lifecycle import Part, State


def parts_of(identity: Member, handoff: Handoff, above: Sequence[LinkState]) -> set[Part]:
    parts = {part for part, name in handoff.cast.items() if name == identity.name}
    if identity.name in handoff.members:
        parts.add(Part.MEMBER)
    if Role.APPROVER in identity.roles and not parts & {Part.SENDER, Part.RECEIVER}:
        parts.add(Part.APPROVER)
    if Part.ARBITER in parts and handoff.state is State.ESCALATED:
        parts.add(Part.PRINCIPAL)  # while it is theirs, they can end it
    if identity.is_admin or stands_above(identity.name, above):
        parts.add(Part.SUPERIOR)
    return parts


def oversees(identity: Member) -> bool:
    """Whether it reads every grant, and not only those that it holds, gave or answers for."""
    return Role.ADMIN in identity.roles or Role.AUDITOR in identity.roles


def reads_every_handoff(identity: Member) -> bool:
    """And every action, since any may come to need its approval."""
    return oversees(identity) or Role.APPROVER in identity.roles


def may_read(identity: Member, handoff: Handoff) -> bool:
    return reads_every_handoff(identity) or identity.name in handoff.parties


def may_read_attachments(identity: Member, handoff: Handoff) -> bool:
    """A group's other members see its terms, and nothing that came with them or came back."""
    return reads_every_handoff(identity) or identity.name in handoff.cast.values()


def may_read_context(identity: Member, handoff: Handoff) -> bool:
    """The claim releases the context to the receiver, whatever other roles it has."""
    if identity.name == handoff.receiver:
        return handoff.claim is not None
    return may_read_attachments(identity, handoff)


def may_read_earlier_contexts(identity: Member, handoff: Handoff) -> bool:
    """Not a receiver, verifier or arbiter: what a revision took out may not have been for them."""
    sent_it = identity.name in (handoff.packet.sender, handoff.principal)
    return identity.name != handoff.receiver and (sent_it or reads_every_handoff(identity))


def may_export_in_full(identity: Member, link: LinkState, handoff: Handoff | None) -> bool:
    """Not its receiver, which may have been sent only the last revision's context."""
    answers_for_it = oversees(identity) or identity.name in (link.giver, link.principal)
    return answers_for_it and (handoff is None or may_read_context(identity, handoff))
