"""Erasing attachments."""

import pytest

from handoff_workbench.client import Refused, guarded
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export

from ..invariants import record_of
from ..tenant import paying

pytestmark = pytest.mark.slow


@guarded("pay", amount="5 USD", recipients="bo@acme.example")
async def pay(note):
    return "private reply"


@pytest.mark.on_both_databases
async def test_an_erasure_is_logged_leaves_nothing_to_guess_by_and_breaks_no_proof(live, database):
    tenant, admin, secret = live.tenant, live.client("admin"), f"private {live.tenant.name}"
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    await tenant.funded(100)
    terms = {"to": "eve", "goal": "Pay", "authority": paying(50), "key": "once"}
    other = await live.client("triage").delegate(**terms | {"key": "other"}, context="stays")
    sent = await live.client("triage").delegate(**terms, context=secret)
    async with (await live.client("eve").get(sent.id)).take() as task:
        await pay(secret)
        await task.require("read", resources=["shop://acme/private"])
        with pytest.raises(Refused, match="Cancel or revoke it first"):
            await admin.erase(sent.id, "Asked for")
        await task.complete(secret, evidence=[secret])
    await sent.result()
    before, earlier = await sent.export(full=True), (await admin.audit()).checkpoint
    with pytest.raises(Refused, match="only an admin"):
        await live.client("ana").erase(sent.id, "Asked for")

    await admin.erase(sent.id, "Asked for")
    stored = record_of(tenant.path, tenant.name)
    assert "private" not in str(stored)
    prints = {row.key: row.fingerprint for row in stored["commands"]}
    assert (len(prints["once"].split()), len(prints["other"].split())) == (1, 2)
    if database == "sqlite":
        assert not any(
            secret.encode() in it.read_bytes() for it in tenant.path.parent.glob("ledger.db*")
        )
    with pytest.raises(Refused, match="erased"):
        await sent.context()
    assert await other.context() == "stays"
    assert (await live.client("triage").delegate(**terms, context=secret)).id == sent.id

    after = await sent.export(full=True)
    old, new = (check_export(read_bundle(each), tenant.trust) for each in (before, after))
    assert (new.receipts, new.bundle.attachments) == (old.receipts, ())
    *_, last = new.bundle.events
    assert (last.fact.type, last.actor) == ("erased", "admin")
    await admin.audit(earlier, bundle=after, replay=True)
