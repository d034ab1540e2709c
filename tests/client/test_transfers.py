"""Transfers, and the work record."""

import asyncio
from itertools import groupby

import pytest

from handoff_workbench.client import Refused
from handoff_workbench.client._transport.signer import now
from handoff_workbench.ledger.write.commit import commit_handoff_transition

from ..live import eventually
from ..programs import run
from ..tenant import paying

WORK = "case/../7?"
PULSE = {"claim": "Pulse 130", "source": "monitor/bed-4"}


async def top(live):
    tenant = live.tenant
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    await tenant.funded(100)
    terms = {"goal": "Watch bed 4", "authority": paying(50, 2), "work": WORK, "mode": "transfer"}
    return await live.client("triage").delegate(to="reviewer", **terms)


async def refusal_of(call):
    try:
        await call
    except Refused as error:
        return error.code
    return None


async def test_a_transfer_has_one_owner_and_stops_its_sender_until_it_falls_back(live):
    sent = await top(live)
    async with (await live.client("reviewer").get(sent.id)).take() as task:

        def transfer(to):
            return task.delegate(to=to, goal="Take over", authority=paying(5), mode="transfer")

        async def read_is(expected):
            return await refusal_of(task.require("read")) == expected

        both = await asyncio.gather(transfer("eve"), transfer("audrey"), return_exceptions=True)
        (second,) = (each for each in both if isinstance(each, Refused))
        (first,) = (each for each in both if each is not second)
        assert f"while the transfer {first.id}" in str(second)
        assert await refusal_of(task.complete("done")) == "transferred"
        await task.require("pay", amount="1 USD")  # nobody has accepted it yet

        theirs = await live.client(first.packet.receiver).get(first.id)
        async with theirs.take() as taken:
            assert (await first.notice()).endswith(f"It is now with {taken.holder}.")
            running = await live.tenant.get(task.id)
            assert (await live.post(live.tenant.sign_reserve(running))).json()[
                "code"
            ] == "transferred"
            await eventually(lambda: read_is("transferred"))
            await taken.fail("I cannot")
        await eventually(lambda: read_is(None))
        await task.complete("done after all")
    await sent.wait("completed")
    assert sent.status.owner == "reviewer"


async def test_a_sender_that_leaves_does_not_stop_the_one_who_took_over(live):
    sent = await top(live)
    async with (await live.client("reviewer").get(sent.id)).take() as task:
        onward = await task.delegate(
            to="audrey", goal="See her", authority=paying(5), mode="transfer"
        )
    async with (await live.client("audrey").get(onward.id)).take() as taken:
        assert (await live.tenant.get(sent.id)).state == "started"
        found = await live.tenant.ledger.write(commit_handoff_transition, sent.id, at=(at := now()))
        assert found.heartbeat == at  # so its lease does not run
        await taken.complete("seen")


async def test_the_work_record_shows_one_owner_at_every_moment_and_what_each_knew(live):
    sent = await top(live)
    async with (await live.client("reviewer").get(sent.id)).take() as task:
        await task.require("pay", amount="1 USD")
        helper = await task.delegate(to="eve", goal="Look it up", authority=paying(1))
        async with (await live.client("eve").get(helper.id)).take() as part:
            await part.complete("found")
        await helper.result()
        terms = {"authority": paying(5), "mode": "transfer", "facts": [PULSE], "arbiter": "pia"}
        nurse = await task.delegate(to="audrey", goal="See her", **terms)
        async with (await live.client("audrey").get(nurse.id)).take() as taken:
            full, summary = [await live.client(name).work(WORK) for name in ("ana", "triage")]
            url = {"HANDOFF_URL": live.service.url}
            business, technical = [
                (await asyncio.to_thread(run, ["work", WORK, "--as=ana", *view], **url)).stdout
                for view in ([], ["--technical"])
            ]
            await taken.complete("seen")
        await task.complete((await nurse.result()).output)
    await sent.result()

    for seen in (full, summary):
        assert (seen.owner, seen.next, seen.arbiter) == ("audrey", "audrey to complete", "pia")
        assert (seen.last_verified.handoff, seen.next_by) == (helper.id, nurse.packet.due)
    assert [fact.claim for each in full.events for fact in each.known] == ["Pulse 130"]
    assert "Pulse" not in summary.text()
    assert 'knowing "Pulse 130 (unverified, from monitor/bed-4)"' in business
    assert "pay: done" in technical
    owners = [
        owner
        for owner, _ in groupby(each.owner for each in (await live.client("ana").work(WORK)).events)
    ]
    assert owners == ["triage", "reviewer", "audrey", "reviewer", "ana"]
    private = await live.tenant.reach("offered")
    with pytest.raises(Refused, match="no work"):
        await live.client("eve").work(private.packet.work)
