"""A commit wakes only those whom it concerns, and nobody misses what concerns them."""

import asyncio
import json
from contextlib import closing
from functools import partial

import pytest

from handoff_workbench.client import Refused
from handoff_workbench.ledger import Ledger, audit_log, read
from handoff_workbench.ledger.db import wakeups
from handoff_workbench.ledger.db.relay import relaying
from handoff_workbench.ledger.feed import Feed, offers_topic, stream_topics
from handoff_workbench.ledger.write.appending import last_cursor

from ...live import eventually
from ...web.people import Person


@pytest.fixture
def reads(monkeypatch):
    """Record who reads for a stream, and from which cursor."""
    made = []

    def counted(real, db, reader, at, *more, **equal):
        found = real(db, reader, at, *more, **equal)
        made.append((reader.identity.name, at))
        return found

    for name in ("events_after", "has_offer_after", "cursor_of"):
        monkeypatch.setattr(read.handoffs, name, partial(counted, getattr(read.handoffs, name)))
    return made


async def until(condition):
    async def probe():
        return condition()

    await eventually(probe)


async def end_of_log(live):
    await live.tenant.ledger.write(audit_log.number, live.tenant.name)
    return await live.tenant.ledger.read(last_cursor, live.tenant.name)


async def subjects(stack, live, name, **query):
    """Open a stream at the end of the log, and return a function that awaits its next subject."""
    query["after"] = await end_of_log(live)
    opening = live.http.sse("/v1/events", params=query, headers=await live.bearer(name))
    events = aiter(await stack.enter_async_context(opening))

    async def following():
        return json.loads((await anext(events)).data)["event"]["subject"]

    return following


def started(stack, work):
    task = asyncio.ensure_future(work)
    stack.callback(task.cancel)
    return task


@pytest.mark.on_both_databases
async def test_neither_a_commit_nor_time_makes_an_idle_reader_query(
    live, stack, reads, monkeypatch
):
    monkeypatch.setattr(wakeups, "SLOWEST_POLL", 0.01)
    theirs = await live.tenant.reach("created", receiver="eve")
    await end_of_log(live)
    for name in ("eve", "omar", "triage"):  # an approver and the sender read what is offered
        started(stack, anext(live.client(name).offers()))
    started(stack, (await live.client("eve").get(theirs.id)).wait())
    await subjects(stack, live, "eve")
    await subjects(stack, live, "omar", type="verified")
    offer = started(stack, anext(live.client("reviewer").offers()))
    await until(lambda: len(reads) >= 7)
    reads.clear()

    handoff = await live.tenant.reach("offered")
    assert (await offer).id == handoff.id
    assert {name for name, _ in reads} == {"reviewer"}


async def test_a_stream_does_not_scan_what_passed_while_it_was_idle(live, stack, reads):
    following = await subjects(stack, live, "eve")
    await until(lambda: reads)
    await live.tenant.reach("verified")
    passed = await end_of_log(live)
    handoff = await live.tenant.reach("created", receiver="eve")
    assert await following() == handoff.id
    assert reads[1] == ("eve", passed)


@pytest.mark.on_both_databases
async def test_nothing_is_missed_when_every_notification_is_lost(live, stack, reads, monkeypatch):
    ledger, real = live.tenant.ledger, live.tenant.ledger.wakeups.wake
    monkeypatch.setattr(ledger.wakeups, "_first_poll", 0.02)
    monkeypatch.setattr(ledger.wakeups, "wake", lambda topics, at=0: at and real(topics, at))
    handoff = await live.tenant.reach("created")
    following = await subjects(stack, live, "reviewer")
    offer = started(stack, anext(live.client("reviewer").offers()))
    waiting = started(stack, (await live.client("triage").get(handoff.id)).wait("offered"))
    await until(lambda: len(reads) >= 3)
    await live.tenant.accepted(live.tenant.sign("omar", "approve", handoff))
    assert (await following(), (await offer).id) == (handoff.id, handoff.id)
    await waiting


