"""A vote by a login's user needs the provider's confirmation, and expires with the login."""

import pytest
from playwright.async_api import expect

from handoff_workbench.core.evidence.bundle_check import check_export

from ...client.guard.guarding import waiting_action
from ...fake_servers import Receiver, free_port
from ...live import eventually
from ...tenant import PATH
from ...typescript.test_formats import checked
from ..organisation import (
    CLIENT,
    allow_logins,
    first_sign_in,
    let_pass,
    log_in,
    real_provider,
    set_groups,
)

pytestmark = pytest.mark.slow

TWO = [{"name": "two", "approve": {"count": 2}}]


@pytest.fixture
async def origin(live, provider):
    await allow_logins(live, handoffs=TWO, actions=[TWO[0] | {"name": "two for an action"}])
    return await live.web_ui(oidc_issuer=provider.url(""), **CLIENT)


async def test_a_real_provider_is_asked_at_each_vote_and_nothing_typed_is_lost(
    live, window, with_node, tmp_path
):
    await allow_logins(live)
    fay, port = await window(), free_port()
    fay.origin = await live.web_ui(oidc_issuer=f"http://127.0.0.1:{port}", **CLIENT)
    first, second, third = [await live.do(live.tenant.sign_create()) for _ in range(3)]
    set_groups(tmp_path, fay=["Finance Team"])
    with real_provider(tmp_path, port, fay.origin):
        await fay.go(f"/handoffs/{first.id}/request")
        await first_sign_in(fay, "fay")
        await let_pass(live, "fay.sso", minutes=6)
        signatures = await fay.signatures()
        await fay.press("Approve", exact=True)
        await fay.sees("You approved it")
        await live.reaches(first, "offered")
        assert await fay.signatures() == signatures + 1

        await fay.page.goto("about:blank")
        await let_pass(live, "fay.sso", hours=1)  # too old to read by, too
        await fay.go(f"/handoffs/{second.id}/request")
        await fay.page.locator("[name=reason]").first.fill("Typed before the confirmation")
        await let_pass(live, "fay.sso", hours=13)
        await fay.press("Deny")
        await fay.sees("You denied it")
        assert (await live.reaches(second, "denied")).last.reason == "Typed before the confirmation"

        await fay.go(f"/handoffs/{third.id}/request")
        set_groups(tmp_path, fay=[])
        await let_pass(live, "fay.sso", minutes=6)
        async with fay.page.context.expect_page() as opened:
            await fay.press("Approve", exact=True)
        await expect((await opened.value).get_by_text("none of the groups")).to_be_visible()
    assert (await live.tenant.get(third.id)).approvals == ()


async def test_with_an_old_confirmation_no_route_takes_a_vote(live, fay):
    tenant, handoff = live.tenant, await live.do(live.tenant.sign_create())
    action = await tenant.accepted(tenant.sign_reserve(await tenant.funded(9), amount="1 USD"))
    await let_pass(live, "fay.sso", minutes=6)
    for command in (
        tenant.sign("fay.sso", "approve", handoff),
        tenant.sign("fay.sso", "deny", handoff),
        tenant.sign_for_action("fay.sso", "approve_action", action),
        tenant.sign_for_action("fay.sso", "settle", action, outcome="not_done"),
    ):
        assert "has not confirmed fay.sso" in (await live.post(command)).json()["detail"]
    logged = len(await tenant.refusals(handoff.id))
    await live.signal(tenant.sign("fay.sso", "approve", handoff))

    async def refused():
        return (await tenant.refusals(handoff.id))[logged:]

    await eventually(refused)
    assert (await tenant.get(handoff.id)).approvals == ()
    await log_in(fay)
    await live.do(tenant.sign("fay.sso", "approve", handoff))


async def test_an_old_confirmation_reads_nothing(live, fay):
    client = live.client("fay.sso", signing_key=fay.key)
    token = {"Authorization": f"Bearer {await client.token()}"}
    await let_pass(live, "fay.sso", minutes=16)
    await fay.page("/", 303)
    assert (await live.http.get("/v1/handoffs", headers=token)).status_code == 401
    await log_in(fay)
    await fay.page("/")


