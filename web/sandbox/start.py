"""The way into a sandbox, and its one-click scenario."""

import ipaddress
import secrets

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from ...core.base.model import Frozen
from ...scenarios.review import ask_for_a_review
from ..auth.new_keys import NewKey
from ..auth.sessions import not_signed_in, open_session, signed_in
from ..forms import posted
from ..rendering import render
from ..request_context import SANDBOX, VIEWER, Visit, owner_name, require_own_page, sandbox_of
from ..site import TheSite
from .lifecycle import VISITOR, TheSandboxes

router, front_door = APIRouter(), APIRouter()


class _Entry(Frozen):
    key: NewKey | None = None
    """From a public demo's visitor, who has no other."""
    scenario: bool = False
    afresh: bool = False


@router.get("")
@front_door.get("/")
async def go_in() -> Response:
    return RedirectResponse(f"{SANDBOX}/start", 303)


@router.get("/start")
async def show_start(request: Request, site: TheSite) -> Response:
    reader = await signed_in(request, site)
    if reader is None and not site.is_public_demo:
        return RedirectResponse(f"/sign-in?next={SANDBOX}/start", 303)
    sandbox = await sandbox_of(site, reader) if reader else None
    if reader and not site.is_public_demo:
        request.state.visit = Visit(site, reader, sandbox)
    return render(request, "start.html", sandbox=sandbox)


@router.post("/start")
async def enter(request: Request, site: TheSite, keeper: TheSandboxes) -> Response:
    site.service.rate.count_stranger(request)
    entry, reader = await posted(request, _Entry), await signed_in(request, site)
    if reader and not site.is_public_demo:
        await require_own_page(site, reader, request.headers.get(VIEWER, ""))
    earlier = await sandbox_of(site, reader) if reader else None
    if earlier and not entry.afresh:
        sandbox = earlier
    elif site.is_public_demo:
        key = (entry.key or NewKey()).plain_key()
        sandbox = await keeper.open(_network_of(request), VISITOR, key, earlier)
    elif reader:
        key = Visit(site, reader).key
        sandbox = await keeper.open(owner_name(reader), reader.identity.name, key, earlier)
    else:
        raise not_signed_in()

    then = f"{SANDBOX}/"
    if entry.scenario:
        async with keeper.cast(sandbox) as cast:
            theirs = cast.stage.grant_from(sandbox.visitor)
            handoff = await ask_for_a_review(cast, f"review-{secrets.token_hex(6)}", theirs)
        then = f"{SANDBOX}/handoffs/{handoff.id}/request"
    response = JSONResponse({"then": then, "key": sandbox.key})
    if site.is_public_demo and sandbox is not earlier:
        await open_session(site, response, sandbox.name, sandbox.visitor, sandbox.key)
    return response


def _network_of(request: Request) -> str:
    """One household or host has a whole /64 of IPv6."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is None:
        return str(ipaddress.ip_network((address, 64), strict=False))
    return str(address)
