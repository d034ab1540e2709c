"""A client fetches and checks only the part of a record that is new to it."""

import asyncio
from collections import Counter

import pytest

from handoff_workbench.client import Refused
from handoff_workbench.client._transport import records
from handoff_workbench.client._transport.connection import Connection
from handoff_workbench.core.evidence.replay import Replay
from handoff_workbench.core.protocol import authentication

from ..core.evidence.test_prefixes import topping_up
from .test_client import TERMS


@pytest.fixture
def counts(monkeypatch):
    """Count the bytes that clients receive, the entries replayed, and the signatures checked."""
    counts, request = Counter(), Connection._request

    async def counted(self, *args, stream=False, **kwargs):
        response = await request(self, *args, stream=stream, **kwargs)
        counts.update(requests=1, bytes=0 if stream else len(response.content))
        return response

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: counts.update([name]) or original(*args))

    monkeypatch.setattr(Connection, "_request", counted)
    count(Replay, "apply")
    count(authentication, "verify")
    return counts


async def test_earlier_top_ups_add_nothing_to_the_check_of_a_later_handoff(live, counts):
    tenant, reviewer = live.tenant, live.client("reviewer")

    async def cost_of_a_check():
        handoff = await reviewer.get((await tenant.reach("started")).id)
        counts.clear()
        assert (await handoff.check()).handoff.state == "started"
        return counts.copy()

    first, few = await cost_of_a_check(), await cost_of_a_check()
    for _ in range(100):
        await tenant.accepted(topping_up(tenant, tenant.triages_grant))
    catching_up, many = await cost_of_a_check(), await cost_of_a_check()

    assert (few["apply"], few["verify"]) == (many["apply"], many["verify"]) == (5, 5)
    assert (catching_up["apply"], catching_up["verify"]) == (105, 105)
    assert many["bytes"] < few["bytes"] + 100 < first["bytes"] / 2


async def test_a_later_guard_replays_nothing_and_still_sees_a_revocation(live, counts):
    triage, grant = live.client("triage"), live.tenant.triages_grant
    async with triage.guard():
        counts.clear()
    async with triage.guard():
        assert counts["apply"] == 0
    await live.tenant.accepted(live.tenant.sign_revoke("admin", "ana"))
    with pytest.raises(Refused, match="revoked"):
        async with triage.guard(grant.id):
            pytest.fail("it opened")


async def test_checks_at_once_hold_while_prefixes_are_dropped(live, monkeypatch):
    monkeypatch.setattr(records, "_MAX_BYTES", 1)
    tenant, ana, ids = live.tenant, live.client("ana"), []
    for receiver in ("reviewer", "eve") * 3:
        await tenant.accepted(topping_up(tenant, tenant.triages_grant))
        ids.append((await tenant.reach("created", receiver=receiver)).id)
    handoffs = [await ana.get(each) for each in ids]
    for _ in range(2):
        verified = await asyncio.gather(*(each.check() for each in handoffs))
        assert [each.handoff.id for each in verified] == ids
        assert len(ana._session.records._known) == 1


async def test_a_whole_handoff_takes_thirteen_requests(live, counts):
    triage, omar, reviewer = clients = list(map(live.client, ("triage", "omar", "reviewer")))
    for client in clients:
        await client.token()
    await reviewer._session.background.run(reviewer._session.background.connection.token())
    counts.clear()
    sent = await triage.delegate(**TERMS, context={"pr": 431})
    await (await omar.get(sent.id)).approve()
    async with (await reviewer.get(sent.id)).take() as task:
        await task.complete({"seen": task.context})
    assert (await sent.result()).output == {"seen": {"pr": 431}}
    assert counts["requests"] == 13