async def test_a_stream_follows_its_readers_roles(live, stack):
    following, tenant = await subjects(stack, live, "eve"), live.tenant
    await tenant.by_admin("amend", identity="eve", add_roles=["auditor"])
    assert (await tenant.reach("created")).id == await following()
    await tenant.by_admin("amend", identity="eve", drop_roles=["auditor"])
    await tenant.reach("created")
    assert (await tenant.reach("created", receiver="eve")).id == await following()
    await tenant.by_admin("revoke_identity", identity="eve", reason="Left")
    with pytest.raises(StopAsyncIteration):
        await following()


async def test_a_revision_tells_the_new_receiver_and_ends_the_old_ones_wait(live, stack, reads):
    handoff = await live.tenant.reach("rejected")
    following = await subjects(stack, live, "eve")
    waiting = started(stack, (await live.client("reviewer").get(handoff.id)).wait("verified"))
    await until(lambda: len(reads) >= 2)
    await live.tenant.accepted(live.tenant.sign("triage", "revise", handoff, {"receiver": "eve"}))
    assert await following() == handoff.id
    with pytest.raises(Refused) as refused:
        await waiting
    assert refused.value.code == "not_found"


async def test_a_watchlist_tells_nothing_of_what_its_reader_may_not_see(live):
    tenant = live.tenant
    handoff = await tenant.reach("created")
    reserve = tenant.sign_reserve(tenant.triages_grant, capability="repo.read")
    items = [{"link": handoff.id}, {"handoff": handoff.id, "after": 0}]
    items.append({"action": (await tenant.accepted(reserve)).id, "unless": "waiting"})
    eve = await live.bearer("eve")
    answer = await live.http.post("/v1/watch", json={"items": items}, headers=eve)
    updates = json.loads(answer.text.rpartition("data:")[2])["items"]
    told = [(each["refusal"]["code"], each.get("status")) for each in updates]
    assert told == [("not_found", None)] * 3
    for bad, headers, status in (
        (items, {}, 401),
        ([], eve, 400),
        (items * 334, eve, 400),
        ([{"link": handoff.id, "every": 0}], eve, 400),
    ):
        answer = await live.http.post("/v1/watch", json={"items": bad}, headers=headers)
        assert answer.status_code == status


async def test_a_page_is_updated_only_for_what_concerns_its_reader(live, stack):
    origin, tenant, people = await live.web_ui(), live.tenant, {}
    await tenant.register(tenant.enrolment("admin", tenant.new_signer("zed"), "person"))
    for name in ("zed", "ana", "omar"):
        people[name] = Person(origin)
        stack.push_async_callback(people[name].http.aclose)
        await people[name].join(await live.client("admin", url=origin).sign_in_link(name))
    after = await end_of_log(live)

    def poll(name, **query):
        return started(stack, people[name].http.get("/changes", params={"after": after} | query))

    outsider, principal, inbox = poll("zed"), poll("ana"), poll("omar", notes=False)
    await tenant.register(tenant.sign_meter(tenant.triages_grant, tokens=5))
    assert (await principal).json()["cursor"] == after + 1
    await tenant.reach("created")
    assert (await inbox).json()["cursor"] > after + 1
    late, end = poll("zed"), await end_of_log(live)
    await poll("ana")
    await tenant.by_admin("amend", identity="zed", add_roles=["auditor"])
    assert [(await each).json()["cursor"] for each in (outsider, late)] == [end + 1] * 2


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgresql"])
async def test_another_process_wakes_only_those_concerned(live, place, stack):
    here, there = live.tenant.ledger, stack.enter_context(closing(Ledger(place)))
    for ledger in (here, there):
        await stack.enter_async_context(relaying(place, ledger.wakeups, ledger.shared_counts))
    topics = [offers_topic(live.tenant.name, name) for name in ("reviewer", "eve")]
    watch = stack.enter_context(there.wakeups.watch(*topics))
    await stack.enter_async_context(Feed(there, stream_topics).following(live.tenant.name))
    await live.tenant.reach("offered")
    await until(lambda: watch.causes)
    assert list(watch.causes) == topics[:1]
