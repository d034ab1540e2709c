"""A sandbox's start page, and its lab, which runs the six attempts and the eight scenarios."""

from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import TypeAdapter

from ...api.callers import network_of
from ...core.authority.refusals import Code, refuse
from ...core.base.model import Frozen
from ...ledger import sandboxes as store
from ...scenarios.attempts import STORIES, Trial, run_attempts
from ...scenarios.lab import SCENARIOS
from ...scenarios.traces import Trace, run_scenario
from ..auth.new_keys import NewKey
from ..auth.sessions import cookie, not_signed_in, open_session, set_cookie, signed_in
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
_RESULTS: dict[str, TypeAdapter[Any]] = {
    **dict.fromkeys((f"attempts-{name}" for name in STORIES), TypeAdapter(Trial)),
    **dict.fromkeys((f"scenarios-{name}" for name in _SCENARIOS), TypeAdapter(Trace)),
}
_VISITED = "visited"  # a cookie that outlives the session, to tell a visitor that theirs has ended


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
async def show_start(
    request: Request, site: SiteDep, wanted: Annotated[str, Query(alias="next")] = ""
) -> Response:
    """`wanted` is the sandbox's page that could not be shown."""
    reader = await signed_in(request, site)
    if reader is None and not site.is_public_demo:
        query = urlencode({"next": wanted or f"{SANDBOX}/start"}, safe="/")
        return RedirectResponse(f"/sign-in?{query}", 303)
    sandbox = await find_sandbox(site, reader) if reader else None
    if reader and (sandbox or not site.is_public_demo):
        request.state.req = RequestContext(site, reader, sandbox)
    theirs = await site.service.ledger.read(store.visitors_handoffs, sandbox) if sandbox else []
    had_one = bool(cookie(request, site, _VISITED))
    shown = {"handoffs": theirs, "had_one": had_one, "wanted": wanted}
    return render(request, "start.html", 200, sandbox=sandbox, **shown)


@router.post("/start")
async def enter(request: Request, site: SiteDep, sandboxes: SandboxesDep) -> Response:
    entry, reader = await read_json(request, _StartRequest), await signed_in(request, site)
    if reader and not site.is_public_demo:
        await require_own_page(site, reader, request.headers.get(VIEWER, ""))
    earlier = await find_sandbox(site, reader) if reader else None
    if earlier and not entry.afresh:
        sandbox = earlier
    elif site.is_public_demo:
        key = (entry.key or NewKey()).plain_key()
        sandbox = await sandboxes.open(network_of(request), VISITOR, key, earlier)
    elif reader:
        key = RequestContext(site, reader).key
        sandbox = await sandboxes.open(owner_name(reader), reader.identity.name, key, earlier)
    else:
        raise not_signed_in()

    then = f"{SANDBOX}/"
    if entry.scenario:
        then = f"{SANDBOX}/handoffs/{await sandboxes.ask_for_a_review(sandbox)}/request"
    response = JSONResponse({"then": then, "key": sandbox.key})
    if site.is_public_demo and sandbox is not earlier:
        await open_session(site, response, sandbox.name, sandbox.visitor, sandbox.key)
        set_cookie(site, response, "yes", timedelta(days=1), _VISITED)
    return response


@router.get("/lab")
async def show_lab(request: Request, req: RequestDep) -> Response:
    assert req.sandbox, "the lab is served only there"
    stories = {name: each.__doc__ for name, each in _SCENARIOS.items()}
    saved = await req.site.service.ledger.read(store.results, req.sandbox, _RESULTS)
    results = {run: _RESULTS[run].validate_json(text) for run, text in saved.items()}
    return render(request, "lab.html", attempts=STORIES, scenarios=stories, results=results)


@router.post("/lab/{kind}/{name}")
async def run_in_lab(
    request: Request, kind: str, name: str, req: RequestDep, sandboxes: SandboxesDep
) -> Response:
    assert req.sandbox, "the lab is served only there"
    if (run := f"{kind}-{name}") not in _RESULTS:
        raise refuse(Code.NOT_FOUND, "the lab has no such run", "Load the lab again.")
    result: Trial | Trace
    async with sandboxes.participants(req.sandbox) as participants:
        if kind == "attempts":
            (result,) = await run_attempts(participants, [name])
        else:
            result = (await run_scenario(_SCENARIOS[name], participants)).replace(record=None)
    text = _RESULTS[run].dump_json(result).decode()
    await req.site.service.ledger.write(store.save_result, req.sandbox, run, text)
    part = "trial" if kind == "attempts" else "trace"
    return render(request, f"parts/{part}.html", result=result)
