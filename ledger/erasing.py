"""Erasing a handoff's attachments. What was signed names them by salted digests, and stays."""

from sqlalchemy import Connection, delete, func, literal, select, update

from .tables import attachments, commands, events

_DIGEST_LENGTH = 71


def erase(db: Connection, tenant: str, handoff: str) -> None:
    """Also those of its actions and its guards' reports, but not of the handoffs below it."""
    below = select(events.c.subject).filter_by(tenant=tenant, under=handoff)
    below = below.where(events.c.type.in_(("requested", "reported")))
    subjects = below.union(select(literal(handoff)))
    theirs = attachments.c.subject.in_(subjects)
    db.execute(delete(attachments).filter_by(tenant=tenant).where(theirs))

    # A fingerprint's second half has no salt, so it could confirm a guess at the content.
    caused = select(events.c.command).filter_by(tenant=tenant)
    caused = caused.where(events.c.subject.in_(subjects))
    first_half = func.substr(commands.c.fingerprint, 1, _DIGEST_LENGTH)
    db.execute(
        update(commands)
        .filter_by(tenant=tenant)
        .where(commands.c.digest.in_(caused))
        .values(fingerprint=first_half)
    )
