"""Signing in through a provider: a real one, and one that misbehaves."""

import asyncio

import pytest
from joserfc.jwk import ECKey, OctKey

from handoff_workbench.client import InvalidInput, Refused
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.evidence.bundle_report import taken_on_trust
from handoff_workbench.core.policy import PolicyDraft
from handoff_workbench.ledger.lookups import SqlRecords

from ...fake_servers import free_port
from ...tenant import SERVICE
from ...typescript.test_formats import checked
from ..organisation import (
    CLIENT,
    allow_logins,
    log_in,
    origin_with_logins,
    real_provider,
    set_groups,
    type_password,
)
from ..people import signed, text_of

pytestmark = pytest.mark.slow


async def names(live):
    return {each.name for each in await live.client("admin").identities()}


async def test_a_real_provider_gives_a_right_and_takes_it_away(live, window, with_node, tmp_path):
    await allow_logins(live)
    port = free_port()
    origin = await live.web_ui(oidc_issuer=f"http://127.0.0.1:{port}", **CLIENT)
    set_groups(tmp_path, fay=["Finance Team", "Staff"])
    fay, (first, second) = await window(), [await live.do(live.tenant.sign_create()) for _ in "ab"]
    fay.origin = origin
    with real_provider(tmp_path, port, origin):
        await fay.go(f"/handoffs/{first.id}/request")
        await fay.press("Sign in through your organisation", role="link")
        await type_password(fay, "fay")
        await fay.press("Continue")
        await fay.sees("Welcome, fay.sso")
        assert "fay.sso" not in await names(live)
        await fay.press("Create a passkey")
        await fay.sees("Your decision")
        await fay.press("Approve", exact=True)
        await live.reaches(first, "offered")

        set_groups(tmp_path, fay=["Staff"])
        await fay.press("Sign out")
        await fay.press("Sign in through your organisation", role="link")
        await type_password(fay, "fay")
        await fay.sees("Nothing waits for you")
        await fay.go(f"/handoffs/{second.id}/request")
        await fay.sees("There is nothing here")
    await fay.go("/sign-in/provider")
    await fay.sees("provider does not answer")

    bundle = read_bundle(await (await live.client("admin").get(first.id)).export())
    on_trust = taken_on_trust(check_export(bundle, live.tenant.trust))
    assert "the keys and roles of fay.sso, for which only a login vouches" in on_trust
    assert (await checked(live.tenant.trust, bundle))[0]["approvers"] == ["fay.sso"]


origin = pytest.fixture(origin_with_logins)


@pytest.mark.parametrize(
    ("defect", "words"),
    [
        ({"claims": {"aud": "another"}}, "token is not valid"),
        ({"claims": {"iss": "https://evil.example"}}, "token is not valid"),
        ({"claims": {"exp": 1}}, "token is not valid"),
        ({"claims": {"nonce": "old"}}, "token is not valid"),
        ({"claims": {"sub": ""}}, "token is not valid"),
        ({"signs_with": ("ES256", ECKey.generate_key())}, "token is not valid"),
        ({"signs_with": ("HS256", OctKey.import_key("s3/cr+t" * 8))}, "token is not valid"),
        ({"claims": {"groups": ["Others"]}}, "none of the groups"),
        ({"claims": {"preferred_username": "omar"}}, "no login takes that over"),
        ({"metadata": {"issuer": "https://evil.example"}}, "calls itself"),
        ({"metadata": {"jwks_uri": None}}, "cannot be read"),
    ],
)
async def test_a_bad_answer_is_named_and_enrols_nobody(live, provider, person, defect, words):
    vars(provider).update(defect)
    it, before = await person(), live.tenant.record()
    answer = await log_in(it)
    assert (answer.is_error, words in text_of(answer.text)) == (True, True), answer.text
    assert live.tenant.record() == before
    await it.page("/", 303)


async def test_an_answer_counts_once_and_only_in_the_browser_that_asked(fay, person):
    assert "too old" in (await log_in(fay, state="other")).text
    assert "access_denied" in (await log_in(fay, error="access_denied")).text
    assert (await log_in(fay)).headers["location"] == "/"
    for it in (fay, await person()):
        assert "too old" in (await it.http.get("/sign-in/callback", params=fay.answer)).text


async def test_a_login_alone_reads_and_gets_no_key(live, fay, person):
    handoff, thief, before = (
        await live.tenant.reach("created"),
        await person(),
        live.tenant.record(),
    )
    assert (await log_in(thief)).headers["location"] == "/"
    assert live.tenant.record() == before
    draft = await thief.draft(f"/handoffs/{handoff.id}/request", verb="approve")
    sent = await thief.http.post("/v1/commands", content=signed(draft, thief.key).text())
    assert sent.json()["code"] == "bad_signature"
    assert (await fay.do(f"/handoffs/{handoff.id}/request", verb="approve"))["state"] == "offered"


