"""The pages of one handoff: its overview, its request, and the verification of its record."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...api.queries import Cursor
from ...api.routes.evidence import export_bundle
from ...client._transport.signer import now
from ...client.acceptance import objections
from ...client.documents import Expectations
from ...core.authority import Authority
from ...core.authority.display import side_by_side
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import limits
from ...core.base.errors import NotVerified
from ...core.base.model import HandoffId
from ...core.crypto.attachments import Attachment
from ...core.evidence.bundle_check import check_export
from ...core.evidence.bundle_report import checks_made, taken_on_trust
from ...core.protocol.events import Event
from ...core.protocol.packet import Packet
from ...core.rules.records import load_delegation
from ...core.state.lifecycle import SENT_BACK, State
from ...core.views.changes import Change, changes_between, contexts_to_compare, last_revision
from ...core.views.offers import offers
from ...core.views.selection import Selection
from ...ledger import read
from ...ledger.lookups import SqlRecords
from ...ledger.read import Paging, Reader
from ...ledger.read.review import has_more_waiting
from ...ledger.write.appending import last_cursor
from ..rendering import render
from ..request_context import RequestDep
from .statements import load_statement
from .transitions import as_shown

R = TypeVar("R")

router = APIRouter()

_PAGE_SIZE = 50  # actions; and reported calls, give or take the last batch


@router.get("/handoffs/{handoff_id}")
async def show_handoff(
    request: Request,
    handoff_id: HandoffId,
    req: RequestDep,
    actions: Cursor | None = None,
    reports: Cursor | None = None,
) -> Response:
    """`actions` or `reports` asks for an older page of that list alone."""
    page = await req.read(_overview, handoff_id, actions, reports)
    return render(request, "handoff.html", **page, **await load_statement(req, page["handoff"]))


@router.get("/handoffs/{handoff_id}/request")
async def show_request(request: Request, handoff_id: HandoffId, req: RequestDep) -> Response:
    return render(request, "request.html", **await req.read(_request, handoff_id))


@router.get("/handoffs/{handoff_id}/checks")
async def check_handoff(request: Request, handoff_id: HandoffId, req: RequestDep) -> Response:
    """Run the checks of `handoff verify-bundle` on a fresh export."""
    bundle = await export_bundle(req.site.service, req.reader, Selection(link=handoff_id))
    trust = await req.read(read.registry.trust)
    try:
        checked = await asyncio.to_thread(check_export, bundle, trust)
    except NotVerified as error:
        return render(request, "parts/checks.html", failure=str(error))
    found = {
        "checks": checks_made(checked),
        "trusted": list(taken_on_trust(checked)),
        "has_receipt": handoff_id in checked.receipts,
    }
    return render(request, "parts/checks.html", 200, failure=None, handoff_id=handoff_id, **found)


def load_heading(db: Connection, reader: Reader, handoff_id: str) -> dict[str, Any]:
    """Load the values for the heading that all of a handoff's pages share."""
    status = read.handoffs.status(db, reader, handoff_id)
    *above, _ = read.chains.chain(db, reader, handoff_id)
    records = SqlRecords(db, reader.tenant)
    offered = offers(reader.identity, reader.token.signer_key, status, now(), records)
    grounds = objections(status.packet, None, Expectations(), now())
    if "accept" in offered.verbs and (found := next(grounds, None)):  # a receiver's own checks
        offered.verbs.remove("accept")
        offered.barred["accept"] = refuse(Code.NOT_ALLOWED, found[1], "Reject it.").refusal
    return {
        "handoff": status,
        "above": above,
        "shown": as_shown(status),
        "verbs": offered.verbs,
        "barred": offered.barred,
        "cursor": last_cursor(db, reader.tenant),
    }


def load_events(db: Connection, reader: Reader, handoff_id: str) -> list[Event]:
    page = read.handoffs.list_events(db, reader, handoff_id, Paging(limits.EXPORT_EVENTS, None))
    return [each.event for each in page.items]


