"""Replacing lost keys, and withdrawing an invitation."""

import asyncio
from datetime import timedelta

import pytest

from handoff_workbench.client import Refused, commands, join
from handoff_workbench.client._transport.signer import Signer, now
from handoff_workbench.core.identity.join_codes import JoinCode
from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.ledger.auth import expiring_tokens

from ..fake_servers import Receiver

pytestmark = pytest.mark.slow


@pytest.fixture
def joining(live, tmp_path):
    return lambda code: join(live.service.url, code, home=tmp_path / "elsewhere")


async def replacing(live, name, by="admin", expires="1h"):
    """The signed request, and its code."""
    code, tenant = JoinCode.new(live.tenant.trust, "Ed25519"), live.tenant
    (known,) = await live.client("admin").identities(name)
    invite = commands.invite(name, known, {"kind": known.kind}, code.key.public, expires)
    return Request(commands=(tenant.signers[by].sign(invite),)), code


def rotation(live, name, code):
    new = live.tenant.new_signer(name).key.public
    return Signer(live.tenant.name, name, code.key).command(
        "rotate", identity=name, replaces=code.key.public.id, public_key=new
    )


@pytest.mark.on_both_databases
@pytest.mark.parametrize(("name", "verb"), [("omar", "approve"), ("triage", "cancel")])
async def test_lost_keys_and_tokens_stop_before_the_invitation_is_used(live, joining, name, verb):
    tenant, token = live.tenant, await live.bearer(name)
    handoff = await tenant.reach("created")
    invited = await live.client("admin").invite(name)
    await tenant.refused(tenant.sign(name, verb, handoff), "revoked")
    assert (await live.http.get("/v1/handoffs", headers=token)).json()["code"] == "revoked"
    assert await joining(invited.code) == name


@pytest.mark.parametrize("ending", ["withdrawn", "replaced", "admin's role dropped"])
async def test_the_key_of_an_ended_invitation_gets_nothing_by_any_route(live, joining, ending):
    admin, tenant = live.client("admin"), live.tenant
    await admin.amend("ana", add_roles=["admin"])
    request, code = await replacing(live, "omar", by="ana")
    for _ in ("sent", "sent again after a lost answer"):
        (await live.http.post("/v1/invitations", content=request.text())).raise_for_status()
    if ending == "withdrawn":
        await admin.uninvite("omar")
    elif ending == "replaced":
        await admin.invite("omar")
    else:
        await admin.amend("ana", drop_roles=["admin"])

    await live.http.post("/v1/invitations", content=request.text())  # it is in bundles by now
    with pytest.raises(Refused):
        await joining(code.text)
    assert (await live.post(rotation(live, "omar", code))).is_client_error
    with pytest.raises(Refused):
        await live.client("omar", signing_key=code.key).identities()
    assert (await tenant.stored("members", ["omar"]))["omar"].current_keys == []


async def test_the_rules_themselves_end_the_key_of_an_invitation_that_expires(live):
    request, code = await replacing(live, "omar", expires="2s")
    (await live.http.post("/v1/invitations", content=request.text())).raise_for_status()
    await asyncio.sleep(2)
    await live.tenant.refused(rotation(live, "omar", code), "revoked")


async def test_an_invitation_that_an_earlier_release_kept_still_replaces_keys(live, joining):
    request, code = await replacing(live, "omar")
    until, kind = now() + timedelta(hours=1), expiring_tokens.Kind.INVITATION
    await live.tenant.ledger.write(
        expiring_tokens.issue, kind, code.key.public.id, until, request.text()
    )
    assert await joining(code.text) == "omar"
    with pytest.raises(Refused, match="revoked"):
        await live.client("omar").identities()


@pytest.mark.on_both_databases
async def test_withdrawing_what_is_not_open_is_refused_and_says_who_joined(live, joining):
    admin = live.client("admin")
    await joining((await admin.invite("nina")).code)
    await joining((await admin.invite("omar")).code)
    await admin.invite("noor", expires="1s")
    await asyncio.sleep(1)
    (omar,), before = await admin.identities("omar"), live.tenant.record()
    for name, messages in {
        "nina": r"nina joined at 20[\s\S]*handoff revoke nina",
        "omar": rf"omar got the key {omar.current_keys[0]} at 20[\s\S]*handoff invite omar",
        "noor": "no link or code for noor is open",
        "pia": "no link or code for pia is open",
    }.items():
        with pytest.raises(Refused, match=messages):
            await admin.uninvite(name)
    assert live.tenant.record() == before


async def test_removing_a_destination_that_is_gone_is_refused(live):
    admin, desk = live.client("admin"), Receiver()
    await desk.up()
    await admin.set_destination("desk", "webhook", desk.url())
    await desk.has(1)
    await desk.down()
    await admin.remove_destination("desk")
    with pytest.raises(Refused, match="there is no destination desk"):
        await admin.remove_destination("desk")
