"""Backups as the manual takes them, and the ledger and Temporal restored to different moments."""

import asyncio
import shutil
import tempfile
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from handoff_workbench.core.base.errors import NotVerified
from handoff_workbench.service.temporal_server import temporal_server
from handoff_workbench.worker import reconciler

from ..live import Live, eventually, serving
from ..programs import code_blocks, run
from ..servers import postgresql_program
from ..tenant import PATH, Tenant
from ..workflows.steps import finish

pytestmark = pytest.mark.slow


def as_documented(program, address, folder):
    blocks = "".join(code for _, code in code_blocks("docs/how-to/runbook.md"))
    (line,) = (each for each in blocks.splitlines() if each.startswith(program))
    run(f"{postgresql_program(program).parent}/{line}", cwd=folder, HANDOFF_DATABASE_URL=address)


@pytest.mark.parametrize("older", ["the ledger", "Temporal"])
async def test_the_ledger_wins_whichever_is_older(
    older, new_database, temporal_binary, tmp_path, monkeypatch
):
    monkeypatch.setattr(reconciler, "_SETTLING", timedelta())
    tenant, address = None, new_database()
    now, backup = tmp_path / "now", tmp_path / "backup"
    now.mkdir()

    @asynccontextmanager
    async def running(database, folder, **settings):
        nonlocal tenant
        async with (
            temporal_server(temporal_binary, folder, False) as server,
            serving(server.address, database, **settings) as service,
        ):
            tenant = tenant or await Tenant.bootstrap(service.deps.ledger, database)
            tenant.ledger, tenant.path = service.deps.ledger, database
            live = Live(service, tenant, tempfile.mkdtemp(dir=tmp_path))
            async with live.stack:
                yield live

    async with running(address, now) as live:
        goes_on, ends = [
            await finish(live, await live.do(tenant.sign_create()), PATH[:1]) for _ in "ab"
        ]
        early = (await live.client("audrey").checkpoint()).checkpoint
    shutil.copytree(now, backup)
    await asyncio.to_thread(as_documented, "pg_dump", address, backup)
    async with running(address, now) as live:
        await finish(live, goes_on, PATH[1:4])
        await finish(live, ends, PATH[1:])
        creating = tenant.sign_create()
        late_comer = await live.do(creating)
        late = (await live.client("audrey").checkpoint()).checkpoint

    if older == "the ledger":
        await asyncio.to_thread(as_documented, "pg_restore", address := new_database(), backup)
    async with running(
        address, backup if older == "Temporal" else now, reconcile_every=0.5
    ) as live:
        known = [await tenant.get(each.id) for each in (goes_on, ends, late_comer)]
        states = [each and each.state for each in known]
        lost = ["offered", "offered", None]
        assert states == (lost if older == "the ledger" else ["started", "verified", "created"])

        async def in_line():
            listed = live.service.outside.list_workflows("ExecutionStatus = 'Running'")
            shown = {it.id: it.search_attributes.get("HandoffState") async for it in listed}
            return shown == {it.id: [it.state] for it in known if it and not it.is_final}

        await eventually(in_line)
        audrey = live.client("audrey")
        await audrey.audit(early, replay=True)
        if older == "the ledger":
            with pytest.raises(NotVerified):  # whoever kept a later checkpoint can tell
                await audrey.checkpoint(late)
            assert (await live.do(creating)).id == late_comer.id
        steps = PATH[1:] if older == "the ledger" else PATH[4:]
        assert (await finish(live, known[0], steps)).state == "verified"
        await asyncio.to_thread(tenant.check)
