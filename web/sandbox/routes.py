"""A sandbox's start page, and its lab, which runs the six attempts and the eight scenarios."""

import ipaddress
import secrets

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from ...core.authority.refusals import Code, refuse
from ...core.base.model import Frozen
from ...scenarios.attempts import STORIES, run_attempts
from ...scenarios.lab import SCENARIOS
from ...scenarios.review import ask_for_a_review
from ...scenarios.traces import run_scenario
from ..auth.new_keys import NewKey
from ..auth.sessions import not_signed_in, open_session, signed_in
from ..forms import read_json
from ..rendering import render
from ..request_context import (
    SANDBOX,
    VIEWER,
    RequestContext,
    RequestDep,
    find_sandbox,
    owner_name,
    require_own_page,
)
from ..site import SiteDep
from .lifecycle import VISITOR, SandboxesDep

router, root_router = APIRouter(), APIRouter()
_SCENARIOS = {each.__name__: each for each in SCENARIOS}


class _StartRequest(Frozen):
    key: NewKey | None = None
    """Sent by a visitor to a public demo, who has no enrolled key."""
    scenario: bool = False
    afresh: bool = False


@router.get("")
@root_router.get("/")
async def redirect_to_start() -> Response:
    return RedirectResponse(f"{SANDBOX}/start", 303)


@router.get("/start")
async def show_start(request: Request, site: SiteDep) -> Response:
    reader = await signed_in(request, site)
    if reader is None and not site.is_public_demo:
        return RedirectResponse(f"/sign-in?next={SANDBOX}/start", 303)
    sandbox = await find_sandbox(site, reader) if reader else None
    if reader and not site.is_public_demo:
        request.state.req = RequestContext(site, reader, sandbox)
    return render(request, "start.html", sandbox=sandbox)


@router.post("/start")
async def enter(request: Request, site: SiteDep, sandboxes: SandboxesDep) -> Response:
    site.service.rate.count_unauthenticated(request)
    entry, reader = await read_json(request, _StartRequest), await signed_in(request, site)
    if reader and not site.is_public_demo:
        await require_own_page(site, reader, request.headers.get(VIEWER, ""))
    earlier = await find_sandbox(site, reader) if reader else None
    if earlier and not entry.afresh:
        sandbox = earlier
    elif site.is_public_demo:
        key = (entry.key or NewKey()).plain_key()
        sandbox = await sandboxes.open(_client_network(request), VISITOR, key, earlier)
    elif reader:
        key = RequestContext(site, reader).key
        sandbox = await sandboxes.open(owner_name(reader), reader.identity.name, key, earlier)
    else:
        raise not_signed_in()

    then = f"{SANDBOX}/"
    if entry.scenario:
        async with sandboxes.participants(sandbox) as participants:
            grant = participants.env.grant_from(sandbox.visitor)
            handoff = await ask_for_a_review(participants, f"review-{secrets.token_hex(6)}", grant)
        then = f"{SANDBOX}/handoffs/{handoff.id}/request"
    response = JSONResponse({"then": then, "key": sandbox.key})
    if site.is_public_demo and sandbox is not earlier:
        await open_session(site, response, sandbox.name, sandbox.visitor, sandbox.key)
    return response


def _client_network(request: Request) -> str:
    """Return the client's address or, for IPv6, its /64: one household or host has all of that."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is None:
        return str(ipaddress.ip_network((address, 64), strict=False))
    return str(address)


@router.get("/lab")
async def show_lab(request: Request, req: RequestDep) -> Response:
    stories = {name: each.__doc__ for name, each in _SCENARIOS.items()}
    return render(request, "lab.html", attempts=STORIES, scenarios=stories)


@router.post("/lab/{kind}/{name}")
async def run_in_lab(
    request: Request, kind: str, name: str, req: RequestDep, sandboxes: SandboxesDep
) -> Response:
    assert req.sandbox, "the lab is served only there"
    async with sandboxes.participants(req.sandbox) as participants:
        if kind == "attempts" and name in STORIES:
            (trial,) = await run_attempts(participants, [name])
            return render(request, "parts/trial.html", trial=trial)
        if kind == "scenarios" and name in _SCENARIOS:
            trace = await run_scenario(_SCENARIOS[name], participants)
            return render(request, "parts/trace.html", trace=trace)
    raise refuse(Code.NOT_FOUND, "the lab has no such run", "Load the lab again.")
