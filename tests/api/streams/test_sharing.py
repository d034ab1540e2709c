"""A client's waits and guards share a few streams."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest

from handoff_workbench.api import streams
from handoff_workbench.client import Refused, Unreachable
from handoff_workbench.client._transport import streams as sharing
from handoff_workbench.core.protocol.watching import WatchedOffers
from handoff_workbench.core.views.replies import Update, Updates

START = datetime(2027, 1, 1, tzinfo=UTC)


async def test_many_waits_and_guards_fit_a_small_share_of_streams(live, monkeypatch):
    monkeypatch.setattr(streams, "file_limit", lambda: 80)  # ten streams for an identity
    tenant, client = live.tenant, live.client("triage", url=await live.web_ui())
    grants = [await tenant.funded(1) for _ in "ab"]
    handoffs = [await tenant.reach("created") for _ in range(12)]
    running, stopped = asyncio.Queue(), asyncio.Queue()

    async def guard(grant):
        with pytest.raises(Refused):  # noqa: PT012
            async with client.guard(grant.id) as it:
                running.put_nowait(it)
                await asyncio.Event().wait()
        stopped.put_nowait(grant.id)

    async with asyncio.timeout(60), asyncio.TaskGroup() as group:
        for each in handoffs:
            group.create_task((await client.get(each.id)).wait("offered"))
        for grant in grants * 15:
            group.create_task(guard(grant))
            assert (await running.get())._state.watch.ready.is_set()
        for grant in grants:
            await tenant.register(tenant.sign_revoke("ana", grant))
            assert [await stopped.get() for _ in range(15)] == [grant.id] * 15
            assert stopped.empty()
        for each in handoffs:
            await tenant.accepted(tenant.sign("omar", "approve", each))


class Scripted:
    """Streams whose events the test sends."""

    def __init__(self):
        self.shared, self.open, self.asked = sharing.SharedStreams(self._stream), [], 0
        self.tasks, self.received = [], {}

    async def _stream(self, watchlist):
        self.open.append(stream := (watchlist.items, asyncio.Queue()))
        self.asked += len(watchlist.items)
        try:
            while not isinstance(event := await stream[1].get(), Exception):
                yield event
            raise event
        finally:
            self.open.remove(stream)

    async def follow(self, number):
        async def listen():
            async with aclosing(self.shared.follow(WatchedOffers(offers_after=number))) as updates:
                async for each in updates:
                    self.received.setdefault(number, []).append(each)

        self.tasks.append(asyncio.create_task(listen()))
        await settle()

    async def answer(self, which, second=0):
        items, events = self.open[which]
        updates = tuple(Update(index=index, done=False) for index in range(len(items)))
        events.put_nowait(Updates(as_of=START + timedelta(seconds=second), items=updates))
        await settle()


async def settle():
    for _ in range(8):
        await asyncio.sleep(0)


@pytest.fixture
async def scripted():
    yield (it := Scripted())
    for each in it.tasks:
        each.cancel()
    await settle()
    assert not it.open


async def test_items_added_one_by_one_keep_few_streams_and_move_seldom(scripted):
    for number in range(260):
        await scripted.follow(number)
        await scripted.answer(-1)
        assert len(scripted.open) <= 5
    assert scripted.asked < 260 * 15
    for each in scripted.tasks[1:]:
        each.cancel()
    await settle()
    await scripted.answer(-1)
    assert [len(items) for items, _ in scripted.open] == [1]


async def test_an_item_stays_on_its_stream_if_the_next_one_fails(scripted):
    await scripted.follow(0)
    await scripted.answer(0)
    await scripted.follow(1)
    await scripted.answer(0)
    scripted.open[1][1].put_nowait(Unreachable("No answer"))
    await settle()
    await scripted.answer(0)
    assert len(scripted.received[0]) == 3
    assert isinstance(scripted.tasks[1].exception(), Unreachable)


async def test_moving_never_brings_an_older_status(scripted):
    await scripted.follow(0)
    await scripted.follow(1)
    await scripted.answer(0, second=5)
    await scripted.follow(2)
    for second in (4, 6):
        await scripted.answer(-1, second)
    assert [each.as_of.second for each in scripted.received[0]] == [5, 6]
    assert len(scripted.open) == 1


async def test_a_buffered_status_counts_from_when_it_was_read(scripted, monkeypatch):
    monkeypatch.setattr(sharing, "elapsed", lambda: 100)
    await scripted.follow(0)
    monkeypatch.setattr(sharing, "elapsed", lambda: 160)
    for second in (0, 2):
        await scripted.answer(0, second)
    assert [each.read_at for each in scripted.received[0]] == [100, 102]
