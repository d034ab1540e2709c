"""Quotes from a real software TPM."""

import hashlib
import subprocess
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from handoff_workbench.client import InvalidInput, NotVerified, Refused
from handoff_workbench.client._local.tpm import Tpm
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base.encoding import from_base64, to_base64
from handoff_workbench.core.crypto.envelope import PayloadType, sign
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.crypto.quotes import Challenge, device_from_pem, nonce, verify_quote
from handoff_workbench.core.evidence.bundle_check import Check, check_export
from handoff_workbench.core.evidence.bundle_report import checks_made

from ..dishonest import signed_instead
from ..servers import program
from ..tenant import READ_ONLY, SERVICE

MEASURED = hashlib.sha256(b"agent 1.0").hexdigest()
GOOD = hashlib.sha256(bytes(32) + bytes.fromhex(MEASURED)).hexdigest()


def measure(tpm):
    subprocess.run(["tpm2_pcrextend", "-T", tpm.tcti, f"16:sha256={MEASURED}"], check=True)


@contextmanager
def software_tpm():
    program("tpm2_quote")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        socket = Path(folder, "tpm")
        command = [program("swtpm"), "socket", "--tpm2", f"--tpmstate=dir={folder}"]
        command += [f"--server=type=unixio,path={socket}", f"--ctrl=type=unixio,path={socket}.ctrl"]
        with subprocess.Popen(
            [*command, "--flags=not-need-init,startup-clear"], stderr=subprocess.DEVNULL
        ) as it:
            try:
                while (
                    not (socket.exists() and Path(f"{socket}.ctrl").exists()) and it.poll() is None
                ):
                    time.sleep(0.02)
                time.sleep(0.1)
                measure(tpm := Tpm(f"swtpm:path={socket}"))
                yield tpm
            finally:
                it.terminate()


@pytest.fixture
def tpm():
    with software_tpm() as tpm:
        yield tpm


async def demanding(tenant, tpm, *parties, of=("triage", "reviewer")):
    for name in of:
        await tenant.by_admin(
            "amend", identity=name, add_devices=device_from_pem(tpm.attestation_key())
        )
    demand = {"party": parties, "registers": {16: f"0x{GOOD.upper()}", 7: "0" * 64}}
    await tenant.set_policy(handoffs={"name": "measured", "allow": True, "attest": demand})


def quote(tenant, tpm, handoff, by="reviewer", registers=("7", "16"), key=SERVICE.log_key, **other):
    challenge = sign(PayloadType.CHALLENGE, Challenge(tenant=tenant.name, at=now()), key)
    bound = {
        "handoff": handoff.id,
        "packet": handoff.digest,
        "signer_key": tenant.signers[by].key.public.id,
    }
    return tpm.quote(registers, nonce(**bound | other, challenge=challenge), challenge)


async def test_both_parties_clients_quote_by_themselves_and_the_bundle_proves_it(live, tpm):
    await demanding(live.tenant, tpm, "sender", "receiver")
    terms = {"to": "reviewer", "goal": "Review", "authority": READ_ONLY, "key": "once"}
    with pytest.raises(Refused, match="device of triage, and there is none"):
        await live.client("triage").delegate(**terms)
    sender = live.client("triage", tpm=tpm.tcti)
    sent = await sender.delegate(**terms)
    assert (await sender.delegate(**terms)).id == sent.id
    await sent.escalate("Wait")
    await (await live.client("ana").get(sent.id)).resolve()
    await sent.refresh()
    await sent.revise(goal="Review it")
    async with (await live.client("reviewer", tpm=tpm.tcti).get(sent.id)).take() as task:
        await task.complete("done")
    checked = check_export(await live.tenant.export(sent), live.tenant.trust)
    assert checks_made(checked)[Check.DEVICES].startswith("3 quotes")


