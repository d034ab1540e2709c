"""One busy caller, or a flood, delays nobody else."""

import asyncio
import threading
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx2
import pytest
from fastapi import Response

from handoff_workbench.api import admission, queues
from handoff_workbench.api.callers import Callers
from handoff_workbench.api.rate import RateLimit, RateLimited
from handoff_workbench.core.authority.refusals import Refused
from handoff_workbench.core.crypto.keys import PublicKey
from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.core.protocol.commands import COMMANDS
from handoff_workbench.core.protocol.commands.stopping import STOPPING_VERBS, stops_work
from handoff_workbench.ledger import Ledger, LedgerError
from handoff_workbench.ledger.db.fair_pool import queue_name
from handoff_workbench.ledger.db.wakeups import SharedCounts

from ..live import eventually

NEVER = datetime.max.replace(tzinfo=UTC)
NO_SUCH = "/v1/commands/sha256:" + "0" * 64


async def settled():
    for _ in range(50):
        await asyncio.sleep(0)


def revoke_by(signer, handoff):
    return signer.command("revoke", handoff=handoff.id, reason="Stop")


class Held:
    """Admission in front of routes that answer only when they are released."""

    def __init__(self, tenant):
        self.tenant, self.running, self.sent = tenant, [], []
        rate = RateLimit("1000/hour", SharedCounts())
        self.service = SimpleNamespace(callers=Callers(), rate=rate, ledger=None)
        self.app = admission.Admission(self.route, self.service, limit=1000)
        self.http = httpx2.AsyncClient(transport=httpx2.ASGITransport(self.app))

    async def route(self, scope, receive, send):
        self.running.append(released := asyncio.Event())
        await released.wait()
        await Response()(scope, receive, send)

    async def send(self, name, command, count=1):
        """Send a command `count` times as an identity, and return how many have started in all."""
        signed = SimpleNamespace(tenant="t", signer=name, signer_key=name, valid_until=NEVER)
        self.service.callers.remember(name, signed)
        body, bearer = Request(commands=(command,)).text(), {"Authorization": f"Bearer {name}"}
        for _ in range(count):
            post = self.http.post("http://api/v1/commands", content=body, headers=bearer)
            self.sent.append(asyncio.create_task(post))
        await settled()
        return len(self.running)


@pytest.fixture
async def held(tenant, monkeypatch):
    monkeypatch.setattr(queues, "_TURN", 3600)
    monkeypatch.setattr(queues, "_LONGEST_WAIT", 3600)
    held = Held(tenant)
    yield held
    for each in held.sent:
        each.cancel()
    await asyncio.wait(held.sent)
    assert (held.app._queues._by_caller, held.app._queues._total) == ({}, 0)


async def test_a_lone_revocation_meets_one_create_of_a_busy_agent(tenant, held):
    handoff = await tenant.reach("created")
    create, revoke = tenant.sign_create(), tenant.sign_revoke("admin", handoff)
    assert await held.send("busy", create, 16) == 1
    assert await held.send("admin", revoke) == 2
    assert await held.send("busy", revoke) == 3
    assert await held.send("other", create) == 4
    held.running[0].set()
    await settled()
    assert len(held.running) == 5


async def test_a_cancelled_request_passes_its_turn_on(tenant, held):
    assert await held.send("busy", tenant.sign_create(), 4) == 1
    for each in held.sent[:2]:  # one that runs, and one that waits
        each.cancel()
    await settled()
    assert len(held.running) == 2


async def test_slow_requests_let_the_next_ones_start(tenant, held, monkeypatch):
    monkeypatch.setattr(queues, "_TURN", 0.001)
    await held.send("gateway", tenant.sign_create(), 20)

    async def have_all_started():
        return len(held.running) == 20

    await eventually(have_all_started)


async def test_a_caller_that_ignores_retry_after_is_answered_late(tenant, held, monkeypatch):
    monkeypatch.setattr(admission, "_REFUSAL_DELAY", 3600)
    for _ in range(1000):
        held.service.rate.count("t", "busy")
    assert await held.send("busy", tenant.sign_create()) == 0
    assert not held.sent[0].done()


