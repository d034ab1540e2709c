"""What release 1 paid is not paid again."""

import hashlib
from decimal import Decimal

import pytest
import rfc8785
from pydantic import SecretStr

from handoff_workbench.client import AlreadyDone, OutcomeUnknown, guarded
from handoff_workbench.core.crypto.attachments import Attachment

from ...tenant import paying
from .guarding import LARGE, refusing, waiting_action, working
from .test_call_secrets import stored

PIN = SecretStr("x")


def sha256(value):
    return "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def as_released(holder, link, order, keyed, amount="24.90", money="24.90 USD"):
    """The arguments, identity and idempotency key that release 1 gave a call of `refund`."""
    arguments = {"order": order, "amount": amount, "pin": {"secret": True}, "note": None}
    action = {"capability": "pay", "amount": money, "arguments": arguments}
    identity = sha256(["pay", str(order) if keyed else ["refund", action, {}]])
    key = "call:" + sha256([holder, str(order) if keyed else link, identity])[-32:]
    return arguments, identity, key


def test_the_keys_used_here_are_those_that_release_1_made():
    link = "g_" + "a" * 20
    calls = [(1042, True), (1043, False), (1044, False, 150000, "1500.00 IDR")]
    assert [as_released("eve", link, *each)[2] for each in calls] == [
        "call:79f77c6aed5d136ab5fb3c8e53cd3f93",
        "call:1c2c703fc462feca67b2a55968ce2904",
        "call:f85114b733fbbf92747e7ddea4b091c1",
    ]


async def released(live, under, order, keyed, *outcomes, amount="24.90", money="24.90 USD"):
    """Record a call as release 1 did, with one attempt for each outcome."""
    link = under.delegation
    signer = live.tenant.signers[link.holder]
    arguments, identity, key = as_released(link.holder, link.id, order, keyed, amount, money)
    for attempt, outcome in enumerate(outcomes, 1):
        kept, result = Attachment.salted(arguments), Attachment.salted("paid before")
        terms = {"capability": "pay", "amount": money, "tool": "refund", "identity": identity}
        terms |= {"arguments": kept.digest, "timeout": 600, "settle_within": 600}
        named = {"link": link.id, "claim": link.claim, "terms": terms}
        action = await live.do(signer.command("reserve", (kept,), f"{key}:{attempt}", **named))
        named = {"link": link.id, "action": action.id, "outcome": outcome}
        if outcome == "done":
            await live.do(signer.command("settle", (result,), result=result.digest, **named))
        elif outcome:
            await live.do(signer.command("settle", **named))


def refunds(amount="{amount} USD", **binding):
    ran = []

    @guarded("pay", amount=amount, **binding)
    async def refund(order, amount, pin=PIN, note=None):
        ran.append(order)
        return "paid now"

    return refund, ran


async def test_a_payment_under_a_key_is_found_from_any_handoff_without_writing_its_digest(live):
    refund, ran = refunds(key="{order}")
    grant = await live.tenant.grant("admin", "reviewer", paying(200))
    await released(live, grant, 1, True, "not_done", "done")
    await released(live, grant, 2, True, "unknown")
    await released(live, grant, 3, True, "not_done")
    async with working(live, paying(60)) as task:
        assert await refund("1", Decimal("24.9")) == "paid before"
        async with refusing("key_reused"):
            await refund(1, Decimal("25"))
        with pytest.raises(OutcomeUnknown):
            await refund(2, Decimal("24.90"))
        assert [await refund(order, Decimal("24.90")) for order in (3, 4, 3)] == ["paid now"] * 3
    assert ran == [3, 4]
    assert not any(each in stored(live) for each in as_released("reviewer", task.id, 4, True)[1:])


async def test_a_payment_with_no_key_is_found_under_the_handoff_that_is_still_open(live):
    refund, ran = refunds()
    running = await live.tenant.started(await live.tenant.funded(100), "reviewer", paying(50))
    await released(live, running, 1, False, "done")
    async with (await live.client("reviewer").get(running.id)).resume():
        assert await refund(1, Decimal("24.90")) == "paid before"
        with pytest.raises(AlreadyDone):
            await refund(1, Decimal("24.90"))
    assert ran == []


async def test_a_payment_is_found_after_its_binding_has_had_to_state_its_decimals(live):
    allow = {"capabilities": "pay", "max_amount": "900000 IDR"}
    authority = {"allow": allow, "budget": {"money": "900000 IDR"}, "expires": "1h"}
    grant = await live.tenant.grant("admin", "eve", authority)
    for order, key in ((1, None), (2, "{order}")):
        await released(live, grant, order, key, "done", amount=150000, money="1500.00 IDR")
    async with live.client("eve").guard():
        for order, key in ((1, None), (2, "{order}")):
            refund, _ = refunds("{amount} IDR", minor_units=True, decimals=0, key=key)
            assert await refund(order, 150000) == "paid before"


async def test_an_approval_that_was_asked_for_before_the_upgrade_is_used_once(live):
    refund, ran = refunds(key="{order}")
    await live.tenant.set_policy(actions=LARGE)
    await released(live, await live.tenant.grant("admin", "eve", paying(90)), 1, True, None)
    await (await waiting_action(live)).approve()
    async with live.client("eve").guard():
        assert [await refund(1, Decimal("24.90")) for _ in range(2)] == ["paid now"] * 2
    assert ran == [1]
