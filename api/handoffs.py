"""Reading handoffs. One that you may not see is one that does not exist."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ..core.attachments import Attachment
from ..core.model import Digest, HandoffId, Label
from ..core.replies import Attachments, LoggedRefusal, Page, Status, Streamed
from ..core.work import WorkRecord
from ..ledger import reads
from .auth import TheReader
from .queries import HandoffQuery, PageQuery
from .responses import documented, reply
from .service import TheService

router = APIRouter(prefix="/v1", tags=["Handoffs"], responses=documented(404))


@router.get("/handoffs", response_model=Page[Status])
async def list_handoffs(
    reader: TheReader, service: TheService, query: Annotated[HandoffQuery, Query()]
) -> Response:
    """The handoffs that you may see, newest first."""
    equal = query.model_dump(include={"owner", "sender", "receiver", "work"})
    return reply(
        await service.ledger.read(
            reads.handoffs.list_handoffs, reader, query.paging, query.state, **equal
        )
    )


@router.get("/handoffs/{handoff}", response_model=Status)
async def get_handoff(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """One handoff as it stands: its packet, state, version and owner, and what it waits for."""
    return reply(await service.ledger.read(reads.handoffs.status, reader, handoff))


@router.get("/handoffs/{handoff}/events", response_model=Page[Streamed])
async def list_events(
    handoff: HandoffId, reader: TheReader, service: TheService, query: Annotated[PageQuery, Query()]
) -> Response:
    """Its events, oldest first."""
    return reply(
        await service.ledger.read(reads.handoffs.list_events, reader, handoff, query.paging)
    )


@router.get(
    "/handoffs/{handoff}/attachments", response_model=Attachments, responses=documented(410)
)
async def get_attachments(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """Its context, output and evidence. The receiver gets the context once it has claimed."""
    return reply(await service.ledger.read(reads.handoffs.attachments, reader, handoff))


@router.get(
    "/handoffs/{handoff}/contexts/{digest}", response_model=Attachment, responses=documented(410)
)
async def get_context(
    handoff: HandoffId, digest: Digest, reader: TheReader, service: TheService
) -> Response:
    """The context of any of its revisions, for those who send, approve or oversee it."""
    return reply(await service.ledger.read(reads.contexts.context, reader, handoff, digest))


@router.get("/handoffs/{handoff}/refusals", response_model=Page[LoggedRefusal])
async def list_refusals(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """Its last 100 refused commands and last 100 forged ones, oldest first."""
    return reply(await service.ledger.read(reads.handoffs.refusals, reader, handoff))


@router.get("/work/{work:path}", response_model=WorkRecord)
async def get_work(work: Label, reader: TheReader, service: TheService) -> Response:
    """One job across its handoffs: who owns it, what was last verified, and what happens next."""
    return reply(await service.ledger.read(reads.work.work, reader, work))
