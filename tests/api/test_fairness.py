"""One busy caller, or a flood, delays nobody else."""

import asyncio
import threading
from collections import Counter
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest
from fastapi import Request as HttpRequest

from handoff_workbench.api import admission, turns
from handoff_workbench.api.callers import Caller
from handoff_workbench.api.rate import RateLimited
from handoff_workbench.core.base.limits import BURST
from handoff_workbench.core.crypto.keys import PublicKey
from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.ledger import Ledger, LedgerError
from handoff_workbench.ledger.db.fair_pool import queue_name

from ..live import eventually, serving

NO_SUCH = "/v1/commands/sha256:" + "0" * 64


async def settled():
    for _ in range(5):
        await asyncio.sleep(0)


def revoke_by(signer, handoff):
    return signer.command("revoke", handoff=handoff.id, reason="Stop")


async def post(live, url, command, headers):
    body = Request(commands=(command,)).text()
    return await live.http.post(f"{url}/v1/commands", content=body, headers=headers)


async def test_a_burst_starts_at_once_and_a_backlog_makes_room_for_others(monkeypatch):
    monkeypatch.setattr(turns, "_LINGER", 3600)
    shares = turns.Turns()
    burst = [await shares.take("busy", "create") for _ in range(BURST)]
    backlog = [asyncio.create_task(shares.take("busy", "create")) for _ in range(8)]

    async def started_after(ends):
        for end in ends:
            end()
        await settled()
        return [each.result() for each in backlog if each.done()]

    assert await started_after([]) == []
    assert len(running := await started_after(burst)) == 4
    await shares.take("other", "create")
    assert len(running := await started_after(running)) == 4 + 2
    shares.make_room_for_stopping()
    assert len(await started_after(running)) == 4 + 2 + 1
    assert not backlog[-1].done()
    backlog[-1].cancel()


async def test_a_full_queue_or_a_long_wait_turns_away_only_that_caller_and_kind(monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_WAIT", 0.01)
    shares = turns.Turns()
    taken = await asyncio.gather(
        *(shares.take("busy", "create") for _ in range(100)), return_exceptions=True
    )
    assert sum(isinstance(each, RateLimited) for each in taken) == 100 - BURST
    for end in (await shares.take("busy", "revoke"), await shares.take("other", "create")):
        end()
    for end in taken[:BURST] * 2:
        end()
    assert not shares._queues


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


@asynccontextmanager
async def without_a_worker(service, tmp_path):
    async with (
        serving(service.address, tmp_path / "own.db", own_queue=True, outcome_wait=0) as own,
        own.tenant(tmp_path / "home") as live,
    ):
        handoff = await live.tenant.reach("created")
        await own.stop_worker()
        yield live, handoff


async def test_commands_still_in_temporal_keep_their_turns_and_delay_nobody_else(
    service, tmp_path, monkeypatch
):
    monkeypatch.setattr(turns, "_LONGEST_WAIT", 0.05)
    async with without_a_worker(service, tmp_path) as (live, handoff):
        tenant, url, triage = live.tenant, live.service.url, await live.bearer("triage")
        creates = [tenant.sign_create() for _ in range(BURST + 2)]
        answers = [await post(live, url, each, triage) for each in creates]
        assert [each.status_code for each in answers] == [202] * BURST + [429] * 2
        assert answers[-1].headers["Retry-After"] == "1"

        assert (await live.post(tenant.sign("omar", "approve", handoff))).status_code == 202
        revoke = tenant.sign_revoke("triage", handoff)
        assert (await post(live, url, revoke, triage)).status_code == 200

        await live.service.start_worker()

        async def is_let_in():
            return (await post(live, url, creates[-1], triage)).status_code != 429

        await eventually(is_let_in)


async def test_a_full_process_keeps_room_for_each_callers_stops(live):
    tenant, handoff = live.tenant, await live.tenant.reach("created")
    async with live.service.another_api(max_requests=1) as url:
        omar = await live.bearer("omar")

        async def fill():
            while True:
                await live.http.get(f"{url}{NO_SUCH}?wait=60", headers=omar)

        async def is_full():
            return (await live.http.get(f"{url}/v1/policy", headers=omar)).status_code == 503

        filling = asyncio.create_task(fill())
        await eventually(is_full)
        forged = revoke_by(tenant.new_signer("admin"), handoff)
        commands = (tenant.sign_create(), forged, tenant.sign_revoke("admin", handoff))
        answers = [await live.post(each, url=url) for each in commands]
        filling.cancel()
    assert [each.status_code for each in answers] == [503, 503, 200]
    assert answers[0].headers["Handoff-Applied"] == "no"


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


async def test_a_caller_that_ignores_retry_after_is_answered_late(monkeypatch):
    monkeypatch.setattr(admission, "_DELAY", 3600)
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: 1))
    door, request = (
        admission.Admission(None, None, limit=5),
        HttpRequest({"type": "http", "headers": []}),
    )
    refusals = [
        asyncio.create_task(door._refusal(request, Caller(address), turns.too_many_at_once()))
        for address in ["other", *["busy"] * (BURST + 6)]
    ]
    await settled()
    # No more than `limit` are held, so that they cannot use up the memory.
    assert [each.done() for each in refusals] == [True] * (1 + BURST) + [False] * 5 + [True]
    for each in refusals:
        each.cancel()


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
