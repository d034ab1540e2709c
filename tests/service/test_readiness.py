"""Readiness is false while commands or ledger writes cannot succeed, and says why."""

import asyncio
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import event, text

from handoff_workbench.ledger import Ledger, LedgerError
from handoff_workbench.ledger.write import uploads
from handoff_workbench.service import readiness
from handoff_workbench.service.probes import serving_probes
from handoff_workbench.worker import heartbeat

from ..fake_servers import free_port
from ..faults.chaos import require_small_disks
from ..faults.cluster.disks import SmallDisk
from ..faults.cluster.postgresql import PostgreSQL
from ..live import eventually, serving
from ..tenant import Tenant, batch_of


def set_pragma(ledger, pragma):
    engine = ledger._database.engine
    event.listen(engine, "connect", lambda connection, _: connection.execute(f"PRAGMA {pragma}"))
    engine.dispose()


async def test_both_ports_and_the_metrics_say_that_no_worker_polls(live):
    deps, port = live.service.deps, free_port()
    settings = {"metrics_port": port, "task_queue": "unpolled"}
    async with (
        serving_probes(replace(deps, settings=deps.settings.model_copy(update=settings)), "api"),
        live.service.another_api(**settings) as api,
    ):
        for url in (api, f"http://127.0.0.1:{port}"):
            answer = await live.http.get(f"{url}/readyz")
            assert (answer.status_code, answer.json()["next"]) == (503, "Run `handoff worker`.")
            assert answer.headers["Retry-After"] == "1"
            assert (await live.http.get(f"{url}/readyz?exclude=worker")).status_code == 200
            assert (await live.http.get(f"{url}/readyz?exclude=wroker")).status_code == 400
        metrics = (await live.http.get(f"{url}/metrics")).text
    assert 'handoff_reachable{part="worker"} 0' in metrics
    assert 'handoff_reachable{part="temporal"} 1' in metrics


@pytest.mark.slow
async def test_a_worker_that_stops_is_missed_though_temporal_still_lists_it(
    service, tmp_path, monkeypatch
):
    async with serving(service.address, tmp_path / "ledger.db", own_queue=True) as own:

        async def is_missed():
            return bool(await own.deps.readiness.faults(["worker"]))

        await eventually(lambda: heartbeat.count_workers(own.outside, own.deps.settings.task_queue))
        await own.stop_worker()
        monkeypatch.setattr(heartbeat, "_SILENCE", timedelta(seconds=0.5))
        await eventually(is_missed)


@pytest.mark.slow
async def test_a_worker_is_seen_though_temporals_clock_is_behind(live, monkeypatch):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(minutes=2)

    temporal, queue = live.service.outside, live.service.deps.settings.task_queue
    monkeypatch.setattr(heartbeat, "datetime", Ahead)
    await eventually(lambda: heartbeat.count_workers(temporal, queue))


async def test_many_probes_share_one_check(live, monkeypatch):
    checks = []

    async def counted(ledger):
        checks.append(ledger)

    monkeypatch.setattr(readiness, "write_fault", counted)
    monkeypatch.setattr(readiness, "_CACHE_SECONDS", 600)
    async with live.service.another_api() as url:
        for _ in range(2):
            await asyncio.gather(*(live.http.get(f"{url}/readyz") for _ in range(10)))
    assert len(checks) == 1


async def test_a_process_is_not_ready_before_its_first_check_ends(live, monkeypatch):
    ended = asyncio.Event()

    async def slow(_):
        await ended.wait()

    async def is_ready():
        return not await it.faults(["ledger"])

    monkeypatch.setattr(readiness, "write_fault", slow)
    monkeypatch.setattr(readiness, "_WAIT_SECONDS", 0.05)
    it = replace(live.service.deps).readiness
    assert not await is_ready()
    ended.set()
    await eventually(is_ready)


async def test_a_ledger_that_is_down_is_logged_once_and_not_as_failing_writes(
    live, monkeypatch, caplog
):
    async def down(*_):
        raise LedgerError("down")

    it = replace(live.service.deps).readiness
    monkeypatch.setattr(it, "_ledger", SimpleNamespace(read=down, write=down))
    monkeypatch.setattr(readiness, "_CACHE_SECONDS", 0)
    for _ in range(2):
        fault = (await it.faults(["ledger"]))["ledger"]
    assert "does not answer" in fault.detail
    assert [each for each in caplog.messages if "Not ready" in each] == [f"Not ready: {fault}"]


async def test_an_empty_or_read_only_file_is_named(place):
    with closing(Ledger(place)) as ledger:
        assert "is empty" in str(await readiness.write_fault(ledger))
        await Tenant.bootstrap(ledger, place)
        assert await readiness.write_fault(ledger) is None
        set_pragma(ledger, "query_only=ON")
        assert "is read-only" in str(await readiness.write_fault(ledger))


@pytest.mark.slow
async def test_a_standby_a_full_disk_and_a_lost_replica_are_named(tmp_path, monkeypatch):
    require_small_disks()
    async with AsyncExitStack() as stack:
        servers = await PostgreSQL(tmp_path, stack, SmallDisk, has_standby=True).start()
        ledger = stack.enter_context(closing(Ledger(servers.url())))
        await Tenant.bootstrap(ledger, servers.url())
        assert await readiness.write_fault(ledger) is None
        standby = servers._standby
        with closing(Ledger(servers.url(standby.port), migrate=False)) as replica:
            assert "is read-only" in str(await readiness.write_fault(replica))

        with servers.primary.disk.nearly_full():
            servers.primary.disk.fill()
            with pytest.raises(LedgerError, match="No space left"):
                await ledger.write(lambda db: db.execute(text("CREATE TABLE t AS SELECT 1")))
            assert "disk is full" in str(await readiness.write_fault(ledger))
        monkeypatch.setattr(readiness, "_FULL_SECONDS", 0)
        assert await readiness.write_fault(ledger) is None

        await standby.end()
        with closing(Ledger(servers.url(), migrate=False, timeout=0.5)) as waiting:
            fault = await readiness.write_fault(waiting)
            await standby.start()  # so that the commit ends
        assert "lost synchronous replica" in str(fault)


async def test_a_ledger_with_room_for_a_probe_but_not_for_a_command_is_full(place, monkeypatch):
    with closing(Ledger(place)) as ledger:
        tenant = await Tenant.bootstrap(ledger, place)
        set_pragma(ledger, "max_page_count=1")  # which means no more than it has
        assert await readiness.write_fault(ledger) is None
        with pytest.raises(LedgerError, match="full"):
            await ledger.write(uploads.save, batch_of(tenant.sign_create(context="a b " * 50_000)))
        assert "disk is full" in str(await readiness.write_fault(ledger))
        monkeypatch.setattr(readiness, "_FULL_SECONDS", 0)
        assert await readiness.write_fault(ledger) is None
