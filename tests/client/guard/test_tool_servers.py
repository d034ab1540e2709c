"""A tool server, here eve, that does not trust the agent."""

from datetime import timedelta

import pytest

from handoff_workbench.client import (
    Refused,
)
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.crypto.envelope import Envelope
from handoff_workbench.core.crypto.keys import PrivateKey

from ...live import eventually
from ...tenant import paying
from .guarding import Bank, read, refusing, working


async def test_a_tool_server_admits_a_caller_once_and_then_checks_its_calls(live):
    bank, server = Bank(), live.client("eve")
    async with working(live) as task:
        async with refusing("not_allowed"):  # or any agent could borrow the authority
            await server.admit(task.prove(to="eve"))
        await live.client("admin").amend("eve", add_roles=["tool-server"])
        proof = task.prove(to="eve")
        guard = await server.admit(proof)
        async with refusing("key_reused"):
            await server.admit(proof)
        with guard.applied():
            await bank.pay(5)
            async with refusing("exceeds_authority"):
                await bank.pay(5, "eve@other.example")
            bank.fault = TimeoutError()
            with pytest.raises(TimeoutError):
                await bank.pay(6)
        unknown = await anext(live.client("reviewer").actions(state="unknown"))
        assert (guard.holder, unknown.status.guard) == ("reviewer", "eve")
        async with refusing("not_allowed"):  # or the agent could have its money twice
            await unknown.settle(done=False)
        async with refusing("not_found"):
            await server.get(task.id)
        await task.complete("done")

    async def halted():
        with guard.applied():
            try:
                return not read("orders/1")
            except Refused as error:
                return error.code == "not_live"

    await eventually(halted)


async def test_a_tool_server_refuses_whoever_cannot_prove_holding_the_key(live):
    server, signers = live.client("eve"), live.tenant.signers
    await live.client("admin").amend("eve", add_roles=["tool-server"])
    async with working(live) as task:
        status = (await live.client("ana").get(task.id)).status

        def proof(signer, **changes):
            fields = {
                "link": task.id,
                "digest": status.digest,
                "claim": status.claim,
                "guard": "eve",
            }
            return signer.command(
                "appoint", life=timedelta(minutes=1), **fields | changes
            ).envelope.text()

        borrowed = Envelope.model_validate_json(proof(signers["triage"])).signatures
        for text, code in [
            ("let me in", "malformed"),
            (None, "malformed"),
            (live.tenant.sign("reviewer", "fail", status).envelope.text(), "malformed"),
            (task.prove(to="triage"), "not_allowed"),
            (proof(signers["triage"]), "no_grant"),
            (proof(Signer(live.tenant.name, "reviewer", PrivateKey.generate())), "unknown_signer"),
            (
                Envelope.model_validate_json(task.prove("eve")).replace(signatures=borrowed).text(),
                "bad_signature",
            ),
            (proof(signers["reviewer"], claim=status.digest), "stale_claim"),
            (proof(signers["reviewer"], valid_until=status.created_at), "command_expired"),
        ]:
            async with refusing(code):
                await server.admit(text)
        assert (await live.get("eve", f"/v1/links/{task.id}/bundle")).status_code == 404


async def test_a_tool_server_drops_a_caller_whose_key_is_revoked(live):
    tenant, admin = live.tenant, live.client("admin")
    await admin.amend("eve", add_roles=["tool-server"])
    stolen, spare = (Signer(tenant.name, "scout", PrivateKey.generate()) for _ in "12")
    keys = [stolen.key.public, spare.key.public]
    await tenant.by_admin("enrol", identity={"name": "scout", "kind": "agent", "keys": keys})
    grant, life = await tenant.grant("admin", "scout", paying(10)), timedelta(minutes=1)
    proofs = [
        each.command("appoint", life=life, link=grant.id, digest=grant.digest, guard="eve")
        for each in (stolen, spare)
    ]
    thiefs, owners = [await live.client("eve").admit(each.envelope.text()) for each in proofs]
    await admin.revoke_key("scout", stolen.key.public.id, "Stolen")

    async def halted():
        try:
            return await thiefs.require("read")
        except Refused as error:
            return error.code == "revoked"

    await eventually(halted)
    await owners.require("pay", amount="1 USD")
