"""The pages for those who write agents."""

import asyncio
import json
from decimal import Decimal
from pathlib import Path

import pytest

from handoff_workbench.core.authoring.documents import read_data
from handoff_workbench.core.crypto.keys import PrivateKey

from ..client.test_devices import software_tpm
from ..tenant import READ_ONLY, TRIAGES
from .page import executed, typed

pytestmark = pytest.mark.slow

REVIEW = {"to": "reviewer", "goal": "Review the lockfile"}


async def offer_to(client):
    return await anext(client.offers())


async def answers(client, output):
    async with (await offer_to(client)).take() as task:
        await task.complete(output)


async def test_authority(follow):
    page = follow("concepts/authority")
    (authority,), (action,) = page.files("yaml"), page.files("json")
    child = TRIAGES | {"allow": {"capabilities": "repo.read", "resources": "repo://acme/billing"}}
    Path("authority.yaml").write_text(authority)
    Path("action.json").write_text(action)
    Path("parent.yaml").write_text(json.dumps(TRIAGES))
    Path("child.yaml").write_text(json.dumps(child | {"depth": 0}))
    for status, step in enumerate(page.next().split("$ ")[1:]):
        line, _, printed = step.partition("\n")
        assert await typed(line, status) == printed


async def test_client(follow, tenant, live, capsys):
    page, triage = follow("how-to/python-client"), live.client("triage")
    Path("read-only.yaml").write_text(json.dumps(READ_ONLY))
    sending, judging = page.run(), page.next()
    receiving = asyncio.create_task(page.run(review=lambda goal, context: context))
    await sending
    assert capsys.readouterr().out == "{'pull_request': 431} ('scanner log',)\n"

    handoff = await triage.delegate(**REVIEW, authority=READ_ONLY, context="fine")
    await executed(judging, "judging", {"handoff": handoff, "is_good": "fine".__eq__})
    assert handoff.state == "verified"
    receiving.cancel()

    await page.type({"--public-key ": "--public-key home/keys/"})
    assert await live.client("scout", trust_file="trust.json").token()


async def under_a_handoff(live, tenant):
    """An offer to reviewer, which it may hand on."""
    grant = await tenant.grant("admin", "triage", TRIAGES | {"depth": 2})
    authority = READ_ONLY | {"expires": "1h", "depth": 1}
    sent = await live.client("triage").delegate(**REVIEW, authority=authority, parent=grant.id)
    return sent, await offer_to(live.client("reviewer"))


async def test_chains(follow, tenant, live, enrolled):
    page, checker = follow("concepts/delegation"), await enrolled("checker")
    sent, offer = await under_a_handoff(live, tenant)
    await asyncio.gather(page.run(offer=offer, narrower=READ_ONLY), answers(checker, "All MIT"))
    assert (await sent.result()).output == "All MIT"

    line, header, *_ = page.next({"$ handoff show h_wz5o...": f"handoff show {sent.id}"}).split(
        "\n"
    )
    shown = (await typed(line)).splitlines()
    assert shown[0].split() == header.split()
    assert "reviewer > checker" in shown[3]


async def test_work(follow, tenant, live, enrolled):
    page, nurse, told = follow("concepts/transfers"), await enrolled("nurse"), []
    sent, offer = await under_a_handoff(live, tenant)
    handing_on = page.run(offer=offer, care=READ_ONLY, tell_the_user=told.append)
    await asyncio.gather(handing_on, answers(nurse, "Seen"))
    assert (await sent.result()).output == "Seen"
    assert "nurse" in told[0]


async def test_packets(follow, tenant, live):
    page = follow("reference/packets")
    packet = read_data(page.files("yaml")[0], "the packet")
    sent = await live.client("triage").delegate(to=packet.pop("receiver"), **packet)
    taking, reporting, completing = page.next(), page.next({"$ ": ""}), page.next()
    whole = taking.replace("...\n", completing.replace("\n", "\n    "))
    await executed(whole, "packets", {"offer": await offer_to(live.client("reviewer")), "log": ""})
    assert (await sent.result()).notes.uncertainty == ("The register is a week old",)
    assert "revision" in await typed(reporting)


async def test_guard(follow, tenant, live, enrolled):
    page, refunder = follow("how-to/guard-tools"), await enrolled("refunder")
    payments = await enrolled("payments", roles=["tool-server"])
    allow = [
        {"capabilities": "payments.refund", "recipients": "*@acme.example", "max_amount": "30 USD"},
        *TRIAGES["allow"],
    ]
    authority = {"allow": allow, "budget": {"money": "30 USD"}, "expires": "1h"}
    held = await tenant.grant(
        "admin", "triage", authority | {"budget": {"money": "60 USD"}, "depth": 1, "expires": "1d"}
    )
    await tenant.grant("admin", "refunder", TRIAGES)
    terms = {"to": "refunder", "goal": "Refund", "authority": authority, "parent": held.id}
    first = await live.client("triage").delegate(**terms)
    once = {'Decimal("24.90")))\n': 'Decimal("24.90")))\n        break\n'}
    names = await page.run(once, Decimal=Decimal)
    assert [each.terms.capability for each in (await first.result()).actions] == ["payments.refund"]

    await live.client("triage").delegate(**terms)
    call = {"refund": names["refund"], "order": "7", "to": "bo@acme.example", "amount": Decimal(5)}
    async with (await offer_to(refunder)).take() as task:
        await page.run(task=task, workbench=payments, **call)
        (action,) = [each.status async for each in refunder.actions(under=task.id)]
    assert (action.guard, action.state) == ("payments", "done")


class Kms:
    def __init__(self):
        self.key = PrivateKey.generate("Ed25519")

    def raw_public_key(self, reference):
        return self.key.public.raw

    def sign(self, reference, message):
        return self.key.sign(message)


async def test_keys(follow, tenant, live):
    page, kms = follow("how-to/manage-keys"), Kms()
    await live.client("triage").rotate_key(kms.key.public)
    async with (await page.run(kms=kms))["client"] as triage:
        assert (await triage.delegate(**REVIEW, authority=READ_ONLY)).state == "offered"

    with software_tpm() as tpm:
        await page.type({"device:/dev/tpmrm0": tpm.tcti})
    (reviewer,) = await live.client("admin").identities("reviewer")
    assert len(reviewer.devices) == 1
    for policy in page.files("yaml"):
        await live.client("admin").set_policy(read_data(policy, "the policy"))