@pytest.mark.on_both_databases
@pytest.mark.parametrize("back", [False, True])
async def test_a_vote_is_void_once_the_login_has_expired(live, fay, person, with_node, back):
    tenant, handoff = live.tenant, await live.do(live.tenant.sign_create())
    await live.do(tenant.sign("fay.sso", "approve", handoff))
    await let_pass(live, "fay.sso", hours=13)
    if back:  # a new login does not revive it
        await log_in(fay)

    seen = await live.client("omar").get(handoff.id)
    await seen.check()
    assert seen.status.waiting_for == "2 approvers to approve"
    assert [(it.approver, it.reason) for it in seen.status.void_votes] == [
        ("fay.sso", "login_lapsed")
    ]
    page = await (await person("pia")).reads(f"/handoffs/{handoff.id}/request")
    assert "The vote of fay.sso is void" in page
    assert "Still needs 2 approvers" in page

    await seen.approve()
    assert seen.state == "created"
    handoff = await live.do(tenant.sign("pia", "approve", handoff))
    for by, verb in PATH[1:]:
        handoff = await live.do(tenant.sign(by, verb, handoff))
    bundle = await tenant.export(handoff)
    (receipt,) = check_export(bundle, tenant.trust).receipts.values()
    assert receipt.approvers == ("omar", "pia")
    assert (await checked(tenant.trust, bundle))[0]["approvers"] == ["omar", "pia"]


async def test_confirmations_keep_a_vote_and_after_an_expiry_it_can_be_given_again(live, fay):
    handoff = await live.do(live.tenant.sign_create())
    request = f"/handoffs/{handoff.id}/request"
    await fay.do(request, verb="approve")
    await let_pass(live, "fay.sso", hours=11)
    await log_in(fay)
    assert "Nothing waits for you" in await fay.reads("/")

    await let_pass(live, "fay.sso", hours=13)
    await log_in(fay)
    assert handoff.id in await fay.page("/")
    await fay.do(request, verb="approve")
    handoff = await live.do(live.tenant.sign("omar", "approve", handoff))
    assert (handoff.state, handoff.void_votes) == ("offered", ())


async def test_an_approved_action_waits_again_if_a_login_expires_before_it_runs(live, fay):
    tenant = live.tenant
    action = await tenant.accepted(tenant.sign_reserve(await tenant.funded(9), amount="1 USD"))
    for name in ("fay.sso", "omar"):
        await live.do(tenant.sign_for_action(name, "approve_action", action))
    await let_pass(live, "fay.sso", hours=13)
    no = await tenant.refused(tenant.sign_for_action("triage", "redeem", action), "not_allowed")
    assert "the vote of fay.sso is void" in no.detail
    shown = (await waiting_action(live)).status
    assert (shown.id, [it.count for it in shown.needed]) == (action.id, [1])

    await log_in(fay)
    assert action.id in await fay.page("/")
    await fay.do(f"/actions/{action.id}", verb="approve_action")
    assert (await live.do(tenant.sign_for_action("triage", "redeem", action))).state == "reserved"


async def test_a_notice_only_for_someone_whose_login_has_expired_has_no_goal(live, fay):
    chat, admin = Receiver(), live.client("admin")
    await chat.up()
    await admin.set_destination("fay", "slack", chat.url(), audience=["fay.sso"])
    await chat.has(1)
    await live.do(live.tenant.sign_create(goal="While she is here"))
    assert b"While she is here" in (await chat.has(2)).sent
    await let_pass(live, "fay.sso", hours=13)
    handoff = await live.do(live.tenant.sign_create(goal="After she has left"))
    sent = (await chat.has(3)).sent
    await chat.down()
    assert (handoff.id.encode() in sent, b"After she has left" in sent) == (True, False)
