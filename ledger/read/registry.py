"""Identities, grants, the policy and templates."""

from datetime import datetime

from sqlalchemy import Connection, select

from ...core.authority.templates import Template
from ...core.base.model import GROUP
from ...core.base.times import to_iso
from ...core.identity.members import Member
from ...core.policy import Policy
from ...core.rules.registry import require_admin
from ...core.state import access
from ...core.state.grant import Grant
from ...core.views.replies import Destinations, GrantStatus, Page
from .. import destinations
from ..db.tables import grants, identities, memberships, templates
from ..lookups import SqlRecords, parsed
from .chains import balances_of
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


def list_grants(
    db: Connection,
    reader: Reader,
    /,
    paging: Paging,
    live_at: datetime | None,
    expiring_by: datetime | None = None,
    theirs: bool = False,
    **equal: str | None,
) -> Page[GrantStatus]:
    """Return a page of grants. `theirs` keeps those under which the reader can sign a handoff."""
    query = select(grants).filter_by(**non_null(equal))
    if live_at:
        query = query.filter_by(state="live").where(grants.c.expires > to_iso(live_at))
    if expiring_by:
        query = query.where(grants.c.expires <= to_iso(expiring_by))
    if theirs:
        query = query.where(reader.is_among(*grants.c["holder", "principal"]))
    if not access.is_admin_or_auditor(reader.identity):
        query = query.where(reader.is_among(*grants.c["holder", "giver", "principal"]))
    rows, cursors = page_of(db, reader, grants, query, paging)
    budgets = balances_of(db, reader, [row.id for row in rows])
    items = (
        GrantStatus(**parsed(row.body, Grant).fields(), budget=budgets[row.id]) for row in rows
    )
    return Page[GrantStatus](items=tuple(items), **cursors)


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
