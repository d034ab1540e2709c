"""One identity's authority, spending and recent work."""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime

from sqlalchemy import Connection

from ...core.authority.refusals import Code, refuse
from ...core.protocol.packet import Packet
from ...core.state import access
from ...core.state.action import ActionRecord
from ...core.state.lifecycle import LIVE
from ...core.terms.chains import Delegation
from ...core.views.agents import AgentStatus, HeldAuthority
from ...core.views.search import Search
from .. import lookups
from .actions import action_rows
from .chains import balances_of, chain_status, list_grants
from .handoffs import list_handoffs
from .reader import Paging, Reader
from .report import spent_by, unsettled_by

_HELD, _RECENT = Paging(50, None), Paging(20, None)


def agent(db: Connection, reader: Reader, name: str) -> AgentStatus:
    if (identity := lookups.identity(db, reader.tenant, name)) is None:
        detail = f"there is no agent or person named {name}"
        raise refuse(Code.NOT_FOUND, detail, "`handoff identity list` shows the names.")
    now = datetime.now(UTC)
    live = list_grants(db, reader, _HELD, live_at=now, holder=name)
    ended = list_grants(db, reader, _RECENT, live_at=None, ended_at=now, holder=name).items
    running = list_handoffs(db, reader, _HELD, LIVE, owner=name)
    held: list[tuple[Delegation, Packet | None]] = [(each.delegation, None) for each in live.items]
    held += [(each.delegation, each.packet) for each in running.items]
    work = [
        *list_handoffs(db, reader, _RECENT, (), receiver=name).items,
        *list_handoffs(db, reader, _RECENT, (), sender=name).items,
    ]
    rows, _ = action_rows(db, reader, _RECENT, (), Search(receiver=name))
    recounted = lookups.SqlRecords(db, reader.tenant).recounted
    return AgentStatus(
        identity=identity,
        may=tuple(_in_force(db, reader, held)),
        more=live.next is not None or running.next is not None,
        spent=spent_by(db, reader, name),
        unsettled=unsettled_by(db, reader, name),
        ended_grants=ended,
        handoffs=heapq.nlargest(
            _RECENT.limit, {each.id: each for each in work}.values(), lambda it: it.created_at
        ),
        actions=[recounted(lookups.parsed(row.body, ActionRecord)) for row in rows],
        is_complete=access.is_admin_or_auditor(reader.identity) or reader.identity.name == name,
    )


def _in_force(
    db: Connection, reader: Reader, held: list[tuple[Delegation, Packet | None]]
) -> Iterator[HeldAuthority]:
    """Leave out a link whose chain has stopped, though its own ending may not be stored yet."""
    balances = balances_of(db, reader, [link.id for link, _ in held])
    for link, packet in held:
        status = chain_status(db, reader, link.id, None)
        if not status.halt:
            yield HeldAuthority(
                id=link.id,
                giver=link.giver,
                principal=link.principal,
                goal=packet.goal if packet else None,
                is_observed=bool(packet and packet.is_observed),
                authority=link.authority,
                budget=balances[link.id],
                suspended=status.pause.detail if status.pause else None,
            )
