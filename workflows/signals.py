"""The way in: a request of signed commands, as a signal named for their verbs."""

from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from ..core.batch import Batch
from ..core.handoff import Handoff
from ..core.packet import Packet
from . import display

WORKFLOW = "Handoff"
_RPC_TIMEOUT = timedelta(seconds=5)


async def send_signal(temporal: Client, task_queue: str, batch: Batch, packet: Packet) -> None:
    """Returns once Temporal has stored it, whether or not a worker runs.

    It starts the workflow if none is open. That serves a create, and revives a terminated one.
    """
    await temporal.start_workflow(
        WORKFLOW,
        id=batch.first.subject,
        task_queue=task_queue,
        start_signal=batch.verbs,
        start_signal_args=[batch.request],
        static_summary=display.summary(packet),
        rpc_timeout=_RPC_TIMEOUT,
    )


async def revive(temporal: Client, task_queue: str, handoff: Handoff) -> None:
    """Start the handoff's workflow unless it is open. It then catches up on its deadline."""
    await temporal.start_workflow(
        WORKFLOW,
        id=handoff.id,
        task_queue=task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        static_summary=display.summary(handoff.packet),
        rpc_timeout=_RPC_TIMEOUT,
    )
