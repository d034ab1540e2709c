"""However much one identity watches, the reads for its streams get a bounded share."""

import asyncio
import json
import time

import pytest

from handoff_workbench.api import streams
from handoff_workbench.ledger import feed, read
from handoff_workbench.ledger.db.fair_pool import queue_name


@pytest.fixture
def statuses(monkeypatch):
    """Record whom each chain's status is read for."""
    made, real = [], read.chains.chain_status

    def counted(db, reader, *more):
        made.append(reader.identity.name)
        return real(db, reader, *more)

    monkeypatch.setattr(read.chains, "chain_status", counted)
    return made


def distinct(link, count, every=0.1):
    return [{"link": link.id, "every": every + number / 1e6} for number in range(count)]


async def watching(stack, live, name, items):
    """Open a stream, and return a function that awaits its next updates."""
    request = {"json": {"items": items}, "headers": await live.bearer(name)}
    response = await stack.enter_async_context(live.http.stream("POST", "/v1/watch", **request))
    assert response.status_code == 200
    lines = (each async for each in response.aiter_lines() if '"index"' in each)

    async def following():
        return json.loads((await anext(lines)).removeprefix("data:"))["items"]

    return following


async def test_streams_of_every_kind_share_one_allowance(live, stack, statuses, monkeypatch):
    monkeypatch.setattr(streams, "_READS_A_SECOND", rate := 20)
    grant, began = live.tenant.triages_grant, time.monotonic()
    triage = await live.bearer("triage")
    for _ in range(10):
        one = live.http.stream("GET", f"/v1/links/{grant.id}/events?every=0.1", headers=triage)
        await stack.enter_async_context(one)
    for _ in range(3):
        await watching(stack, live, "triage", distinct(grant, 200))
    others = await watching(stack, live, "ana", distinct(grant, 1))
    for _ in range(5):
        await others()
    assert statuses.count("triage") <= rate * (time.monotonic() - began) + 50  # and one batch


async def test_a_short_interval_applies_to_its_own_item_alone(live, stack):
    grant = live.tenant.triages_grant
    items = [{"link": grant.id, "every": 0.1}, {"link": grant.id, "every": 2}]
    following, began = await watching(stack, live, "triage", items), time.monotonic()
    seen = [each["index"] for _ in range(5) for each in await following()]
    assert seen.count(1) <= 1 + (time.monotonic() - began) / 2 + 1


async def test_a_revocation_goes_ahead_of_routine_confirmations(live, stack, monkeypatch):
    tenant, last = live.tenant, await live.tenant.funded(1)
    items = distinct(tenant.triages_grant, 199) + distinct(last, 1)
    turns, real = asyncio.Semaphore(8), streams.StreamLimit.pace

    async def stepped(*args):
        await turns.acquire()
        await real(*args)

    monkeypatch.setattr(streams.StreamLimit, "pace", stepped)
    following = await watching(stack, live, "triage", items)
    assert 199 in [each["index"] for _ in range(8) for each in await following()]
    await tenant.register(tenant.sign_revoke("ana", last))
    for _ in range(2):  # one batch may have been chosen already
        turns.release()
    updates = await following() + await following()
    assert [each["index"] for each in updates if each["done"]] == [199]


async def test_an_identity_watches_a_bounded_number_of_items(live, stack, monkeypatch):
    monkeypatch.setattr(streams, "_MOST_ITEMS", 5)
    items = [{"offers_after": 0}] * 3
    await watching(stack, live, "eve", items)
    eve = await live.bearer("eve")
    async with live.http.stream("POST", "/v1/watch", json={"items": items}, headers=eve) as more:
        assert more.status_code == 429
    await watching(stack, live, "eve", items[:2])
    await watching(stack, live, "omar", items)


async def test_the_feed_does_not_queue_behind_its_first_follower(tenant, monkeypatch):
    queues, real = asyncio.Queue(), tenant.ledger.read

    async def noting(query, *args):
        if query is feed.topics_after:
            queues.put_nowait(queue_name.get())
        return await real(query, *args)

    async def follow():
        queue_name.set("busy")
        async with feed.Feed(tenant.ledger, feed.stream_topics).following(tenant.name):
            return await queues.get()

    monkeypatch.setattr(tenant.ledger, "read", noting)
    assert await asyncio.create_task(follow()) != "busy"
