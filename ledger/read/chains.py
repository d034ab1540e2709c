"""Lists of grants, and the chain and the tree of any link."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, or_, select

from ...core.authority.refusals import not_found
from ...core.base import limits
from ...core.base.ids import is_handoff
from ...core.base.times import to_iso
from ...core.state import access
from ...core.state.grant import Grant
from ...core.state.handoff import Handoff
from ...core.state.transfers import takeover_refusal
from ...core.terms.budgets import Balance
from ...core.terms.chains import LinkState, halt_reason, pause_refusal, revocation_refusal
from ...core.views.replies import Balances, Branch, ChainStatus, GrantStatus, Page, Tree
from ..db.tables import budgets, grants, handoffs, links
from ..lookups import SqlRecords, parsed
from .filters import readable
from .reader import Paging, Reader, non_null, page_of

_BALANCES = (
    select(budgets)
    .where(budgets.c.tenant == bindparam("tenant"), budgets.c.link.in_(bindparam("links")))
    .order_by(budgets.c.counter)
)


def list_grants(
    db: Connection,
    reader: Reader,
    /,
    paging: Paging,
    live_at: datetime | None,
    expiring_by: datetime | None = None,
    theirs: bool = False,
    ended_at: datetime | None = None,
    words: Iterable[str] = (),
    **equal: str | None,
) -> Page[GrantStatus]:
    """Return a page of grants. `theirs` keeps those under which the reader can sign a handoff.

    Each of the `words` must be in a party's name, or at the start of any value.
    """
    query = select(grants).filter_by(**non_null(equal))
    parties = grants.c["holder", "giver", "principal"]
    if live_at:
        query = query.filter_by(state="live").where(grants.c.expires > to_iso(live_at))
    if ended_at:
        query = query.where((grants.c.state != "live") | (grants.c.expires <= to_iso(ended_at)))
    if expiring_by:
        query = query.where(grants.c.expires <= to_iso(expiring_by))
    if theirs:
        query = query.where(reader.is_among(*grants.c["holder", "principal"]))
    if not access.is_admin_or_auditor(reader.identity):
        query = query.where(reader.is_among(*parties))
    for word in words:
        named = (column.contains(word, autoescape=True) for column in parties)
        query = query.where(or_(*named, grants.c.body.icontains(f'"{word}', autoescape=True)))
    rows, cursors = page_of(db, reader, grants, query, paging)
    totals = balances_of(db, reader, [row.id for row in rows])
    items = (GrantStatus(**parsed(it.body, Grant).fields(), budget=totals[it.id]) for it in rows)
    return Page[GrantStatus](items=tuple(items), **cursors)


def chain(
    db: Connection, reader: Reader, link_id: str, or_guarded: bool = True
) -> tuple[LinkState, ...]:
    """Return the chain to a reader of the link, or with `or_guarded`, to its appointed guard."""
    stored = SqlRecords(db, reader.tenant)
    found = stored.chain(link_id)
    if found and may_read(stored, reader, found[-1]):
        return found
    if or_guarded and stored.appointed(link_id, reader.identity.name):
        return found
    raise not_found(link_id)


def chain_status(db: Connection, reader: Reader, link_id: str, key: str | None) -> ChainStatus:
    """Return whether the chain is live, and a tool server's caller's `key` is not revoked."""
    stored, now = SqlRecords(db, reader.tenant), datetime.now(UTC)
    found, also = chain(db, reader, link_id), [key] if key else []
    revoked = stored.revocations([*also, *(each for link in found for each in link.depends_on)])
    halted = halt_reason(found, revoked, now) or revocation_refusal(dict.fromkeys(also), revoked)
    policy = stored.policy()
    transfers = stored.transfers(found[-1]) if is_handoff(link_id) else ()
    paused = pause_refusal(found[-1]) or takeover_refusal(transfers)
    return ChainStatus(
        pause=paused.refusal if paused else None,
        as_of=now,
        halt=halted.refusal if halted else None,
        state=found[-1].state,
        claim=found[-1].claim,
        due=found[-1].due,
        policy=policy.digest if policy else None,
    )


def budget(db: Connection, reader: Reader, link_id: str) -> Balances:
    chain(db, reader, link_id)
    return Balances(budget=SqlRecords(db, reader.tenant).balances(link_id))


def tree(db: Connection, reader: Reader, link_id: str) -> Tree:
    """Return the tree. Ancestors see a summary of each link, as they fund it and may revoke it."""
    above, below = chain(db, reader, link_id, or_guarded=False), list[LinkState]()
    level = [link_id]
    while level and len(below) <= limits.TREE_LINKS:
        children = select(links.c.body).where(links.c.parent.in_(level))
        room = limits.TREE_LINKS + 1 - len(below)
        newest = children.order_by(links.c.position.desc()).limit(room)
        found = list(map(LinkState.model_validate_json, db.scalars(newest)))
        below += found
        level = [link.id for link in found]
    more, below = len(below) > limits.TREE_LINKS, below[: limits.TREE_LINKS]

    shown = [link.id for link in (*above, *below)]
    in_full = handoffs.c.id.in_([link.id for link in above]) | readable(reader)
    bodies = db.scalars(select(handoffs.c.body).where(handoffs.c.id.in_(shown), in_full))
    goals = {each.id: each.packet.goal for each in map(Handoff.model_validate_json, bodies)}
    balances = balances_of(db, reader, shown)

    def branch(link: LinkState) -> Branch:
        return Branch.of(link.fields() | {"budget": balances[link.id], "goal": goals.get(link.id)})

    return Tree(above=tuple(map(branch, above)), below=tuple(map(branch, below)), more=more)


def balances_of(
    db: Connection, reader: Reader, link_ids: Sequence[str]
) -> dict[str, dict[str, Balance]]:
    found: dict[str, dict[str, Balance]] = defaultdict(dict)
    for row in db.execute(_BALANCES, {"tenant": reader.tenant, "links": link_ids}):
        found[row.link][row.counter] = Balance.model_validate(row._asdict())
    return found


def may_read(stored: SqlRecords, reader: Reader, link: LinkState) -> bool:
    identity, parties = reader.identity, (link.holder, link.giver, link.principal)
    if access.is_admin_or_auditor(identity) or identity.name in parties:
        return True
    handoff = stored.handoff(link.id) if is_handoff(link.id) else None
    return handoff is not None and access.may_read(identity, handoff)
