"""A large batch waits in the client, where it delays nothing else."""

import asyncio
from collections import Counter

import pytest
from starlette.requests import Request
from starlette.responses import Response

from handoff_workbench.api.callers import Preview
from handoff_workbench.client import Unreachable
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.client._transport.turns import IN_FLIGHT
from handoff_workbench.service.serving import http_server, listen, url_of

from ..live import eventually
from ..tenant import READ_ONLY
from ..typescript.node import running, said

TERMS = {"to": "reviewer", "goal": "Review it", "authority": READ_ONLY}
BATCH = IN_FLIGHT + 8
TURNED_AWAY = [(429, {}), (503, {"Handoff-Applied": "no"})]


class Proxy:
    """A proxy for the real API that counts requests, and can hold creates or turn them away."""

    def __init__(self, live):
        self.live, self.seen, self.is_open, self.refusal = live, Counter(), asyncio.Event(), None

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        (verb, *_) = Preview.of(body).verbs or (scope["path"],)
        self.seen[verb] += 1
        if verb == "create" and self.refusal:
            return await Response(b"", *self.refusal)(scope, receive, send)
        if verb == "create":
            await self.is_open.wait()
        target = f"{scope['path']}?{scope['query_string'].decode()}"
        got = await self.live.http.request(
            request.method, target, content=body, headers=scope["headers"]
        )
        return await Response(got.content, got.status_code)(scope, receive, send)

    async def is_full(self):
        return self.seen["create"] >= IN_FLIGHT


@pytest.fixture
async def proxy(live):
    proxy = Proxy(live)
    with listen(0) as listener:
        async with http_server(proxy, listener):
            proxy.url = url_of(listener)
            proxy.settings = live.settings | {"HANDOFF_URL": proxy.url}
            yield proxy
            proxy.is_open.set()


async def test_a_batch_is_signed_and_sent_once_in_its_turn_and_a_revoke_passes_it(
    live, proxy, monkeypatch
):
    earlier, signed, sign = await live.tenant.reach("created"), [], Signer.sign
    monkeypatch.setattr(Signer, "sign", lambda *it: signed.append(it) or sign(*it))
    triage = live.client("triage", url=proxy.url)
    batch = asyncio.gather(*(triage.delegate(**TERMS) for _ in range(BATCH)))
    await eventually(proxy.is_full)
    await (await triage.get(earlier.id)).revoke("Stop")
    assert (proxy.seen["create"], len(signed), proxy.seen["/v1/tokens"]) == (
        IN_FLIGHT,
        IN_FLIGHT + 1,
        1,
    )
    proxy.is_open.set()
    assert len({each.id for each in await batch}) == BATCH


@pytest.mark.parametrize("refusal", TURNED_AWAY)
async def test_a_command_that_was_turned_away_is_not_called_unknown(live, proxy, refusal):
    proxy.refusal, triage = refusal, live.client("triage", url=proxy.url, timeout=0.5)
    creates = (triage.delegate(**TERMS) for _ in range(5 * IN_FLIGHT))
    errors = await asyncio.gather(*creates, return_exceptions=True)
    assert {(type(it), it.key, "may still" in str(it)) for it in errors} == {
        (Unreachable, None, False)
    }
    assert any("was not sent" in str(each) for each in errors)


async def test_a_turned_away_command_keeps_trying_while_its_queue_moves(live, proxy, monkeypatch):
    clock = [0.0]
    for module in ("connection", "turns"):
        monkeypatch.setattr(f"handoff_workbench.client._transport.{module}.awake", lambda: clock[0])
    proxy.refusal, triage = (429, {}), live.client("triage", url=proxy.url, timeout=60)
    create = asyncio.create_task(triage.delegate(**TERMS))

    async def is_refused(times):
        return create.done() or proxy.seen["create"] >= times

    await eventually(lambda: is_refused(1))
    async with triage._session.connection.turns.take("create"):  # another ends, much later
        clock[0] += 1000
    tried = proxy.seen["create"]
    await eventually(lambda: is_refused(tried + 2))
    proxy.refusal = None
    proxy.is_open.set()
    assert (await create).state == "created"


async def test_a_cancelled_batch_gives_its_turns_back(live, proxy):
    triage = live.client("triage", url=proxy.url)
    batch = [asyncio.create_task(triage.delegate(**TERMS)) for _ in range(BATCH)]
    await eventually(proxy.is_full)
    for each in batch:
        each.cancel()
    await asyncio.wait(batch)
    turns = triage._session.connection.turns
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        all_in = asyncio.Barrier(IN_FLIGHT)

        async def hold():
            async with turns.take("create"), turns.take("create"):
                await all_in.wait()

        for _ in range(IN_FLIGHT):
            group.create_task(hold())


@pytest.mark.slow
async def test_typescript_sends_a_batch_in_turns_and_a_cancel_passes_it(live, proxy):
    code = """
    const triage = connect("triage");
    const batch = Array.from({ length: given.count }, () => triage.delegate(given.terms));
    await (await triage.get(given.earlier)).cancel("Stop");
    say("cancelled");
    say(new Set((await Promise.all(batch)).map((each) => each.id)).size);
    """
    given = {"count": BATCH, "terms": TERMS, "earlier": (await live.tenant.reach("created")).id}
    async with running(code, given, **proxy.settings) as read_line:
        assert await read_line() == "cancelled"
        await eventually(proxy.is_full)
        assert (proxy.seen["create"], proxy.seen["/v1/tokens"]) == (IN_FLIGHT, 1)
        proxy.is_open.set()
        assert await read_line() == BATCH


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [*TURNED_AWAY, (503, {})])
async def test_typescript_says_unknown_only_if_the_command_may_have_applied(proxy, refusal):
    proxy.refusal = refusal
    code = 'say(await failure(() => connect("triage", { timeout: 0.3 }).delegate(given)));'
    name, _, message = await said(code, TERMS, **proxy.settings)
    assert (name, "may still apply" in message) == ("Unreachable", refusal not in TURNED_AWAY)
