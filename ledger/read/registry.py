"""Identities, the trust file, the policy, templates and destinations."""

from sqlalchemy import Connection, func, select, tuple_

from ...core.authority.templates import Template
from ...core.base.model import GROUP
from ...core.identity.members import Member
from ...core.identity.trust import Trust
from ...core.policy import Policy
from ...core.rules.registry import require_admin
from ...core.views.replies import Destinations, Page
from .. import destinations, lookups
from ..db.tables import identities, memberships, policies, templates
from ..lookups import SqlRecords, parsed
from .reader import Paging, Reader, non_null, page_of


def list_identities(
    db: Connection, reader: Reader, paging: Paging, name: str | None
) -> Page[Member]:
    query = select(identities).filter_by(**non_null({"name": name}))
    rows, cursors = page_of(db, reader, identities, query, paging)
    return Page[Member](items=tuple(Member.model_validate_json(r.body) for r in rows), **cursors)


def names(db: Connection, reader: Reader) -> list[str]:
    """Return the possible receivers, sorted: identities, then groups."""
    people = select(identities.c.name).filter_by(tenant=reader.tenant).order_by(identities.c.name)
    groups = select(memberships.c.team).filter_by(tenant=reader.tenant).distinct()
    return [*db.scalars(people), *(GROUP + each for each in sorted(db.scalars(groups)))]


def trust(db: Connection, reader: Reader) -> Trust:
    found = lookups.trust(db, reader.tenant)
    assert found, "its reader is enrolled"
    return found


def policy(db: Connection, reader: Reader) -> Policy:
    """Return the policy. Every member may read it, since every guard applies it."""
    found = SqlRecords(db, reader.tenant).policy()
    assert found, "a tenant is bootstrapped with a policy"
    return found


def earlier_policy(db: Connection, reader: Reader, version: int) -> Policy | None:
    body = db.scalar(select(policies.c.body).filter_by(tenant=reader.tenant, version=version))
    return Policy.model_validate_json(body) if body else None


def newest_templates(db: Connection, reader: Reader) -> list[Template]:
    """Return the newest version of each template, by name."""
    newest = select(templates.c.name, func.max(templates.c.version)).group_by(templates.c.name)
    is_newest = tuple_(*templates.c["name", "version"]).in_(newest.filter_by(tenant=reader.tenant))
    bodies = db.scalars(select(templates.c.body).filter_by(tenant=reader.tenant).where(is_newest))
    return sorted((parsed(body, Template) for body in bodies), key=lambda it: it.name)


def list_templates(
    db: Connection, reader: Reader, /, paging: Paging, **equal: str | int | None
) -> Page[Template]:
    query = select(templates).filter_by(**non_null(equal))
    rows, cursors = page_of(db, reader, templates, query, paging)
    items = tuple(Template.model_validate_json(row.body) for row in rows)
    return Page[Template](items=items, **cursors)


def list_destinations(db: Connection, reader: Reader) -> Destinations:
    require_admin(reader.identity, "see the destinations")
    return Destinations(items=tuple(destinations.statuses(db, reader.tenant)))
