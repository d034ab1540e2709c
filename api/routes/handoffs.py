"""Reading handoffs. One that you may not see is one that does not exist."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from ...core.base.model import Digest, HandoffId, Label
from ...core.crypto.attachments import Attachment
from ...core.views.replies import Attachments, HandoffRecord, LoggedRefusal, Page, Status, Streamed
from ...core.views.work import WorkRecord
from ...ledger import read as reads
from ..auth import TheReading
from ..queries import BundleQuery, HandoffQuery, PageQuery
from ..responses import documented
from .chains import sealed_bundle

router = APIRouter(prefix="/v1", tags=["Handoffs"], responses=documented(404))

_LAST_ACTIONS = reads.Paging(limit=200, page=None)


@router.get("/handoffs", response_model=Page[Status])
async def list_handoffs(reading: TheReading, query: Annotated[HandoffQuery, Query()]) -> Response:
    """The handoffs that you may see, newest first."""
    equal = query.model_dump(include={"owner", "sender", "receiver", "work"})
    return await reading.reply(reads.handoffs.list_handoffs, query.paging, query.state, **equal)


@router.get("/handoffs/{handoff}", response_model=Status)
async def get_handoff(handoff: HandoffId, reading: TheReading) -> Response:
    """One handoff as it stands: its packet, state, version and owner, and what it waits for."""
    return await reading.reply(reads.handoffs.status, handoff)


@router.get("/handoffs/{handoff}/events", response_model=Page[Streamed])
async def list_events(
    handoff: HandoffId, reading: TheReading, query: Annotated[PageQuery, Query()]
) -> Response:
    """Its events, oldest first."""
    return await reading.reply(reads.handoffs.list_events, handoff, query.paging)


@router.get(
    "/handoffs/{handoff}/attachments", response_model=Attachments, responses=documented(410)
)
async def get_attachments(handoff: HandoffId, reading: TheReading) -> Response:
    """Its context, output and evidence. The receiver gets the context once it has claimed."""
    return await reading.reply(reads.handoffs.attachments, handoff)


@router.get("/handoffs/{handoff}/record", response_model=HandoffRecord, responses=documented(410))
async def get_record(
    handoff: HandoffId, reading: TheReading, query: Annotated[BundleQuery, Query()]
) -> Response:
    """Its bundle and its attachments, and once it has a result its actions, in one reply."""

    def read(db: Connection, reader: reads.Reader) -> HandoffRecord:
        attachments = reads.handoffs.attachments(db, reader, handoff)
        return HandoffRecord(
            bundle=sealed_bundle(db, reader, reading.service, handoff, query),
            attachments=attachments,
            actions=reads.actions.list_actions(db, reader, _LAST_ACTIONS, (), handoff).items
            if attachments.output
            else (),
        )

    return await reading.reply(read)


@router.get(
    "/handoffs/{handoff}/contexts/{digest}", response_model=Attachment, responses=documented(410)
)
async def get_context(handoff: HandoffId, digest: Digest, reading: TheReading) -> Response:
    """The context of any of its revisions, for those who send, approve or oversee it."""
    return await reading.reply(reads.contexts.context, handoff, digest)


@router.get("/handoffs/{handoff}/refusals", response_model=Page[LoggedRefusal])
async def list_refusals(handoff: HandoffId, reading: TheReading) -> Response:
    """Its last 100 refused commands and last 100 forged ones, oldest first."""
    return await reading.reply(reads.handoffs.refusals, handoff)


@router.get("/work/{work:path}", response_model=WorkRecord)
async def get_work(work: Label, reading: TheReading) -> Response:
    """One job across its handoffs: who owns it, what was last verified, and what happens next."""
    return await reading.reply(reads.work.work, work)
