"""What a guarded call's secrets, and its erased arguments, leave in the record."""

import asyncio
import json
import logging

import pytest
from pydantic import SecretStr

from handoff_workbench.client import AlreadyDone, Binding, OutcomeUnknown, Refused, guarded
from handoff_workbench.core.base import ids
from handoff_workbench.core.base.encoding import from_base64
from handoff_workbench.core.terms.call_identity import v1_idempotency_keys, v1_identities
from handoff_workbench.core.terms.call_secrets import redacted_result

from ...invariants import record_of
from ...tenant import paying
from .guarding import refusing, working

PASSWORD, OTHER, TOKEN = "Vq7-mRz2-Lk94-hTx", "Bd3-pWn8-Yc61-sGe", "9f2Kq81LmZx04TbWc7Ry5Hn3"


def stored(live):
    """The ledger as text, with its signed commands decoded."""
    record = record_of(live.tenant.path, live.tenant.name)
    signed = [from_base64(json.loads(row.envelope)["payload"]) for row in record["commands"]]
    return str([[tuple(row) for row in rows] for rows in record.values()] + signed)


@pytest.mark.parametrize(
    ("binding", "password", "result"),
    [
        ({}, PASSWORD, {"user": "ana", "access_token": TOKEN}),
        ({}, SecretStr(PASSWORD), TOKEN),
        ({}, PASSWORD, {"user": "ana", "session": TOKEN}),
        ({"key": "{user}"}, PASSWORD, {"said": f"Welcome, {PASSWORD}"}),
        ({"key": "{user}", "ignore": "password"}, PASSWORD, [f"it was {PASSWORD}", TOKEN]),
    ],
)
async def test_a_password_and_a_token_reach_the_caller_and_not_the_record(
    live, binding, password, result
):
    @guarded("pay", **binding)
    async def connect(user, password):
        return result

    async with working(live) as task:
        assert await connect("ana", password) == result
        async with (await live.client("reviewer").get(task.id)).resume():
            with pytest.raises(AlreadyDone, match="secret in its result") as refused:
                await connect("ana", password)
    text = stored(live) + str(refused.value)
    assert (PASSWORD in text, TOKEN in text) == (False, False)


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("connect", {"data": {"access": TOKEN, "expires_in": 60}}),
        ("connect", {"sessionId": TOKEN}),
        ("connect", f"Connected. Your session is {TOKEN}."),
        ("connect", {"content": [{"type": "text", "text": json.dumps({"sid": TOKEN})}]}),
        ("create_api_key", {"id": "k1", "key": TOKEN}),
        ("login", {"user": {"handle": TOKEN}}),
        ("signIn", f"Welcome back. Send {TOKEN} with each request."),
    ],
)
def test_a_token_is_withheld_under_a_name_that_is_ordinary_elsewhere(tool, result):
    kept = redacted_result(result, (), [tool], ["password"] * (tool == "connect"))
    assert json.dumps(kept) == json.dumps(result).replace(TOKEN, "[withheld]")


@pytest.mark.parametrize(
    ("tool", "parameters", "result"),
    [
        ("refund", ["password"], {"receipt": TOKEN, "id": TOKEN, "idempotency_key": TOKEN}),
        ("login", ["password"], {"user_id": TOKEN, "expires": "2027-01-01T10:00:00Z"}),
        ("book", ["talk"], {"session": TOKEN, "ticket": TOKEN}),
    ],
)
def test_ids_and_receipts_stay_on_record(tool, parameters, result):
    assert redacted_result(result, (), [tool], parameters) == result


@pytest.mark.parametrize("wrap", [str, SecretStr])
async def test_calls_that_differ_only_in_a_secret_are_different_calls(live, wrap):
    ran = []

    async def change(user, password):
        ran.append(user)
        return "changed"

    async with working(live):
        for password in (PASSWORD, OTHER):
            await guarded("pay")(change)("ana", wrap(password))
        keyed = guarded("pay", key="{user}")(change)
        assert await keyed("bo", wrap(PASSWORD)) == await keyed("bo", wrap(PASSWORD)) == "changed"
        async with refusing("key_reused"):
            await keyed("bo", wrap(OTHER))
    assert ran == ["ana", "ana", "bo"]


async def test_reports_conditions_logs_and_refusals_hold_no_secret(live, caplog):
    authority = paying(50)
    one = {"capabilities": "set", "arguments": {"password": {"one_of": ["none"]}}}
    authority["allow"] += [one, {"capabilities": "pay", "arguments": one["arguments"]}]
    await live.tenant.grant("admin", "eve", authority)

    def failing(*arguments):
        raise ValueError(PASSWORD)

    async def tool(password):
        return "ok"

    caplog.set_level(logging.INFO, "handoff_workbench")
    messages = []
    async with live.client("eve").guard():
        await guarded("read", resources="shop://acme/{password}", read_only=True)(tool)(PASSWORD)
        await guarded("pay", used=failing)(tool)(PASSWORD)
        flaky = guarded("pay", check=failing)(failing)
        for refused in (
            lambda: guarded("set")(tool)(PASSWORD * 9),
            lambda: guarded("read", resources="vault://{password}", read_only=True)(tool)(PASSWORD),
            lambda: guarded("read", resources="shop://acme/{password}")(tool)(PASSWORD),
        ):
            with pytest.raises(Refused) as error:
                await refused()
            messages.append(str(error.value))
        for error in (ValueError, OutcomeUnknown):
            with pytest.raises(error):
                await asyncio.to_thread(flaky)
    assert "shop://acme/[withheld]" in stored(live)
    assert PASSWORD not in stored(live) + caplog.text + str(messages)


@pytest.mark.on_both_databases
async def test_no_digest_confirms_a_guess_and_a_key_still_holds_after_an_erasure(live):
    keyless, keyed = ({"capability": "pay"} | more for more in ({}, {"key": "{customer}"}))
    ran, tenant = [], live.tenant

    async def pay(customer):
        ran.append(customer)

    async with working(live) as task:
        for binding in (keyless, keyed):
            await guarded(Binding.of(binding))(pay)("Ana Silva")
        salts = (await live.get("reviewer", f"/v1/links/{task.id}/salts")).json()
        assert (await live.get("triage", f"/v1/links/{task.id}/salts")).status_code == 404
    export = await live.client("admin").export(task.id, full=True)
    assert not any(salts[each] in str(export) for each in ("link", "signer"))
    await live.client("admin").erase(task.id, "Asked for")
    async with working(live), refusing("erased"):
        await guarded(Binding.of(keyed))(pay)("Ana Silva")

    guesses = [salts["link"], "Ana Silva"]
    for binding in (keyless, keyed):
        call = Binding.of(binding).call({"customer": "Ana Silva"}, "pay")
        (key,), ((_, identity),) = (
            v1_idempotency_keys(call, "reviewer", task.id),
            v1_identities(call),
        )
        guesses += [key, identity, ids.action_id(tenant.name, "reviewer", f"{key}:1")]
    assert ([each for each in guesses if each in stored(live)], len(ran)) == ([], 2)
