"""Invitations, and the other routes that a machine needs before it has its own key."""

import time
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from ...activities.reporting import report
from ...core.authority.refusals import Code, refuse
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.crypto.keys import KeyId
from ...core.identity.trust import Trust
from ...core.protocol import batch as wire
from ...core.rules.registry import require_admin
from ...core.views.replies import Invitation, Invitee, OpenInvitations
from ...ledger import lookups
from ...ledger.auth import invitations
from ..auth import TheReader
from ..openapi import body_of
from ..responses import documented, read_body, reply
from ..service import TheService

router = APIRouter(prefix="/v1", tags=["Joining"])


@router.post(
    "/invitations",
    response_model=Invitation,
    responses=documented(409, 413, 422),
    openapi_extra=body_of(wire.Request),
)
async def invite(request: Request, service: TheService) -> Response:
    """Store a signed `invite`, for a one-time link or code.

    It applies when it is accepted, or at once if it is `replacing`, so that lost keys stop working.
    It replaces the same identity's earlier invitation.
    """
    began = time.time_ns()
    # It counts as unauthenticated, not against its signer, since anyone can repeat an open one.
    stored = await service.ledger.write(invitations.save, await _batch_in(request))
    if stored.replacing:  # log enough to revoke those keys again after a restore
        about = {"tenant": stored.tenant, "subject": stored.subject, "signer": stored.signer}
        await report(service.ledger, "invite", began, **about, replacing="every key")
    return reply(Invitation(page=f"{service.origin}/sign-in", valid_until=stored.valid_until))


@router.get("/invitations", response_model=OpenInvitations, responses=documented())
async def list_invitations(reader: TheReader, service: TheService) -> Response:
    """List the links and codes that can still be used. Only admins may."""
    require_admin(reader.identity, "see the invitations")
    found = await service.ledger.read(invitations.list_open, reader.tenant)
    return reply(OpenInvitations(items=tuple(found)))


@router.get("/invitations/{key}", response_model=Invitee, responses=documented(404))
async def get_invitee(key: KeyId, service: TheService) -> Response:
    """Get the invitee of the invitation with this key. This does not use the invitation up."""
    return reply(await service.ledger.read(invitations.find_invitee, key))


@router.post(
    "/invitations/{key}",
    response_model=Invitee,
    responses=documented(404, 409, 413, 422),
    openapi_extra=body_of(wire.Request),
)
async def take_up(key: KeyId, request: Request, service: TheService) -> Response:
    """Accept an invitation by a `rotate` that replaces its key. A pending `invite` applies too."""
    batch = await _batch_in(request)
    invitee = await service.ledger.read(invitations.find_invitee, key)
    if batch.first.signer_key != key:
        raise InvalidInput("the command is not signed by that invitation's key")
    await service.ledger.write(invitations.accept, batch)
    return reply(invitee)


@router.get("/trust/{pin}", response_model=Trust, responses=documented(404))
async def get_trust(
    pin: Annotated[str, Path(pattern="^[0-9a-f]{40,64}$")], service: TheService
) -> Response:
    """Get the trust file whose fingerprint starts with these digits. Verify that it does."""
    if trust := await service.ledger.read(lookups.trust_pinned_by, pin):
        return reply(trust)
    raise refuse(Code.NOT_FOUND, "that code is not for this service", "Check the address.")


async def _batch_in(request: Request) -> wire.Batch:
    return wire.read_batch(await read_body(request, limits.TOKEN_REQUEST_BYTES))
