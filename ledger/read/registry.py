"""Identities, the policy, templates and destinations."""

from sqlalchemy import Connection, select

from ...core.authority.templates import Template
from ...core.base.model import GROUP
from ...core.identity.members import Member
from ...core.policy import Policy
from ...core.rules.registry import require_admin
from ...core.views.replies import Destinations, Page
from .. import destinations
from ..db.tables import identities, memberships, templates
from ..lookups import SqlRecords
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


def policy(db: Connection, reader: Reader) -> Policy:
    """Return the policy. Every member may read it, since every guard applies it."""
    found = SqlRecords(db, reader.tenant).policy()
    assert found, "a tenant is bootstrapped with a policy"
    return found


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