def load_authority(db: Connection, reader: Reader, link: str) -> Authority:
    """Load a link's authority, unchecked. Use only for links above one that the reader may see."""
    delegation = load_delegation(SqlRecords(db, reader.tenant), link)
    assert delegation, "it is part of a chain"
    return delegation.authority


def _request(db: Connection, reader: Reader, handoff_id: str) -> dict[str, Any]:
    page = load_heading(db, reader, handoff_id)
    held = [load_authority(db, reader, page["above"][each].id) for each in (0, -1)]
    events = load_events(db, reader, handoff_id)
    sent_back = (it for it in reversed(events) if it.fact.type in (*SENT_BACK, State.ESCALATED))
    packets = last_revision(events)
    return page | {
        "others": "approve" in page["verbs"] and has_more_waiting(db, reader, page["handoff"]),
        "sent_back": next(sent_back, None),
        "sides": side_by_side(*held, page["handoff"].packet.authority),
        "changes": load_changes(db, reader, handoff_id, packets) if packets else (),
        "attachments": none_if_gone(read.handoffs.attachments, db, reader, handoff_id),
    }


def _overview(
    db: Connection, reader: Reader, handoff_id: str, actions: int | None, reports: int | None
) -> dict[str, Any]:
    page, tree = load_heading(db, reader, handoff_id), read.chains.tree(db, reader, handoff_id)
    return page | {
        "work": read.work.work(db, reader, page["handoff"].packet.work),
        "events": load_events(db, reader, handoff_id),
        "children": tree.children(),
        "is_truncated": tree.more,
        **_log(db, reader, handoff_id, actions, reports),
        "attachments": none_if_gone(read.handoffs.attachments, db, reader, handoff_id),
        "names": read.registry.names(db, reader) if "resolve" in page["verbs"] else (),
    }


def _log(
    db: Connection, reader: Reader, handoff_id: str, actions: int | None, reports: int | None
) -> dict[str, Any]:
    """Load the newest actions, reported calls and refusals, or an older page of one of them."""
    log: dict[str, Any] = dict.fromkeys(("actions", "calls", "refusals"), ())
    log |= {"older_actions": None, "older_reports": None}
    log["is_newest"] = actions is None and reports is None
    if log["is_newest"]:
        log["refusals"] = read.handoffs.refusals(db, reader, handoff_id).items
    if reports is None:
        found = read.actions.list_actions(db, reader, Paging(_PAGE_SIZE, actions), (), handoff_id)
        log |= {"actions": found.items, "older_actions": found.next}
    if actions is None or reports is not None:
        listing = (read.actions.reported_calls, db, reader, handoff_id, Paging(_PAGE_SIZE, reports))
        calls, older = none_if_gone(*listing) or ([], None)
        log |= {"calls": sorted(calls, key=lambda it: it.refusal is None), "older_reports": older}
    return log


def none_if_gone(query: Callable[..., R], *arguments: object) -> R | None:
    try:
        return query(*arguments)
    except Refused as error:
        if error.code not in (Code.ERASED, Code.NOT_FOUND):
            raise
        return None


def load_changes(
    db: Connection,
    reader: Reader,
    handoff_id: str,
    packets: tuple[Packet, Packet],
    unsigned: Sequence[Attachment] = (),
) -> tuple[Change, ...]:
    """Return what a revision changed, for this reader. `unsigned` holds a draft's context."""
    stored = set(contexts_to_compare(*packets)) - {each.digest for each in unsigned}
    try:
        contexts = [read.handoffs.context(db, reader, handoff_id, it) for it in stored]
    except Refused as error:
        if error.code not in (Code.NOT_ALLOWED, Code.ERASED):
            raise
        return changes_between(*packets, unread=error.refusal.detail)
    return changes_between(*packets, [*contexts, *unsigned])
