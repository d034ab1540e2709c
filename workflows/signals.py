"""The way in: a request of signed commands, as a signal named for their verbs."""

from datetime import timedelta

from temporalio.client import Client
from temporalio.common import SearchAttributePair, TypedSearchAttributes

from ..core.batch import Batch
from ..core.handoff import Handoff
from ..core.packet import Packet
from . import display

WORKFLOW = "Handoff"
REVIEW = "review"
_RPC_TIMEOUT = timedelta(seconds=5)


def running_on(task_queue: str) -> str:
    """A query for the open workflows of handoffs."""
    kind = f"WorkflowType = '{WORKFLOW}' AND TaskQueue = '{task_queue}'"
    return f"{kind} AND ExecutionStatus = 'Running'"


async def send_signal(temporal: Client, task_queue: str, batch: Batch, packet: Packet) -> None:
    """Returns once Temporal has stored it, whether or not a worker runs.

    It starts the workflow if none is open. That serves a create, and revives a terminated one.
    """
    tenant = batch.first.tenant
    await temporal.start_workflow(
        WORKFLOW,
        id=batch.first.venue,
        task_queue=task_queue,
        start_signal=batch.verbs,
        start_signal_args=[batch.request],
        search_attributes=TypedSearchAttributes([SearchAttributePair(display.TENANT, tenant)]),
        static_summary=display.summary(packet),
        rpc_timeout=_RPC_TIMEOUT,
    )


async def nudge(temporal: Client, task_queue: str, handoff: Handoff) -> None:
    """Have its workflow catch up on its deadline, its chain and the policy. It may start one."""
    await temporal.start_workflow(
        WORKFLOW,
        id=handoff.id,
        task_queue=task_queue,
        start_signal=REVIEW,
        static_summary=display.summary(handoff.packet),
        rpc_timeout=_RPC_TIMEOUT,
    )
