"""The admin's page."""

import re

import pytest
from playwright.async_api import expect

from handoff_workbench.client import join
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.protocol.batch import Request

from ..tenant import READ_ONLY
from .people import PHONE


async def test_it_shows_the_tenant_to_an_admin_alone(live, person):
    tenant, admin = live.tenant, await person("admin")
    await tenant.by_admin("amend", identity="pia", add_groups=["finance"])
    await tenant.set_policy(handoffs={"name": "<b>two</b>", "approve": {"count": 2}})
    await live.client("admin").set_template({"name": "review", "authority": READ_ONLY})
    await tenant.reach("created", authority=READ_ONLY | {"budget": {"money": "5 USD"}})
    page = await admin.reads("/admin")
    for words in (
        "pia person approver in finance",
        "finance pia",
        "35.00 USD 5.00 delegated 30.00 left",
    ):
        assert words in page
    assert "name: <b>two</b>" in page
    assert "poetry.lock" in page
    assert 'id="identity-omar"' not in await admin.page("/admin?q=finance")

    omar = await person("omar")
    assert "Admin" not in await omar.reads("/")
    assert "only an admin" in (await omar.page("/admin", 403)).lower()
    assert (await omar.http.post("/admin/invite", data={"name": "x"})).status_code == 403


@pytest.mark.parametrize(
    ("form", "field", "words"),
    [
        ({"name": "Nina Ng"}, "name", "is not a name"),
        ({"name": "omar"}, "name", "enrolled already"),
        ({"expires": "soon"}, "expires", "not a duration"),
        ({"expires": "3d"}, "expires", "24h at most"),
        ({"groups": "Finance!"}, "groups", "is not a name"),
    ],
)
async def test_an_error_in_an_invitation_names_its_field(person, form, field, words):
    admin = await person("admin")
    usual = {"name": "nina", "kind": "person", "ed25519": admin.key.public.x}
    answer = (await admin.http.post("/admin/invite", data=usual | form)).json()
    assert (answer["field"], words in answer["detail"]) == (field, True)


@pytest.mark.slow
async def test_an_admin_invites_replaces_and_revokes(live, origin, browser_of, window, tmp_path):
    admin, nina = await browser_of("admin", viewport=PHONE), await window()
    await admin.press("Admin", role="link")
    await admin.fill({"Name": "nina", "Groups": "finance, legal"})
    await admin.page.get_by_label("approver", exact=True).check()
    await admin.press("Sign the invitation")
    await nina.sign_in(await admin.page.locator("pre.link").inner_text())
    (member,) = await live.client("admin").identities("nina")
    assert (member.roles, member.groups) == (("approver",), ("finance", "legal"))

    await admin.go("/admin?q=nina")
    await admin.page.get_by_text("Keys and access").click()
    await admin.press("Replace lost keys")
    await admin.sees("Their keys and sessions are revoked")
    await nina.sees("Sign in", role="heading")  # her open page has noticed
    await nina.press("Sign in with a passkey")
    await nina.sees("is revoked")
    await (await window()).sign_in(await admin.page.locator("pre.link").inner_text())

    await admin.go("/admin")
    await admin.fill({"Name": "edge"})
    await admin.page.get_by_label("Kind").select_option("agent")
    await admin.press("Sign the invitation")
    *_, url, code = (await admin.page.locator("pre.command").inner_text()).split()
    assert await join(url, code, home=tmp_path / "edge") == "edge"

    await live.client("admin").invite("noor")
    await admin.go("/admin")
    await admin.press("Withdraw the invitation for noor")
    await admin.sees("It no longer works")
    assert await live.client("admin").invitations() == []

    for place, step in [
        ("#identity-eve", "Revoke eve"),
        (f"#{live.tenant.root_grant.id}", "Revoke this grant"),
    ]:
        row = admin.page.locator(place)
        if "identity" in place:
            await row.get_by_text("Keys and access").click()
        await row.get_by_text(step).click()
        await row.get_by_label("Why").last.fill("No longer needed")
        async with admin.page.expect_navigation():
            await row.get_by_role("button", name="Revoke for good").click()
    assert (await live.client("admin").identities("eve"))[0].revoked
    assert (await live.tenant.get(live.tenant.root_grant.id)).state == "revoked"


@pytest.mark.slow
async def test_withdrawing_a_used_invitation_says_who_joined_and_offers_to_revoke_them(
    live, origin, browser_of, person
):
    admin, nina = await browser_of("admin"), await person()
    invited = await live.client("admin", url=origin).invite("nina", roles=["approver"])
    await admin.go("/admin")
    (await nina.join(invited.link)).raise_for_status()
    # A link of her own is open by now, and withdrawing that would hide the first one's use.
    own = Signer(live.tenant.name, "nina", nina.key).command(
        "invite", identity="nina", public_key=PrivateKey.generate("Ed25519").public
    )
    (
        await live.http.post("/v1/invitations", content=Request(commands=(own,)).text())
    ).raise_for_status()

    await admin.press("Withdraw the invitation for nina")
    used = admin.page.locator("#used")
    await expect(used).to_contain_text(re.compile(r"nina joined at 20\d\d-"))
    await used.get_by_text("Revoke nina").click()
    await used.get_by_label("Why").fill("It went to the wrong address")
    async with admin.page.expect_navigation():
        await used.get_by_role("button", name="Revoke for good").click()
    await nina.page("/", 303)
