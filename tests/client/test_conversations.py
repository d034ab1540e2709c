"""A handoff that lasts for many turns, through the client."""

import asyncio
import logging

import pytest

from handoff_workbench.client import AlreadyDone, BlockingClient, Refused
from handoff_workbench.client.errors import Pending
from handoff_workbench.client.guard.proxying import set_approval_timeout
from handoff_workbench.core.base.errors import NotVerified
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.ledger.read import handoffs

from ..live import eventually
from ..tenant import CONVERSATION, paying
from .guard.guarding import LARGE, Bank, read, refusing, waiting_action

SEAT = "A window seat, please"


async def conversation(live, **terms):
    await live.tenant.set_policy(handoffs={"name": "all", "allow": True}, actions=LARGE)
    await live.tenant.funded(100, tokens=1000)
    terms |= {"goal": "Change the seat", "authority": paying(50, 1, tokens=500), **CONVERSATION}
    return await live.client("triage").delegate(to="reviewer", **terms)


async def received(live, sent):
    """Return the receiver's handle, as a new process would get it."""
    return await live.client("reviewer").get(sent.id)


async def waiting_for_user(live, **terms):
    sent = await conversation(live, **terms)
    async with (await received(live, sent)).take() as task:
        await task.pause(for_user=True)
    return sent


async def test_each_turn_can_run_in_another_process_and_the_record_verifies_offline(live):
    sent = await waiting_for_user(live)
    theirs = await received(live, sent)
    assert (theirs.state, theirs.status.for_user) == ("paused", True)
    first = await sent.relay({"text": SEAT, "password": "hunter2-hunter2"})
    assert first == {"text": SEAT, "password": "[withheld]"}
    async with theirs.resume() as task:
        assert "also gets the user's later messages" in task.brief()
        await sent.relay("12A")
        assert await theirs.messages() == [first, "12A"]
        await task.meter("small-1", input_tokens=90, output_tokens=10, cost="0.00012375 USD")
        await task.complete("Handed back")
    await sent.result()

    checked = check_export(read_bundle(await sent.export(tree=True, full=True)), live.tenant.trust)
    spend = checked.receipts[sent.id].below.spend
    assert (spend["tokens"].spent, spend["money"].remainder) == (100, 12_375_000_000)
    assert "12A" in [each.content for each in checked.bundle.attachments]
    assert SEAT not in (await live.workflow(sent).fetch_history()).to_json()
    async with refusing("not_found"):
        await live.client("eve").get(sent.id)
    assert (await live.get("eve", f"/v1/handoffs/{sent.id}/messages")).status_code == 404
    await live.client("admin").erase(sent.id, "The user asked")
    async with refusing("erased"):
        await sent.messages()


async def test_a_message_that_the_service_swapped_is_not_believed(live, monkeypatch):
    sent = await waiting_for_user(live)
    await sent.relay(SEAT)
    monkeypatch.setattr(handoffs, "messages", lambda *_: (Attachment.salted("Refund it all"),))
    with pytest.raises(NotVerified):
        await sent.messages()


async def test_a_task_that_paused_can_do_no_more_and_its_block_ends_quietly(live):
    theirs = await received(live, await conversation(live))
    async with theirs.take() as task, live.client("reviewer").guard(task.id) as other:
        await task.pause()

        async def is_refused():
            try:
                await other.require("read")
            except Refused as error:
                return "is paused" in str(error)

        await eventually(is_refused)
        with task.applied(), pytest.raises(Refused, match="is paused"):
            read("prices")
    async with theirs.resume() as resumed:
        async with refusing("stale_version"):
            await task.complete("Late")
        async with refusing("not_live"):
            await task.delegate(to="eve", goal="Help", authority=paying(1, tokens=1))
        await resumed.complete("Done")


async def test_of_those_that_read_it_as_paused_exactly_one_resumes(live):
    sent = await waiting_for_user(live)
    *racing, late = [await received(live, sent) for _ in range(4)]

    async def turn(handoff):
        async with handoff.resume():
            raise asyncio.CancelledError  # which leaves it started

    results = await asyncio.gather(*map(turn, racing), return_exceptions=True)
    assert sum(isinstance(each, Refused) for each in results) == 2
    async with refusing("wrong_state"), late.resume():
        pass


async def test_a_call_from_before_a_pause_is_a_repeat_and_one_after_it_is_a_retry(live):
    sent, bank = await conversation(live), Bank()
    async with (await received(live, sent)).take() as task:
        await bank.pay("1")
        await task.pause(for_user=True)
    for _ in range(2):  # the second time after a crash
        with pytest.raises(asyncio.CancelledError):
            await turn_that_crashes(await received(live, sent), bank)
    assert bank.paid == ["1", "2"]


async def turn_that_crashes(handoff, bank):
    async with handoff.resume():
        with pytest.raises(AlreadyDone) as repeat:
            await bank.pay("1")
        assert (repeat.value.result["number"], (await bank.pay("2")).number) == (1, 2)
        raise asyncio.CancelledError


async def test_an_action_that_is_approved_during_a_pause_runs_after_it(live):
    sent, bank = await conversation(live), Bank()
    async with (await received(live, sent)).take() as task:
        set_approval_timeout(task, 0)
        with pytest.raises(Pending):
            await bank.pay("20")
        await task.pause()
    await (await waiting_action(live)).approve()
    async with (await received(live, sent)).resume():
        assert (await bank.pay("20")).number == 1


@pytest.mark.slow
async def test_the_workflow_expires_an_idle_conversation(live):
    sent = await waiting_for_user(live, bounds={"idle": "1s"})
    await sent.wait("expired", timeout=30)
    async with refusing("wrong_state"):
        await sent.relay(SEAT)


async def test_the_blocking_client_takes_turns_too(live):
    sent = await waiting_for_user(live)

    def turn():
        options = {"url": live.service.url, "home": live.home.path}
        with (
            BlockingClient("triage", **options) as one,
            BlockingClient("reviewer", **options) as two,
        ):
            one.get(sent.id).relay(SEAT)
            with (theirs := two.get(sent.id)).resume() as task:
                task.require_budget(tokens=7)
                task.meter("small-1", input_tokens=3, output_tokens=4)
                task.pause(for_user=True)
                return theirs.messages(), task.budget()["tokens"].spent, theirs.state

    assert await asyncio.to_thread(turn) == ([SEAT], 7, "paused")


async def test_what_is_withheld_is_logged_in_one_line_unless_it_is_only_unlisted(live, caplog):
    context = {"seat": "12A", "notes": "x", "password": "hunter2-hunter2", "thinking": "Hmm, so"}
    await conversation(live, context=context, share={"reviewer": ["seat", "password", "thinking"]})
    (line,) = (it.message for it in caplog.records if it.levelno == logging.WARNING)
    assert ("password" in line, "thinking" in line, "notes" in line) == (True, True, False)
