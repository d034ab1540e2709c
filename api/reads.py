"""Everything that can be read. A handoff that you may not see is one that does not exist."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from ..core import limits
from ..core.bundle import Bundle, sealed
from ..core.lifecycle import State
from ..core.model import GrantId, HandoffId, Label, Name
from ..core.registry import Grant, Identity
from ..core.replies import Attachments, LoggedRefusal, Page, Status, Streamed
from ..ledger import reads
from .auth import TheReader
from .responses import documented, reply
from .service import TheService

router = APIRouter(prefix="/v1", tags=["Reading"], responses=documented(404))


async def _paging(
    limit: Annotated[int, Query(ge=1, le=200, description="The most items in a page.")] = 50,
    page: Annotated[
        int | None,
        Query(ge=0, le=limits.LARGEST_INTEGER, description="The `next` of the page before."),
    ] = None,
) -> reads.Paging:
    return reads.Paging(limit, page)


Paging = Annotated[reads.Paging, Depends(_paging)]


@router.get("/handoffs", response_model=Page[Status])
async def list_handoffs(
    reader: TheReader,
    service: TheService,
    paging: Paging,
    state: Annotated[list[State] | None, Query(description="Repeat it to match several.")] = None,
    owner: Name | None = None,
    sender: Name | None = None,
    receiver: Name | None = None,
    work: Label | None = None,
) -> Response:
    """The handoffs that you may see, newest first."""
    equal = {"owner": owner, "sender": sender, "receiver": receiver, "work": work}
    return reply(
        await service.ledger.read(reads.list_handoffs, reader, paging, state or (), **equal)
    )


@router.get("/handoffs/{handoff}", response_model=Status)
async def get_handoff(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """One handoff as it stands: its packet, state, version and owner, and what it waits for."""
    return reply(await service.ledger.read(reads.status, reader, handoff))


@router.get("/handoffs/{handoff}/events", response_model=Page[Streamed])
async def list_events(
    handoff: HandoffId, reader: TheReader, service: TheService, paging: Paging
) -> Response:
    """Its events, oldest first."""
    return reply(await service.ledger.read(reads.list_events, reader, handoff, paging))


@router.get("/handoffs/{handoff}/attachments", response_model=Attachments)
async def get_attachments(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """Its context, output and evidence. The receiver gets the context once it has claimed."""
    return reply(await service.ledger.read(reads.attachments, reader, handoff))


@router.get("/handoffs/{handoff}/refusals", response_model=Page[LoggedRefusal])
async def list_refusals(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """Its last 100 refused commands and last 100 forged ones, oldest first."""
    return reply(await service.ledger.read(reads.refusals, reader, handoff))


@router.get("/handoffs/{handoff}/bundle", response_model=Bundle)
async def get_bundle(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """All that the offline check needs, with the receipt if there is one, and no attachments."""
    entries, receipt = await service.ledger.read(reads.bundle_parts, reader, handoff)
    return reply(sealed(handoff, entries, receipt, service.key, datetime.now(UTC)))


@router.get("/grants", response_model=Page[Grant])
async def list_grants(
    reader: TheReader,
    service: TheService,
    paging: Paging,
    holder: Name | None = None,
    grant: Annotated[GrantId | None, Query(alias="id")] = None,
    expired: Annotated[bool, Query(description="Include those that have expired.")] = False,
) -> Response:
    """The grants that you hold, gave or are the principal of. Admins and auditors see all."""
    live_at = None if expired else datetime.now(UTC)
    return reply(
        await service.ledger.read(
            reads.list_grants, reader, paging, live_at, holder=holder, id=grant
        )
    )


@router.get("/identities", response_model=Page[Identity])
async def list_identities(reader: TheReader, service: TheService, paging: Paging) -> Response:
    """The tenant's people and agents, with their roles and public keys."""
    return reply(await service.ledger.read(reads.list_identities, reader, paging))