async def test_a_good_signature_never_rescues_a_bad_quote(tenant, tpm):
    await demanding(tenant, tpm, "receiver")
    handoff, other = await tenant.reach("offered"), await tenant.reach("offered", goal="Other")
    good = quote(tenant, tpm, handoff)
    with software_tpm() as other_tpm:
        foreign = quote(tenant, other_tpm, handoff)
    swapped = good.replace(registers={"6": "0" * 64, "16": GOOD})
    cases = [
        (None, "there is none"),
        (foreign, "not signed by an enrolled device"),
        (quote(tenant, tpm, other), "made for another"),
        (quote(tenant, tpm, handoff, packet=other.digest), "made for another"),
        (quote(tenant, tpm, handoff, by="eve"), "made for another"),
        (quote(tenant, tpm, handoff, key=PrivateKey.generate("Ed25519")), "not from the service"),
        (quote(tenant, tpm, handoff, registers=["7"]), "register 16 is left out"),
        (swapped, "other registers"),
    ]
    measure(tpm)
    changed = quote(tenant, tpm, handoff)
    cases += [
        (changed, f"not {GOOD}"),
        (changed.replace(registers=good.registers), "held other values"),
    ]
    for bad, words in cases:
        refusal = await tenant.refused(
            tenant.sign("reviewer", "claim", handoff, quote=bad), "unattested"
        )
        assert words in refusal.detail
    tenant.ahead = timedelta(minutes=6)
    late = await tenant.refused(tenant.sign("reviewer", "claim", handoff, quote=good), "unattested")
    assert "older than 5m" in late.detail


async def test_a_good_quote_never_rescues_a_bad_record_and_no_service_can_waive_one(tenant, tpm):
    await demanding(tenant, tpm, "receiver", of=("reviewer", "eve"))
    handoff = await tenant.reach("offered")
    good, eves = quote(tenant, tpm, handoff), quote(tenant, tpm, handoff, by="eve")
    await tenant.refused(tenant.sign("eve", "claim", handoff, quote=eves), "wrong_receiver")
    await tenant.refused(
        tenant.sign("reviewer", "claim", handoff, quote=good, version=1), "stale_version"
    )
    await tenant.refused(
        tenant.sign(tenant.new_signer("reviewer"), "claim", handoff, quote=good), "unknown_signer"
    )
    await tenant.accepted(tenant.sign("reviewer", "claim", handoff, quote=good))
    waived = signed_instead(
        await tenant.export(handoff),
        "claimed",
        tenant.sign("reviewer", "claim", handoff, life=timedelta(hours=2)).envelope,
    )
    with pytest.raises(NotVerified, match=r"check 7 \(devices\)"):
        check_export(await tenant.sealed(waived), tenant.trust)


async def test_a_new_demand_on_the_sender_stops_what_waits_and_no_grant_bypasses_it(tenant, tpm):
    waiting = await tenant.reach("offered")
    await demanding(tenant, tpm, "sender")
    assert (await tenant.tick(waiting)).state == "denied"
    await tenant.refused(
        tenant.sign_grant("triage", "eve", READ_ONLY, tenant.triages_grant), "denied"
    )


async def test_a_quote_that_is_cut_short_or_malformed_gets_a_clear_error(tenant, tpm):
    good = quote(tenant, tpm, await tenant.reach("offered"))
    ours, message = ec.generate_private_key(ec.SECP256R1()), from_base64(good.message)
    device = to_base64(
        ours.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    )

    def check(data):  # as an enrolled key that is in no TPM could sign it
        signature = to_base64(ours.sign(data, ec.ECDSA(SHA256())))
        verify_quote(
            good.replace(message=to_base64(data), signature=signature), [device], message[44:76]
        )

    check(message)
    for bad in (*(message[:end] for end in range(len(message))), message + b"\0", message[1:]):
        with pytest.raises(NotVerified):
            check(bad)
    with pytest.raises(InvalidInput, match="limit of 512"):
        type(good).of(good.plain() | {"message": "A" * 10**6})
    with pytest.raises(InvalidInput, match="Cannot use the TPM"):
        Tpm(f"{tpm.tcti}.gone").attestation_key()
