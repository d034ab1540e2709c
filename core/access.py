"""Who plays which part in a handoff, and who may read what. All within one tenant."""

from .handoff import Handoff
from .lifecycle import Part
from .registry import Identity, Role


def parts_of(identity: Identity, handoff: Handoff) -> set[Part]:
    parts = {part for part, name in handoff.cast.items() if name == identity.name}
    if Role.APPROVER in identity.roles and not parts & {Part.SENDER, Part.RECEIVER}:
        parts.add(Part.APPROVER)
    return parts


def oversees(identity: Identity) -> bool:
    """Whether it reads every grant, and not only those that it holds, gave or answers for."""
    return Role.ADMIN in identity.roles or Role.AUDITOR in identity.roles


def reads_every_handoff(identity: Identity) -> bool:
    return oversees(identity) or Role.APPROVER in identity.roles


def may_read(identity: Identity, handoff: Handoff) -> bool:
    return reads_every_handoff(identity) or identity.name in handoff.cast.values()


def may_read_context(identity: Identity, handoff: Handoff) -> bool:
    """The claim releases the context to the receiver, whatever other roles it has."""
    if identity.name == handoff.packet.receiver:
        return handoff.claim is not None
    return may_read(identity, handoff)
