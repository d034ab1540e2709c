"""Every route, tried unauthenticated, by a member with no role in it, and by another tenant."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.crypto.envelope import Envelope
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.identity.join_codes import JoinCode
from handoff_workbench.core.policy import PolicyDraft
from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.core.state.lifecycle import TRANSITIONS
from handoff_workbench.web import admin
from handoff_workbench.web.app import WORK_PAGES

from ..live import Live
from ..tenant import Tenant, batch_of
from ..web.people import Person

OWN, SHARED = "only what is theirs", "what every member may see"
HIDDEN = (401, 404, 404)
READS = {
    "/v1/invitations": (401, 403, OWN),
    "/v1/commands/{digest}": (401, 202, 202),
    "/v1/handoffs": (401, OWN, OWN),
    "/v1/handoffs/{handoff}": HIDDEN,
    "/v1/handoffs/{handoff}/events": HIDDEN,
    "/v1/handoffs/{handoff}/attachments": HIDDEN,
    "/v1/handoffs/{handoff}/record": HIDDEN,
    "/v1/handoffs/{handoff}/contexts/{digest}": HIDDEN,
    "/v1/handoffs/{handoff}/messages": HIDDEN,
    "/v1/handoffs/{handoff}/refusals": HIDDEN,
    "/v1/work/{work}": HIDDEN,
    "/v1/handoffs/{handoff}/statement": HIDDEN,
    "/v1/review?id={handoff}&id={action}": (401, OWN, OWN),
    "/v1/search": (401, OWN, OWN),
    "/v1/report": (401, OWN, OWN),
    "/v1/refusals": (401, OWN, OWN),
    "/v1/stuck": (401, OWN, OWN),
    "/v1/agents/{name}": (401, OWN, OWN),
    "/v1/events?after=0": (401, OWN, OWN),
    "/v1/links/{link}/bundle": HIDDEN,
    "/v1/links/{link}/bundle/rest": HIDDEN,
    "/v1/links/{link}/tree": HIDDEN,
    "/v1/links/{link}/budget": HIDDEN,
    "/v1/links/{link}/reports": HIDDEN,
    "/v1/links/{link}/salts": HIDDEN,
    "/v1/links/{link}/events": HIDDEN,
    "/v1/actions": (401, OWN, OWN),
    "/v1/actions/{action}": HIDDEN,
    "/v1/actions/{action}/attachments": HIDDEN,
    "/v1/actions/{action}/delivery": HIDDEN,
    "/v1/grants": (401, OWN, OWN),
    "/v1/identities": (401, SHARED, OWN),
    "/v1/keys": (401, OWN, OWN),
    "/v1/policy": (401, SHARED, OWN),
    "/v1/templates": (401, SHARED, OWN),
    "/v1/destinations": (401, 403, OWN),
    "/v1/export?link={link}": HIDDEN,
    "/v1/log": (401, SHARED, OWN),
    "/v1/log/consistency?old=1&size=2": (401, SHARED, OWN),
    "/v1/log/entries": (401, 403, OWN),
    "/v1/challenge": (401, SHARED, OWN),
}
FOR_ANYONE = {"/healthz", "/readyz", "/v1/trust/{pin}", "/v1/invitations/{key}"}
WRITES = {
    "/v1/tokens",
    "/v1/commands",
    "/v1/attachments",
    "/v1/watch",
    "/v1/policy/preview",
    "/v1/templates/preview",
    "/v1/invitations",
    "/v1/invitations/{key}",
}
FORM = {"verb": "approve", "shown": "", "what": "ana", "reason": "Stop", "name": "nina"}
# A POST only drafts a command. `test_each_write` has what happens once it is signed.
PAGES = {
    "GET /": (401, OWN, OWN),
    "GET /changes?after=0": (401, OWN, OWN),
    "GET /handoffs/{handoff_id}": HIDDEN,
    "GET /handoffs/{handoff_id}/request": HIDDEN,
    "GET /handoffs/{handoff_id}/checks": HIDDEN,
    "GET /handoffs/{handoff_id}/exports": HIDDEN,
    "GET /handoffs/{handoff_id}/exports/{file}.json": HIDDEN,
    "POST /handoffs/{handoff_id}/draft": HIDDEN,
    "GET /actions/{action_id}": HIDDEN,
    "POST /actions/{action_id}/draft": HIDDEN,
    "GET /stuck": (401, OWN, OWN),
    "GET /agents/{name}": (401, OWN, OWN),
    "GET /report": (401, OWN, OWN),
    "GET /report.{form}": (401, OWN, OWN),
    "GET /report/refusals": (401, OWN, OWN),
    "GET /report/refusals.csv": (401, OWN, OWN),
    "GET /review?id={handoff_id}&id={action_id}": (401, OWN, OWN),
    "POST /review/draft": (401, 400, 400),
    "GET /build": (401, OWN, OWN),
    "POST /build/form": (401, OWN, OWN),
    "POST /build/preview": (401, OWN, OWN),
    "POST /build/draft": (401, 422, 422),
    "GET /admin": (401, 403, OWN),
    "GET /admin/people/{name}": (401, 403, OWN),
    "POST /admin/people/{name}/preview": (401, 403, 400),
    "GET /admin/groups": (401, 403, OWN),
    "GET /admin/used": (401, 403, OWN),
    "GET /admin/changes?after=0&invited=x": (401, 403, OWN),
    "GET /admin/grants": (401, OWN, OWN),
    "GET /admin/new-grant": (401, OWN, OWN),
    "POST /admin/new-grant": (401, 422, 422),
    "GET /admin/grants/{grant}": HIDDEN,
    "POST /admin/grants/{grant}/renew": HIDDEN,
    "POST /admin/grants/{grant}/top-up": HIDDEN,
    "GET /admin/policy": (401, 403, OWN),
    "POST /admin/policy": (401, 403, OWN),
    "GET /admin/templates": (401, 403, OWN),
    "GET /admin/templates/{name}": (401, 403, 404),
    "GET /admin/new-template": (401, 403, OWN),
    "POST /admin/templates": (401, 403, 422),
    "GET /admin/destinations": (401, 403, OWN),
    "POST /admin/destinations": (401, 403, 400),
    "POST /admin/destinations/remove": (401, 403, 404),
    "POST /admin/draft": (401, 400, 400),
    "POST /admin/revoke": (401, 403, OWN),
    "POST /admin/uninvite": (401, OWN, OWN),
    "POST /admin/invite": (401, 403, 400),
}


@pytest.fixture
async def other(live, tmp_path):
    it = Live(live.service, await Tenant.bootstrap(live.tenant.ledger, live.tenant.path), tmp_path)
    async with it.stack:
        yield it


@pytest.fixture
async def ids(live):
    tenant, create = live.tenant, live.tenant.sign_create()
    handoff = await tenant.accepted(create)
    action = await tenant.accepted(
        tenant.sign_reserve(tenant.triages_grant, capability="repo.read")
    )
    await live.client("admin").invite("nina")
    return {
        **dict.fromkeys(("handoff", "handoff_id", "link"), handoff.id),
        **dict.fromkeys(("action", "action_id"), action.id),
        "work": handoff.packet.work,
        "digest": batch_of(create).submissions[0].digest,
        "grant": tenant.triages_grant.id,
    }


async def seen(http, method, path, **options):
    """Return the status, and the body or as much of a stream as arrives at once."""
    body = ""
    async with http.stream(method, path, **options) as answer:
        with suppress(TimeoutError):
            async with asyncio.timeout(1 if "stream" in answer.headers["content-type"] else 60):
                async for part in answer.aiter_text():
                    body += part
    return answer.status_code, body


def judged(live, ids, path, status, body, is_member):
    if status != 200:
        return status
    ours = [*ids.values(), "nina"] + [
        live.tenant.name,
        live.tenant.signers["ana"].key.public.id,
    ] * (not is_member)
    return "a leak" if any(each in body for each in ours if each not in path) else OWN


async def test_the_tables_name_every_route(live):
    paths = (await live.http.get("/openapi.json")).json()["paths"]
    reads = {each.partition("?")[0] for each in READS} | FOR_ANYONE
    assert {path for path in paths if "get" in paths[path]} == reads
    assert {path for path in paths if "post" in paths[path]} == WRITES
    routes = [route for part in (*WORK_PAGES, admin) for route in part.router.routes]
    assert {f"{min(each.methods)} {each.path}" for each in routes} == {
        it.partition("?")[0] for it in PAGES
    }


async def test_each_read(live, other, ids):
    callers, got = ({}, await live.bearer("eve"), await other.bearer("admin")), {}
    for route in READS:
        path = route.format(**ids, name="triage")
        answers = [await seen(live.http, "GET", path, headers=each) for each in callers]
        got[route] = tuple(judged(live, ids, path, *it, n == 1) for n, it in enumerate(answers))
    assert got == {
        route: tuple(OWN if it == SHARED else it for it in row) for route, row in READS.items()
    }


async def test_each_page(live, other, ids):
    origin, got = await live.web_ui(), {}
    await live.tenant.register(
        live.tenant.enrolment("admin", live.tenant.new_signer("zed"), "person")
    )
    people = _, zed, foreigner = [Person(origin) for _ in range(3)]
    await zed.join(await live.client("admin", url=origin).sign_in_link("zed"))
    await foreigner.join(await other.client("admin", url=origin).sign_in_link())
    for route in PAGES:
        method, path = route.format(**ids, file="bundle", form="csv", name="triage").split()
        answers = [
            await seen(each.http, method, path, data=FORM if method == "POST" else None)
            for each in people
        ]
        got[route] = tuple(judged(live, ids, path, *it, n == 1) for n, it in enumerate(answers))
    for each in people:
        await each.http.aclose()
    assert got == PAGES


async def test_each_write(live, other):
    tenant, key = live.tenant, PrivateKey.generate().public
    handoff = await tenant.reach("created")
    # The other tenant's admin names ours, which has an admin too, and then its own.
    nobody, intruder = (
        tenant.new_signer("zed"),
        Signer(tenant.name, "admin", other.tenant.signers["admin"].key),
    )
    callers = (nobody, tenant.signers["eve"], intruder, other.tenant.signers["admin"])
    invitation = JoinCode.read((await live.client("admin").invite("nina")).code).key.public.id
    before = tenant.record()

    async def codes(path, sign, who=callers):
        bodies = [sign(each) for each in who]
        bodies = [it if isinstance(it, Envelope) else Request(commands=(it,)) for it in bodies]
        return [(await live.http.post(path, content=it.text())).json().get("code") for it in bodies]

    unknown = "unknown_signer"
    assert await codes("/v1/tokens", Signer.token_request) == [unknown, None, unknown, None]
    for verb in TRANSITIONS.keys() - {"create"}:
        found = await codes("/v1/commands", partial(tenant.sign, verb=verb, seen=handoff))
        assert (found[0], found[2], found[3]) == (unknown, unknown, "not_found"), verb
        assert found[1] in ("not_allowed", "wrong_receiver"), verb
    for verb, fields in {
        "enrol": {"identity": {"name": "mole", "kind": "agent", "keys": [key]}},
        "amend": {"identity": "eve", "add_roles": ["auditor"]},
        "revoke_identity": {"identity": "ana", "reason": "Stop"},
        "set_policy": {"policy": PolicyDraft.of({}).after(1)},
        "uninvite": {"name": "nina"},
        "remove_destination": {"name": "desk"},
    }.items():
        found = await codes(
            "/v1/commands", partial(Signer.command, verb=verb, **fields), callers[:3]
        )
        assert found == [unknown, "not_allowed", unknown], verb
    revoke = partial(Signer.command, verb="revoke_grant", grant=tenant.root_grant.id, reason="No")
    assert await codes("/v1/commands", revoke) == [unknown, "not_found"] * 2
    invite = partial(Signer.command, verb="invite", identity="ana", public_key=key)
    assert await codes("/v1/invitations", invite, callers[:3]) == [unknown, "not_allowed", unknown]
    rotate = partial(
        Signer.command, verb="rotate", identity="nina", replaces=invitation, public_key=key
    )
    assert await codes(f"/v1/invitations/{invitation}", rotate) == ["malformed"] * 4
    assert tenant.record() == before
