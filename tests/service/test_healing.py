"""A Temporal that loses its data, or its namespace, under a running service."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing

import pytest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from handoff_workbench.client._transport.signer import now
from handoff_workbench.ledger import pending
from handoff_workbench.ledger.outbox import due_jobs
from handoff_workbench.service import components, readiness, temporal_health
from handoff_workbench.service.settings import Settings
from handoff_workbench.service.temporal_client import connect
from handoff_workbench.service.temporal_server import DATABASE, temporal_server
from handoff_workbench.worker import Dispatcher, Reconciler
from handoff_workbench.workflows import request_review

from ..fake_servers import Receiver
from ..live import eventually, serving
from ..programs import run

pytestmark = pytest.mark.slow


class Temporal:
    """A server that can come back empty on the same port."""

    def __init__(self, binary, folder):
        self.binary, self.folder, self.ports = binary, folder, None
        self.running = AsyncExitStack()

    async def start_empty(self):
        await self.running.aclose()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        server = temporal_server(self.binary, self.folder, False, self.ports)
        self.server = await self.running.enter_async_context(server)
        self.ports = self.server.ports

    async def run(self, command):
        await asyncio.to_thread(run, f"{self.binary} {command} --address {self.server.address}")


@pytest.fixture
async def temporal(temporal_binary, tmp_path, monkeypatch):
    monkeypatch.setattr(readiness, "_CACHE_SECONDS", 0)
    it = Temporal(temporal_binary, tmp_path / "temporal")
    async with it.running:
        await it.start_empty()
        yield it


@asynccontextmanager
async def running(temporal, tmp_path, **settings):
    async with (
        serving(temporal.server.address, tmp_path / "ledger.db", **settings) as service,
        service.tenant(tmp_path / "home") as live,
    ):
        yield live


async def denied(_):
    raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")


async def until_readiness_says(live, words):
    async def says():
        return words in (await live.http.get("/readyz")).text

    await eventually(says)


async def test_timers_commands_and_notices_survive_an_empty_temporal(temporal, tmp_path):
    receiver = Receiver()
    async with running(temporal, tmp_path) as live:
        tenant, ledger = live.tenant, live.tenant.ledger
        await live.client("admin").set_destination("hook", "webhook", receiver.url())

        async def left_for_temporal():
            return not await ledger.read(due_jobs, now(), 1)

        waiting = await live.do(tenant.sign_create())
        await eventually(left_for_temporal)
        notices = {name for _, name in await ledger.read(pending.keys, "notice")}
        assert len(notices) == 2
        expiring = await live.do(tenant.sign_create(deadline="4s"))

        # This command goes to a queue that nobody polls, so only Temporal has it.
        async with live.service.another_api(outcome_wait=0, task_queue="nobody") as url:
            create = await live.post(tenant.sign_create(context="private"), url=url)
        assert create.status_code == 202
        await temporal.start_empty()
        await receiver.up()

        async def created():
            return await tenant.get(create.json()["outcomes"][0]["subject"])

        async def delivered():
            return notices <= {each.headers["webhook-id"] for each in receiver.got}

        await eventually(created)
        await eventually(delivered)
        await live.reaches(expiring, "expired")
        await until_readiness_says(live, '"ok"')
        assert (await live.workflow(waiting).describe()).status.name == "RUNNING"
        assert (await live.do(tenant.sign("omar", "approve", waiting))).state == "offered"
    await receiver.down()


async def test_a_pending_command_is_resent_only_if_its_workflow_is_gone(service, tmp_path):
    async with (
        serving(service.address, tmp_path / "ledger.db", own_queue=True) as own,
        own.tenant(tmp_path / "home") as live,
    ):
        tenant, deps = live.tenant, own.deps
        reconciler = Reconciler(deps.temporal, deps.settings.task_queue, deps.ledger, 0)
        handoff = await live.do(tenant.sign_create())
        await own.stop_worker()
        async with own.another_api(outcome_wait=0) as url:
            answer = await live.post(tenant.sign("omar", "approve", handoff), url=url)
        assert answer.status_code == 202

        async def signals_after_a_pass():
            await reconciler.resend_commands()
            events = (await live.workflow(handoff).fetch_history()).events
            return sum(it.HasField("workflow_execution_signaled_event_attributes") for it in events)

        assert await signals_after_a_pass() == 1
        await live.workflow(handoff).terminate()
        await request_review(deps.temporal, deps.settings.task_queue, handoff)
        assert await signals_after_a_pass() == 2  # in a new run, after the review
        await own.start_worker()
        await live.reaches(handoff, "offered")
        await Dispatcher(deps.temporal, "", deps.ledger, "").drop_leftovers()
        assert await deps.ledger.read(pending.keys, "command") == []


async def test_a_notice_that_was_given_up_is_not_kept_for_resending(live):
    receiver, ledger = Receiver(), live.tenant.ledger
    receiver.status = 307
    await receiver.up()
    await live.client("admin").set_destination("hook", "webhook", receiver.url())
    await receiver.has(1)

    async def is_dropped():
        key = (live.tenant.name, receiver.got[0].headers["webhook-id"])
        return key not in await ledger.read(pending.keys, "notice")

    await eventually(is_dropped)
    await receiver.down()


async def test_a_start_needs_no_operator_and_outlasts_a_slow_answer(service, monkeypatch):
    count = Client.count_workflows

    async def slowly(*arguments):
        await asyncio.sleep(temporal_health._TIMEOUT + 0.1)
        return await count(*arguments)

    monkeypatch.setattr(temporal_health, "register_search_attributes", denied)
    monkeypatch.setattr(Client, "count_workflows", slowly)
    temporal = await connect(service.address, Settings.model_construct())
    assert temporal.namespace == "default"


async def test_it_says_what_to_run_where_it_may_not_repair_and_then_carries_on(
    temporal, tmp_path, monkeypatch
):
    monkeypatch.setattr(components, "_PAUSE", 0.5)
    await temporal.run("operator namespace create --namespace ours")
    async with running(temporal, tmp_path, temporal_namespace="ours") as live:
        handoff = await live.do(live.tenant.sign_create())
        with monkeypatch.context() as patch:
            patch.setattr(temporal_health, "register_search_attributes", denied)
            await temporal.start_empty()
            await until_readiness_says(
                live, "`temporal operator namespace create --namespace ours`"
            )
            assert (await live.http.get("/readyz?exclude=temporal&exclude=worker")).is_success
            await live.client("admin").revoke("eve", "It works without Temporal")

            await live.service.stop_worker()
            await live.service.start_worker()  # the SDK ends it at once, for lack of a namespace
            await temporal.run("operator namespace create --namespace ours")
            await until_readiness_says(live, "`handoff register-attributes`")
        await until_readiness_says(live, '"ok"')
        assert (await live.do(live.tenant.sign("omar", "approve", handoff))).state == "offered"


async def test_a_temporal_that_reads_but_cannot_write_is_not_ready(temporal, tmp_path):
    def rename(old, new):
        with closing(sqlite3.connect(temporal.folder / DATABASE, timeout=30)) as db:
            db.execute(f"ALTER TABLE {old} RENAME TO {new}")

    async with running(temporal, tmp_path) as live:
        await until_readiness_says(live, '"ok"')
        rename("current_executions", "elsewhere")
        create = live.tenant.sign_create()
        assert (await live.post(create)).status_code == 503
        await until_readiness_says(live, "cannot start a workflow")
        # `handoff up` restarts such a Temporal, but not for a full disk, where it could not start.
        await eventually(live.service.deps.readiness.temporal_is_failing)
        live.service.deps.ledger.was_full = time.monotonic() + 3600
        await until_readiness_says(live, "disk is full")
        assert not await live.service.deps.readiness.temporal_is_failing()
        live.service.deps.ledger.was_full = None
        rename("elsewhere", "current_executions")
        await until_readiness_says(live, '"ok"')
        await live.do(create)
