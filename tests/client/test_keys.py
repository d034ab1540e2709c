"""Replacing, revoking and protecting keys, and what a policy demands of them."""

import json
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from handoff_workbench.client import InvalidInput, NotVerified, PublicKey, Refused
from handoff_workbench.client._local.files import write_file
from handoff_workbench.client._local.key_files import read_key, write_key
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.evidence.bundle_report import taken_on_trust
from handoff_workbench.core.identity.service_keys import ServiceSigner

from ..tenant import HELD, SERVICE

pytestmark = pytest.mark.slow


async def rotate(tenant, name, by=None, overlap=None, *algorithm):
    old, new = tenant.signers[name], tenant.new_signer(name, *algorithm)
    fields = {"replaces": old.key.public.id, "public_key": new.key.public, "overlap": overlap}
    await tenant.accepted(tenant.signers[by or name].command("rotate", identity=name, **fields))
    tenant.signers[name] = new
    return old


async def finish(tenant, handoff):
    for by, verb in (("reviewer", "complete"), ("triage", "verify")):
        handoff = await tenant.accepted(tenant.sign(by, verb, handoff))
    return handoff


@pytest.mark.on_both_databases
async def test_after_every_key_is_replaced_old_receipts_hold_and_open_handoffs_go_on(live):
    tenant, auditor = live.tenant, live.client("audrey")
    done, running = await tenant.reach("verified"), await tenant.reach("started")
    before, earlier = await tenant.export(done), (await auditor.audit()).checkpoint

    for name in ("admin", "ana", "omar", "triage", "reviewer"):
        await rotate(tenant, name)
    new = ServiceSigner(PrivateKey.generate(), PrivateKey.generate("Ed25519"))
    rotation = {"verb": "rotate_service", "keys": new.public}
    assert (await live.post(tenant.signers["admin"].command(**rotation))).status_code == 403
    HELD.update({key.public.id: key for key in (new.key, new.log_key)})
    assert (await live.post(tenant.signers["omar"].command(**rotation))).status_code == 403
    assert (await live.post(tenant.signers["admin"].command(**rotation))).status_code == 200
    for used in (SERVICE.public, new.public):
        back = tenant.signers["admin"].command("rotate_service", keys=used)
        assert (await live.post(back)).json()["code"] == "key_reused"
    await tenant.run_dispatcher()

    await finish(tenant, await tenant.get(running.id))
    receipts = check_export(await tenant.export(since=done.created_at), tenant.trust).receipts
    assert [receipts[each.id].signer_key for each in (done, running)] == [
        SERVICE.key.public.id,
        new.key.public.id,
    ]
    assert check_export(before, tenant.trust).receipts[done.id] == receipts[done.id]
    await auditor.report_change("audrey/notes", "1")
    kept = [live.home.acknowledgements("audrey")]
    assert (await auditor.audit(earlier, acknowledgements=kept, replay=True)).acknowledged == 1

    by_the_old_key = (await tenant.export(done)).replace(seal=before.seal)
    with pytest.raises(NotVerified, match="not from the service"):
        check_export(by_the_old_key, tenant.trust)


async def test_an_old_key_signs_only_for_the_overlap_and_can_bring_in_no_other(tenant):
    handoff = await tenant.reach("offered")
    old = await rotate(tenant, "reviewer", overlap=60)
    handoff = await tenant.accepted(tenant.sign(old, "claim", handoff))
    again = {
        "identity": "reviewer",
        "replaces": old.key.public.id,
        "public_key": PrivateKey.generate().public,
    }
    await tenant.refused(old.command("rotate", **again), "revoked")
    await tenant.refused(tenant.signers["eve"].command("rotate", **again), "not_allowed")
    tenant.ahead = timedelta(minutes=2)
    await tenant.refused(tenant.sign(old, "accept", handoff), "revoked")
    await tenant.accepted(tenant.sign("reviewer", "accept", handoff))


async def test_a_key_is_never_two_identities(tenant):
    eve, omar = (tenant.signers[name].key.public for name in ("eve", "omar"))
    taking = tenant.signers["eve"].command(
        "rotate", identity="eve", replaces=eve.id, public_key=omar
    )
    await tenant.refused(taking, "already_exists")


async def test_revoking_from_a_moment_stops_and_disowns_only_what_was_signed_since(tenant):
    earlier, done = await tenant.reach("started"), await tenant.reach("verified")
    stolen = now()
    later = await tenant.reach("started")
    fields = {"public_key": tenant.signers["omar"].key.public.id, "since": stolen}
    await tenant.refused(tenant.sign_revoke("omar", "omar", **fields), "not_allowed")
    await tenant.accepted(tenant.sign_revoke("admin", "omar", **fields))
    await tenant.run_dispatcher()
    assert [(await tenant.get(each.id)).state for each in (earlier, later)] == [
        "started",
        "revoked",
    ]
    check_export(await tenant.export(done), tenant.trust)
    with pytest.raises(NotVerified, match=r"check 12 .* omar's key signed it"):
        check_export(await tenant.export(later), tenant.trust)

    await rotate(tenant, "omar", by="admin")
    check_export(await tenant.export(await tenant.reach("offered")), tenant.trust)


