"""Readiness is false while commands or ledger writes cannot succeed, and says why."""

import asyncio
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import psycopg
import pytest
from sqlalchemy import event, make_url

from handoff_workbench.ledger import Ledger, LedgerError
from handoff_workbench.ledger.write import uploads
from handoff_workbench.service import readiness
from handoff_workbench.service.probes import serving_probes
from handoff_workbench.worker import heartbeat

from ..fake_servers import free_port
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
            assert (await live.http.get(f"{url}/readyz?exclude=worker")).status_code == 200
            assert (await live.http.get(f"{url}/readyz?exclude=wroker")).is_client_error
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


@pytest.mark.on_both_databases
async def test_a_read_only_ledger_is_named(place, database):
    with closing(Ledger(place)) as ledger:
        assert "is empty" in str(await readiness.write_fault(ledger))
        await Tenant.bootstrap(ledger, place)
        assert await readiness.write_fault(ledger) is None
        if database == "sqlite":
            set_pragma(ledger, "query_only=ON")
        else:  # a standby refuses a write with the same error
            with psycopg.connect(place, autocommit=True) as db:
                name = make_url(place).database
                db.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            ledger._database.engine.dispose()
        assert "is read-only" in str(await readiness.write_fault(ledger))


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
