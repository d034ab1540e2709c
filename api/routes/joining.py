"""Invitations, and all that a machine needs before it has a key of its own."""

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
    """Leave a signed `invite` here, for a one-time link or code.

    It applies when it is taken up, or at once if it is `replacing`, so that lost keys stop.
    It ends the same identity's earlier one.
    """
    began = time.time_ns()
    with service.rate.refusals_counted(request):
        kept = await service.ledger.write(invitations.keep, await _batch_in(request))
    service.rate.count(kept.tenant, kept.signer)
    if kept.replacing:  # enough to revoke those keys again after a restore
        about = {"tenant": kept.tenant, "subject": kept.subject, "signer": kept.signer}
        await report(service.ledger, "invite", began, **about, replacing="every key")
    return reply(Invitation(page=f"{service.origin}/sign-in", valid_until=kept.valid_until))


@router.get("/invitations", response_model=OpenInvitations, responses=documented())
async def list_invitations(reader: TheReader, service: TheService) -> Response:
    """For an admin: the links and codes that can still be used."""
    require_admin(reader.identity, "see the invitations")
    found = await service.ledger.read(invitations.still_open, reader.tenant)
    return reply(OpenInvitations(items=tuple(found)))


@router.get("/invitations/{key}", response_model=Invitee, responses=documented(404))
async def get_invitee(key: KeyId, request: Request, service: TheService) -> Response:
    """Whom the invitation with that key is for. This does not use it up."""
    service.rate.count_stranger(request)
    return reply(await service.ledger.read(invitations.invitee, key))


@router.post(
    "/invitations/{key}",
    response_model=Invitee,
    responses=documented(404, 409, 413, 422),
    openapi_extra=body_of(wire.Request),
)
async def take_up(key: KeyId, request: Request, service: TheService) -> Response:
    """Send the `rotate` by which that key gives way. An `invite` that waits applies with it."""
    service.rate.count_stranger(request)
    batch, invitee = await _batch_in(request), await service.ledger.read(invitations.invitee, key)
    if batch.first.signer_key != key:
        raise InvalidInput("the command is not signed by that invitation's key")
    await service.ledger.write(invitations.take_up, batch)
    return reply(invitee)


@router.get("/trust/{pin}", response_model=Trust, responses=documented(404))
async def get_trust(
    pin: Annotated[str, Path(pattern="^[0-9a-f]{40,64}$")], request: Request, service: TheService
) -> Response:
    """The trust file whose fingerprint begins with these digits. Check that it does."""
    service.rate.count_stranger(request)
    if trust := await service.ledger.read(lookups.trust_pinned_by, pin):
        return reply(trust)
    raise refuse(Code.NOT_FOUND, "that code is not for this service", "Check the address.")


async def _batch_in(request: Request) -> wire.Batch:
    return wire.read_batch(await read_body(request, limits.TOKEN_REQUEST_BYTES))