@pytest.mark.on_both_databases
@pytest.mark.parametrize("left", [["Staff"], []])
async def test_leaving_a_group_takes_the_right_away_at_the_next_sign_in(live, provider, fay, left):
    handoff, provider.claims = await live.tenant.reach("created"), {"groups": left}
    assert (await log_in(fay)).is_error == (not left)
    code = "not_allowed" if left else "unauthenticated"
    await live.tenant.refused(live.tenant.sign(fay.signer, "approve", handoff), code)
    provider.claims = {"preferred_username": "renamed"}
    await log_in(fay)
    await live.tenant.accepted(live.tenant.sign(fay.signer, "approve", handoff))


async def test_with_no_new_sign_in_the_right_ends_with_the_lifetime(live, fay):
    await allow_logins(live, "3s")
    await fay.page("/", 303)  # each was worked out by the policy before
    await log_in(fay)
    await fay.page("/")
    await asyncio.sleep(3)
    handoff = await live.tenant.reach("created")
    no = await live.tenant.refused(
        live.tenant.sign(fay.signer, "approve", handoff), "unauthenticated"
    )
    assert no.detail == "the login of fay.sso has run out"
    await fay.page("/", 303)
    assert "run out" in (await fay.http.post("/sign-in", json=await fay.answer_a_challenge())).text


async def test_a_policy_can_demand_an_admins_signature_and_a_revocation_holds(live, fay):
    await allow_logins(live, keys={"approvers": "admin_signed"})
    handoff = await live.tenant.reach("created")
    await live.tenant.refused(live.tenant.sign(fay.signer, "approve", handoff), "weak_key")
    with pytest.raises(Refused, match="from a login"):
        await live.client("admin").amend("fay.sso", add_roles=["admin"])
    await live.client("admin").revoke("fay.sso", "She left")
    assert "is revoked" in (await log_in(fay)).text


async def test_two_people_of_one_name_are_two_identities(live, provider, fay, person):
    provider.claims, other = {"sub": "2"}, await person()
    await other.join((await log_in(other)).headers["location"])
    assert len([name for name in await names(live) if name.startswith("fay")]) == 2


async def test_the_service_can_vouch_for_no_more_than_the_policy_says(live, fay):
    tenant, key = live.tenant, live.tenant.new_signer("x", "Ed25519").key.public
    service, new = (
        Signer(tenant.name, "login", SERVICE.key),
        {"kind": "person", "login": "sha256:" + "0" * 64},
    )
    for verb, fields in [
        ("invite", {"identity": "x.sso", "public_key": key, "newcomer": new | {"roles": "admin"}}),
        ("invite", {"identity": "x.sso", "public_key": key, "newcomer": new | {"groups": "legal"}}),
        ("invite", {"identity": "x.sso", "public_key": key, "newcomer": {"kind": "person"}}),
        ("invite", {"identity": "fay.sso", "public_key": key}),
        ("invite", {"identity": "scout", "public_key": key, "newcomer": new}),
        ("amend", {"identity": "fay.sso", "add_roles": "auditor"}),
        ("amend", {"identity": "ana", "add_roles": "approver"}),
        ("revoke_identity", {"identity": "fay.sso", "reason": "No"}),
    ]:
        await tenant.refused(service.command(verb, **fields), "not_allowed")
    await tenant.refused(tenant.enrolment("admin", tenant.new_signer("x.sso")), "not_allowed")
    await tenant.set_policy()
    await tenant.refused(
        service.command("invite", identity="x.sso", public_key=key, newcomer=new), "not_allowed"
    )
    with pytest.raises(InvalidInput, match="no login makes an admin"):
        PolicyDraft.of({"login": {"groups": {"IT": {"roles": "admin"}}}})


async def test_the_rules_alone_end_a_login_that_the_policy_no_longer_allows(live, fay, monkeypatch):
    """So an auditor, who cannot see when a login expired, finds it too."""
    monkeypatch.setattr(SqlRecords, "is_logged_in", lambda *_: True)
    monkeypatch.setattr(SqlRecords, "is_confirmed", lambda *_: True)
    await live.tenant.set_policy(login={"groups": {"Staff": {}}})
    approving = live.tenant.sign(fay.signer, "approve", await live.tenant.reach("created"))
    await live.tenant.refused(approving, "unauthenticated")


async def test_a_revoked_person_does_not_come_back_by_a_login(live, provider, person):
    await live.client("admin").revoke("omar", "He left")
    provider.claims = {"preferred_username": "omar@acme.example"}
    assert "no login takes that over" in (await log_in(await person())).text


async def test_one_who_is_invited_uses_that_invitation(live, provider, person):
    await live.client("admin").invite("jorg.muller", roles=["approver"])
    provider.claims = {"preferred_username": "Jörg.Müller"}
    assert "has invited jorg.muller" in (await log_in(await person())).text
