"""The way in: a request of signed commands, as a signal named for their verbs."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import RawValue

from ..core.batch import Batch, read_batch
from ..core.commands import HandoffCommand
from ..core.errors import InvalidInput
from ..core.packet import Packet
from . import display

WORKFLOW = "Handoff"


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
        rpc_timeout=timedelta(seconds=5),
    )


def read_signal(handoff_id: str, name: str | None, arguments: Sequence[RawValue]) -> Batch:
    """The commands in a signal, or in a workflow's input, which has no name."""
    if len(arguments) != 1:
        raise InvalidInput("a signal takes one argument, the request")
    batch = read_batch(arguments[0].payload.data)
    if not isinstance(batch.first, HandoffCommand) or batch.first.handoff != handoff_id:
        raise InvalidInput("the commands are not for this handoff")
    if name not in (None, batch.verbs):  # or the history would show one thing and do another
        raise InvalidInput(f"the signal must be named {batch.verbs}")
    return batch
