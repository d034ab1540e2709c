"""What an operator can do to a workflow: cancel it, terminate it, reset it."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from handoff_workbench.client._transport import connection
from handoff_workbench.worker import reconciler

from ..live import eventually, serving
from ..tenant import PATH
from .steps import finish

pytestmark = pytest.mark.slow


async def cancelled(live, handoff):
    """Return once the run that was cancelled has been replaced by another."""
    workflow = live.workflow(handoff)
    run = (await workflow.describe()).run_id
    await workflow.cancel()

    async def renewed():
        return (await workflow.describe()).run_id != run

    await eventually(renewed)
    return await live.tenant.get(handoff.id)


async def test_each_cancel_escalates_and_a_person_can_send_it_on(live, uncached):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:4])
    for _ in range(2):
        handoff = await cancelled(live, handoff)
        assert handoff.state == "escalated"
        assert "cancelled its workflow in Temporal" in str(handoff.last)
        handoff = await live.do(live.tenant.sign(handoff.owner, "resolve", handoff))
        assert handoff.state != "escalated"
    steps = PATH if handoff.state == "created" else PATH[1:]
    assert (await finish(live, handoff, steps)).state == "verified"


async def test_a_cancel_leaves_a_result_to_its_verifier(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:5])
    assert await cancelled(live, handoff) == handoff
    assert (await finish(live, handoff, PATH[5:])).state == "verified"


async def test_a_cancel_while_no_worker_runs_loses_no_command(live):
    await live.service.stop_worker()
    try:
        workflow = await live.signal(live.tenant.sign_create())
        await workflow.cancel()
    finally:
        await live.service.start_worker()
    await live.reaches(workflow, "escalated")


async def test_the_next_command_revives_a_terminated_workflow(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:2])
    await live.workflow(handoff).terminate()
    assert (await finish(live, handoff, PATH[2:])).state == "verified"


async def test_a_client_sends_again_what_a_termination_took(live, monkeypatch):
    monkeypatch.setattr(connection, "_RESEND_AFTER", 0.2)
    handoff = await live.do(live.tenant.sign_create())
    approve = live.tenant.sign("omar", "approve", handoff)
    await live.service.stop_worker()
    async with live.service.another_api(outcome_wait=0.1) as url:
        line = connection.Connection(url, live.tenant.signers["omar"], 60)
        sending = asyncio.create_task(line.send(approve))
        try:
            await asyncio.sleep(0.2)
            await live.workflow(handoff).terminate()
        finally:
            await live.service.start_worker()
        assert (await sending)[0].state == "offered"
        await line.aclose()


async def test_the_reconciler_resumes_a_terminated_workflow_and_leaves_the_rest(
    service, tmp_path, monkeypatch
):
    monkeypatch.setattr(reconciler, "_SETTLING", timedelta(seconds=2))
    settings = {"own_queue": True, "reconcile_every": 0.2}
    async with (
        serving(service.address, tmp_path / "ledger.db", **settings) as own,
        own.tenant(tmp_path / "home") as live,
    ):
        lost, sound = [await live.do(live.tenant.sign_create(deadline=d)) for d in ("3s", "20m")]
        await live.workflow(lost).terminate()
        await live.reaches(lost, "expired")
        history = (await live.workflow(sound).fetch_history()).events
        signals = (each.workflow_execution_signaled_event_attributes for each in history)
        assert "review" not in {each.signal_name for each in signals}


@pytest.mark.parametrize("task", range(8))
async def test_a_reset_to_any_task_never_forks_the_ledger(live, task):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:3])
    history = (await live.workflow(handoff).fetch_history()).events
    done = [e for e in history if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
    await live.service.outside.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=handoff.id),
            workflow_task_finish_event_id=done[min(task, len(done) - 1)].event_id,
            request_id=handoff.id,
        )
    )
    assert (await finish(live, handoff, PATH[3:])).events == 8
    assert (await live.workflow(handoff).result())["state"] == "verified"