def test_a_backlog_shuts_out_neither_other_callers_nor_its_own_heartbeats():
    shares = queues.Queues(limit=1000)
    with ExitStack() as places:
        for _ in range(250):
            places.enter_context(shares.joining("busy", "create"))
        with pytest.raises(RateLimited):
            places.enter_context(shares.joining("busy", "create"))
        for caller, kind in (("other", "create"), ("busy", "heartbeat"), ("busy", "settle")):
            assert places.enter_context(shares.joining(caller, kind)).length == 1


def test_one_callers_stops_cannot_take_the_room_that_is_kept_for_anothers():
    shares = queues.Queues(limit=1)
    with ExitStack() as places:
        for _ in range(4):
            places.enter_context(shares.joining("busy", "cancel", is_urgent=True))
        with pytest.raises(Refused):
            places.enter_context(shares.joining("busy", "cancel", is_urgent=True))
        places.enter_context(shares.joining("admin", "cancel", is_urgent=True))


async def test_turns_get_longer_under_overload_and_each_ends_once(monkeypatch):
    queue, timers = queues.Queue("create"), []
    monkeypatch.setattr(queues, "_LONGEST_WAIT", 0.001)
    monkeypatch.setattr(queues, "_TURN", 1000)
    loop = asyncio.get_running_loop()
    call_later = loop.call_later
    with monkeypatch.context() as patch:
        patch.setattr(loop, "call_later", lambda *it: timers.append(it) or call_later(*it))
        running = []
        for _ in range(3):
            running.append(await queue.start())
            timers[-1][1]()  # its time is up
        for finish in running:
            finish()
        finish = await queue.start()
    assert [seconds for seconds, _ in timers] == [1000, 2000, 3000, 1000]
    with pytest.raises(RateLimited):
        await queue.start()
    finish()


def test_only_commands_that_can_do_nothing_but_stop_work_have_room_kept():
    assert set(COMMANDS) > STOPPING_VERBS
    assert stops_work(["cancel", "revoke"])
    for verbs in ([], ["revoke", "create"], ["set_policy"], ["invite"], ["amend"], ["fail"]):
        assert not stops_work(verbs)


async def test_the_ledger_serves_callers_in_turn(tmp_path):
    released, served = threading.Event(), []
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:

        async def write(caller):
            queue_name.set(caller)
            await ledger.write(lambda db: released.wait(30) and served.append(caller))

        writes = asyncio.gather(*map(write, ["busy"] * 20 + ["admin"]))
        await settled()
        released.set()
        await writes
    assert served.index("admin") <= 2


async def test_streams_and_long_polls_leave_the_process_free_for_others(live):
    omar, triage = await live.bearer("omar"), await live.bearer("triage")
    async with live.service.another_api(max_requests=1) as url, AsyncExitStack() as stack:
        await stack.enter_async_context(live.http.stream("GET", f"{url}/v1/events", headers=omar))
        poll = asyncio.create_task(live.http.get(f"{url}{NO_SUCH}?wait=60", headers=omar))
        stack.callback(poll.cancel)

        async def is_polling():
            return any(NO_SUCH[-64:] in str(it) for it in live.service.deps.ledger.wakeups._watches)

        await eventually(is_polling)
        assert (await live.http.get(f"{url}/v1/policy", headers=triage)).status_code == 200
        assert not poll.done()


async def test_a_full_process_says_so_and_keeps_room_for_stops_and_probes(live):
    tenant, handoff = live.tenant, await live.tenant.reach("created")
    async with live.service.another_api(max_requests=1) as url:
        has_begun = asyncio.Event()

        async def endless():
            yield b"{"
            has_begun.set()
            await asyncio.Future()

        async def fill():
            while True:
                await live.http.post(f"{url}/v1/commands", content=endless())

        async def is_full():
            return (await live.http.get(f"{url}/v1/policy")).status_code == 503

        filling = asyncio.create_task(fill())
        await has_begun.wait()
        await eventually(is_full)
        forged = revoke_by(tenant.new_signer("admin"), handoff)
        commands = (tenant.sign_create(), forged, tenant.sign_revoke("admin", handoff))
        answers = [await live.post(each, url=url) for each in commands]
        answers.append(await live.http.get(f"{url}/readyz"))
        filling.cancel()
    assert [each.status_code for each in answers] == [503, 503, 200, 200]
    refusal, headers = answers[0].json(), answers[0].headers
    assert (refusal["code"], headers["Retry-After"]) == ("unavailable", "1")
    assert headers["Handoff-Applied"] == "no"


