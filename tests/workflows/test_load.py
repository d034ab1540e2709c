"""A busy or broken worker delays a decision, and never changes it."""

import asyncio
import json
import sys
import threading
import time
from contextlib import aclosing, contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from handoff_workbench.activities import OpaClient
from handoff_workbench.activities.inspection import Inspector, next_inspection
from handoff_workbench.activities.schema_pool import CheckerLost
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base import limits
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.rules.decision_context import CheckResult
from handoff_workbench.core.rules.veto import opa_inputs
from handoff_workbench.ledger import lookups

from ..live import eventually, serving
from ..tenant import batch_of

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "required": ["vulnerable"]}
PASSED = [CheckResult(allowed=True)]


async def inspecting(tenant, handoff, inspector, output=None):
    result = Attachment.salted(output or {"vulnerable": 2})
    complete = tenant.sign(
        "reviewer", "complete", handoff, attachments=(result,), output=result.digest
    )
    batch = batch_of(complete)
    inspection = await tenant.ledger.read(
        lambda db: next_inspection(*lookups.load_decision_context(db, batch, {}), {})
    )

    async def inspect():
        return [await inspector.check(inspection)]

    return inspect


def checkers():
    found = (it for it in psutil.Process().children() if it.status() != psutil.STATUS_ZOMBIE)
    return {it for it in found if "schema_check" in " ".join(it.cmdline())}


async def test_a_burst_of_valid_results_passes_however_long_each_waits(tenant, monkeypatch):
    monkeypatch.setattr(limits, "INSPECTION", timedelta(seconds=0.2))
    handoff, inspector = await tenant.reach("started", output_schema=SCHEMA), Inspector()
    before, burst = checkers(), [await inspecting(tenant, handoff, inspector) for _ in range(40)]
    assert await asyncio.gather(*(each() for each in burst)) == [PASSED] * 40
    started = checkers() - before
    assert 1 <= len(started) <= 4

    for each in started:  # as on a machine that has no time for them
        each.suspend()
    waiting = asyncio.create_task(burst[0]())
    await asyncio.sleep(1)
    for each in started:
        each.resume()
    assert await waiting == PASSED


async def test_an_inspection_ends_though_every_try_of_its_activity_times_out(tenant):
    handoff = await tenant.reach("started", output_schema=SCHEMA)
    inspect = await inspecting(tenant, handoff, Inspector())

    async def briefly():
        try:
            return await asyncio.wait_for(inspect(), 0.01)
        except TimeoutError:
            return None

    assert await eventually(briefly) == PASSED


async def test_a_checker_that_dies_or_cannot_start_gives_no_verdict(tenant, monkeypatch):
    handoff = await tenant.reach("started", output_schema=SCHEMA)
    before, inspect = checkers(), await inspecting(tenant, handoff, Inspector())
    for program in ("/bin/false", "/no/such/python"):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", program)
            with pytest.raises(CheckerLost):
                await inspect()
    assert await inspect() == PASSED
    for each in checkers() - before:
        each.kill()
    with pytest.raises(CheckerLost):
        await inspect()
    assert await inspect() == PASSED


async def test_a_schema_that_cannot_be_followed_fails_only_its_own_result(tenant):
    inspector = Inspector()
    for schema, reason in (({"$ref": "#"}, "the packet's schema is broken"), (SCHEMA, "")):
        handoff = await tenant.reach("started", output_schema=schema)
        (finding,) = await (await inspecting(tenant, handoff, inspector))()
        assert (finding.allowed, finding.reason) == (not reason, reason)


@contextmanager
def opa_that_allows():
    class Allow(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"result": True}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Allow) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/data/handoff"
        finally:
            server.shutdown()


async def test_our_own_stall_does_not_count_against_the_opa_timeout(tenant):
    await tenant.set_policy(veto=["handoffs"])
    batch = batch_of(tenant.sign_create())
    inputs = await tenant.ledger.read(
        lambda db: opa_inputs(lookups.load_decision_context(db, batch, {})[1])
    )
    with opa_that_allows() as url:
        async with aclosing(OpaClient(url, timeout=1)) as engine:
            asyncio.get_running_loop().call_later(0.0005, time.sleep, 1.5)
            assert list((await engine.check(inputs)).values()) == PASSED


@pytest.fixture
async def own(service, tmp_path):
    async with (
        serving(service.address, tmp_path / "ledger.db", own_queue=True, outcome_wait=0) as it,
        it.tenant(tmp_path / "home") as live,
    ):
        await live.tenant.set_policy(handoffs={"name": "all", "allow": True})
        yield live


async def started(live, **terms):
    authority = {"allow": [{"capabilities": "repo.read", "resources": "repo://acme/shop/a"}]}
    sent = await live.client("triage").delegate(
        to="reviewer", goal="Review", authority=authority | {"expires": "30m"}, **terms
    )
    handoff = await live.client("reviewer").get(sent.id)
    for step in (handoff.claim, handoff.accept, handoff.start):
        await step()
    return handoff


async def test_a_result_that_waits_for_a_worker_does_not_lose_to_its_lease(own):
    handoff = await started(own, bounds={"lease": "8s"})
    await own.service.stop_worker()
    completing = asyncio.create_task(handoff.complete("done"))
    await asyncio.sleep((handoff.status.step_due - now()).total_seconds() + 0.5)
    await own.service.start_worker()
    await completing
    assert handoff.state == "completed"


async def test_a_result_that_came_in_time_is_not_made_late_by_its_inspection(own, monkeypatch):
    handoff, findings = await started(own, deadline="15s"), Inspector.check

    async def slowly(*arguments):
        await asyncio.sleep((handoff.status.due - now()).total_seconds() + 0.5)
        return await findings(*arguments)

    monkeypatch.setattr(Inspector, "check", slowly)
    await handoff.complete("done")
    assert handoff.state == "completed"
    # Meanwhile it waited in a regular activity, and so held none of the slots for workflow tasks.
    events = (await own.workflow(handoff).fetch_history()).events
    scheduled = [it.activity_task_scheduled_event_attributes.activity_type.name for it in events]
    assert "apply" in scheduled