@pytest.mark.parametrize(
    ("name", "verb", "state"), [("omar", "approve", "created"), ("reviewer", "claim", "offered")]
)
async def test_a_policy_demands_keys_that_are_post_quantum_and_signed_for_by_an_admin(
    tenant, name, verb, state
):
    demands = ["Post-Quantum", "admin_signed"]
    await tenant.set_policy(keys={"agents": demands, "approvers": demands})
    handoff = await tenant.reach(state)
    await rotate(tenant, name, "admin", None, "Ed25519")
    assert (
        "post-quantum"
        in (await tenant.refused(tenant.sign(name, verb, handoff), "weak_key")).detail
    )
    await rotate(tenant, name)
    assert "an admin" in (await tenant.refused(tenant.sign(name, verb, handoff), "weak_key")).detail
    await rotate(tenant, name, "admin")
    await tenant.accepted(tenant.sign(name, verb, handoff))


async def test_the_check_says_when_only_its_holder_vouches_for_a_key(tenant):
    await rotate(tenant, "omar")
    checked = check_export(await tenant.export(await tenant.reach("offered")), tenant.trust)
    assert any(each.startswith("the keys of omar") for each in taken_on_trust(checked))


async def test_a_thief_cannot_forestall_the_moment_by_revoking_or_hide_a_rotation(tenant):
    stolen, key = now(), tenant.signers["omar"].key.public.id
    first = await tenant.reach("verified")
    await rotate(tenant, "omar")
    await tenant.accepted(tenant.sign_revoke("omar", "omar", public_key=key))
    second = await tenant.reach("offered")
    await tenant.accepted(tenant.sign_revoke("admin", "omar", public_key=key, since=stolen))
    assert (await tenant.stored("revocations", [key]))[key].since is None
    with pytest.raises(NotVerified, match="check 12"):
        check_export(await tenant.export(first), tenant.trust)
    doubts = taken_on_trust(check_export(await tenant.export(second), tenant.trust))
    assert any("and no thief" in each for each in doubts)


async def test_what_a_stolen_admin_key_changed_spoils_only_the_work_done_under_it(tenant):
    before, stolen = await tenant.reach("verified"), now()
    await tenant.by_admin("amend", identity="triage", add_groups="trusted")
    during = await tenant.reach("verified")
    old = await rotate(tenant, "admin")
    await tenant.accepted(
        tenant.sign_revoke("admin", "admin", public_key=old.key.public.id, since=stolen)
    )
    await tenant.by_admin("amend", identity="triage", drop_groups="trusted")
    for sound in (before, await tenant.reach("verified")):
        check_export(await tenant.export(sound), tenant.trust)
    with pytest.raises(NotVerified, match=r"check 12 .* amended"):
        check_export(await tenant.export(during), tenant.trust)


def test_an_encrypted_key_opens_only_with_its_passphrase_and_under_its_name(tmp_path):
    key, file = PrivateKey.generate(), tmp_path / "ana.key"
    write_key(file, "ana", key, "caf\u00e9")
    assert "priv" not in json.loads(file.read_text())
    assert read_key(file, "cafe\u0301")[1].public == key.public
    with pytest.raises(InvalidInput, match="HANDOFF_PASSPHRASE"):
        read_key(file)
    with pytest.raises(InvalidInput, match="passphrase is wrong"):
        read_key(file, "cafe")
    file.write_text(file.read_text().replace('"ana"', '"bob"'))
    with pytest.raises(InvalidInput, match="has been changed"):
        read_key(file, "caf\u00e9")


class Elsewhere:
    """A key that we can only ask to sign."""

    vault = {"agents/eve": Ed25519PrivateKey.generate()}

    def __init__(self, reference):
        self.sign = self.vault[reference].sign
        self.public = PublicKey.from_bytes(self.vault[reference].public_key().public_bytes_raw())


async def test_a_key_can_stay_with_a_signer_elsewhere(live, tmp_path):
    await live.client("eve").rotate_key(Elsewhere("agents/eve").public, overlap=None)
    with pytest.raises(Refused, match="was replaced"):
        await live.client("eve").identities()
    pointer = {"name": "eve", "signer": f"{__name__}:Elsewhere", "reference": "agents/eve"}
    write_file(tmp_path / "eve.key", json.dumps(pointer), private=True)
    for way in ({"signing_key": Elsewhere("agents/eve")}, {"key_file": tmp_path / "eve.key"}):
        handoff = await live.tenant.reach("offered", receiver="eve")
        async with (await live.client("eve", **way).get(handoff.id)).take() as task:
            await task.complete("done")
        assert (await live.tenant.get(handoff.id)).state == "completed"