async def test_a_hundred_reads_at_once_are_all_answered(live, monkeypatch):
    monkeypatch.setattr(queues, "_LONGEST_WAIT", 3600)  # for a busy machine
    omar = await live.bearer("omar")
    reads = (live.http.get("/v1/policy", headers=omar) for _ in range(100))
    assert {each.status_code for each in await asyncio.gather(*reads)} == {200}


async def test_a_ledger_that_fails_before_the_decision_says_that_nothing_applied(live, monkeypatch):
    async def failing(*_):
        raise LedgerError("it is down")

    with monkeypatch.context() as patch:
        patch.setattr(live.service.deps.ledger, "read", failing)
        answer = await live.post(live.tenant.sign_create())
    assert (answer.status_code, answer.headers["Handoff-Applied"]) == (503, "no")


async def test_over_its_limit_a_flood_costs_no_query_or_signature_check_on_any_route(
    live, monkeypatch
):
    tenant, handoff = live.tenant, await live.tenant.reach("created")
    forger = tenant.new_signer("admin")
    signed = Request(commands=(revoke_by(forger, handoff),)).text()
    posts = dict.fromkeys(("commands", "attachments", "invitations"), signed)
    posts["tokens"] = forger.token_request().text()
    pages = ("/", "/sign-in", "/v1/policy", f"/v1/trust/{'0' * 40}", "/openapi.json", "/nowhere")
    junk = {"Authorization": "Bearer a.b", "Cookie": "handoff-session=a"}
    costs, verify = Counter(), PublicKey.verify

    def note_query(*_):
        costs[queue_name.get()] += 1

    async with live.service.another_api(rate_limit="5/hour") as url:
        for _ in range(5):
            assert (await live.http.post(f"{url}/v1/commands", content=signed)).status_code == 401
        ledger = live.service.deps.ledger
        with monkeypatch.context() as patch:
            patch.setattr("handoff_workbench.api.callers._RELOAD_KEYS_AFTER", 3600)
            patch.setattr(PublicKey, "verify", lambda *it: costs.update("s") or verify(*it))
            for name in ("read", "look_up", "write"):
                real = getattr(ledger, name)
                patch.setattr(ledger, name, lambda *a, _it=real, **k: note_query() or _it(*a, **k))
            answers = [await live.http.post(f"{url}/v1/{it}", content=posts[it]) for it in posts]
            answers += [await live.http.get(url + page, headers=junk) for page in pages]
        assert {each.status_code for each in answers} == {429}
        assert set(costs) <= {""}  # the worker's own
        assert (await live.http.get(f"{url}/readyz")).status_code == 200

        # From the same address: a token from another process, and a client that has none yet.
        omar = await live.bearer("omar")
        assert (await live.http.get(f"{url}/v1/policy", headers=omar)).status_code == 200
        await (await live.client("admin", url=url).get(handoff.id)).revoke("Stop")


async def test_junk_with_a_token_counts_against_its_key_and_not_the_address(live):
    async with live.service.another_api(rate_limit="3/hour") as url:
        eve = {"Authorization": f"Bearer {await live.client('eve', url=url).token()}"}
        junk = [await live.http.post(f"{url}/v1/commands", headers=eve) for _ in range(4)]
        assert [each.status_code for each in junk] == [400, 400, 400, 429]
        assert (await live.http.get(f"{url}/v1/policy")).status_code == 401


@pytest.mark.parametrize("is_replayed", [True, False])
async def test_naming_an_identity_and_its_key_does_not_lock_it_out(live, is_replayed):
    tenant, handoff = live.tenant, await live.tenant.reach("created")
    command = tenant.sign("admin", "claim", handoff)
    if is_replayed:
        await live.post(command)
    else:
        other = tenant.sign_revoke("admin", handoff).envelope
        command = command.replace(envelope=other.replace(signatures=command.envelope.signatures))
    async with live.service.another_api(rate_limit="3/hour") as url:
        for _ in range(6):
            assert (await live.post(command, url=url)).status_code in (401, 403)
        await (await live.client("admin", url=url).get(handoff.id)).revoke("Stop")
