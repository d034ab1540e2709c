"""Sending signals to a handoff's workflow. A request's signal is named after its verbs."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.common import SearchAttributePair, TypedSearchAttributes
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..core.protocol.batch import Batch
from ..core.protocol.packet import Packet
from ..core.state.handoff import Handoff
from . import display

WORKFLOW = "Handoff"
REVIEW = "review"
_RPC_TIMEOUT = timedelta(seconds=5)


def running_on(task_queue: str) -> str:
    """Return a visibility query for the running handoff workflows."""
    kind = f"WorkflowType = '{WORKFLOW}' AND TaskQueue = '{task_queue}'"
    return f"{kind} AND ExecutionStatus = 'Running'"


async def send_signal(temporal: Client, task_queue: str, batch: Batch, packet: Packet) -> None:
    """Send a batch without its attachments. Return once Temporal has it, even with no worker.

    A create is the input of a new workflow. Any other command restarts a terminated workflow.
    """
    first, request = batch.first, batch.without_attachments
    if first.verb != "create" and await _signal(temporal, first.routing_key, batch.verbs, request):
        return
    tenant = SearchAttributePair(display.TENANT, first.tenant)
    new: dict[str, Any] = {
        "id": first.routing_key,
        "task_queue": task_queue,
        "search_attributes": TypedSearchAttributes([tenant]),
        "static_summary": display.summary(packet),
        "rpc_timeout": _RPC_TIMEOUT,
    }
    if first.verb == "create":
        with suppress(WorkflowAlreadyStartedError):
            await temporal.start_workflow(WORKFLOW, request, request_eager_start=True, **new)
            return
    await temporal.start_workflow(
        WORKFLOW, start_signal=batch.verbs, start_signal_args=[request], **new
    )


async def request_review(temporal: Client, task_queue: str, handoff: Handoff) -> bool:
    """Have a workflow catch up with the ledger. Return whether one had to be started."""
    if is_lost := not await _signal(temporal, handoff.id, REVIEW) and not handoff.is_final:
        await temporal.start_workflow(
            WORKFLOW,
            id=handoff.id,
            task_queue=task_queue,
            start_signal=REVIEW,
            static_summary=display.summary(handoff.packet),
            rpc_timeout=_RPC_TIMEOUT,
        )
    return is_lost


async def _signal(temporal: Client, handoff_id: str, name: str, *arguments: object) -> bool:
    """Signal a workflow, or return False if none is open. Signal-with-start costs much more."""
    try:
        handle = temporal.get_workflow_handle(handoff_id)
        await handle.signal(name, args=arguments, rpc_timeout=_RPC_TIMEOUT)
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return False
        raise
    return True
