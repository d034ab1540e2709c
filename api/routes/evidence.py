"""Exports, the audit log, and challenges for devices."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ...core.base import limits
from ...core.base.errors import TooLarge
from ...core.base.model import HandoffId
from ...core.crypto.envelope import Envelope, PayloadType, sign
from ...core.crypto.quotes import Challenge
from ...core.evidence.bundle import Bundle, read_bundle
from ...core.views.replies import Consistency, LogEntries, LogHead
from ...core.views.selection import Selection
from ...ledger import read
from ...ledger.export.bundle import write_bundle
from ...ledger.export.statements import write_statement
from ...ledger.read import Reader
from ..auth import TheReader
from ..queries import ConsistencyQuery, EntriesQuery, ExportQuery
from ..responses import documented, reply
from ..service import Service, TheService

router = APIRouter(prefix="/v1", tags=["Evidence"], responses=documented())


@router.get("/export", response_model=Bundle, responses=documented(404, 413))
async def export(
    reader: TheReader, service: TheService, selection: Annotated[ExportQuery, Query()]
) -> Response:
    """Export what matches as a bundle, with its actions, refusals, and audit log proofs.

    A large bundle is streamed. If the service fails meanwhile, it drops the connection.
    """
    return await download_bundle(service, reader, selection)


async def download_bundle(
    service: Service, reader: Reader, selection: Selection, headers: dict[str, str] | None = None
) -> Response:
    chunks = await _bundle_chunks(service, reader, selection)
    return await service.exports.respond(reader, chunks, headers or {})


async def export_bundle(service: Service, reader: Reader, selection: Selection) -> Bundle:
    """Return a bundle for the service to check itself. A large one would take it minutes."""
    text = bytearray()
    async with aclosing(await _bundle_chunks(service, reader, selection)) as chunks:
        async for chunk in chunks:
            text += chunk
            if len(text) > limits.EXPORT_BYTES:
                raise TooLarge(
                    "this record is too large to check here. Save its bundle from the Exports"
                    " page, and run `handoff verify-bundle FILE`"
                )
    return await asyncio.to_thread(read_bundle, bytes(text))


async def _bundle_chunks(
    service: Service, reader: Reader, selection: Selection
) -> AsyncGenerator[bytes, None]:
    await service.update_audit_log(reader.tenant)
    work = partial(write_bundle, reader=reader, selection=selection, keyring=service.keyring)
    return service.exports.run(service.ledger, reader, work)


@router.get(
    "/handoffs/{handoff}/statement", response_model=Envelope, responses=documented(404, 413)
)
async def get_statement(handoff: HandoffId, reader: TheReader, service: TheService) -> Response:
    """Get the signed `Statement` of a handoff that ended without a verified result."""
    return reply(await sign_statement(service, reader, handoff))


async def sign_statement(service: Service, reader: Reader, handoff_id: str) -> Envelope:
    await service.update_audit_log(reader.tenant)
    work = partial(write_statement, reader=reader, name=handoff_id, keyring=service.keyring)
    chunks = service.exports.run(service.ledger, reader, work)
    return Envelope.model_validate_json(b"".join([chunk async for chunk in chunks]))


@router.get("/log", response_model=LogHead)
async def get_checkpoint(reader: TheReader, service: TheService) -> Response:
    """Get the audit log's checkpoint, which covers everything that has been acknowledged."""
    await service.update_audit_log(reader.tenant)
    return reply(await service.ledger.read(read.audit.head, reader))


@router.get("/log/consistency", response_model=Consistency)
async def get_consistency(
    reader: TheReader, service: TheService, query: Annotated[ConsistencyQuery, Query()]
) -> Response:
    """Get the proof that the log only grew from `old` entries to `size`."""
    return reply(await service.ledger.read(read.audit.consistency, reader, query.old, query.size))


@router.get("/log/entries", response_model=LogEntries)
async def list_entries(
    reader: TheReader, service: TheService, query: Annotated[EntriesQuery, Query()]
) -> Response:
    """List every event of the tenant, in log order. Only auditors and admins may."""
    return reply(await service.ledger.read(read.audit.entries, reader, **query.model_dump()))


@router.get("/challenge", response_model=Envelope)
async def get_challenge(reader: TheReader, service: TheService) -> Response:
    """Get a signed `Challenge`, which a device includes in its quote to prove freshness."""
    key = (await service.ledger.read(service.signer, reader.tenant)).log_key
    challenge = Challenge(tenant=reader.tenant, at=datetime.now(UTC))
    return reply(sign(PayloadType.CHALLENGE, challenge, key))
