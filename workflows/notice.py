"""Sending one notice. It has its own workflow and task queue, so it never delays a handoff."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from ..activities.delivery import ATTEMPTS, SEND_TIMEOUT, NotificationSender
from ..ledger.destinations import Delivery

# After 1, 2, 4… seconds, and then every 15 minutes: about eight hours in all.
_RETRIES = RetryPolicy(maximum_interval=timedelta(minutes=15), maximum_attempts=ATTEMPTS)


@workflow.defn(name="HandoffNotice")
class NoticeWorkflow:
    @workflow.run
    async def run(self, delivery: Delivery) -> None:
        await workflow.execute_activity_method(
            NotificationSender.deliver,
            delivery,
            start_to_close_timeout=timedelta(seconds=8 * SEND_TIMEOUT),
            retry_policy=_RETRIES,
        )


def notices_queue(task_queue: str) -> str:
    return f"{task_queue}-notices"


async def send_notice(temporal: Client, task_queue: str, delivery: Delivery) -> None:
    with suppress(WorkflowAlreadyStartedError):
        await temporal.start_workflow(
            NoticeWorkflow.run,
            delivery,
            id=delivery.id,
            task_queue=notices_queue(task_queue),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            static_summary=f"{delivery.notice.type} to {delivery.destination.name}",
            rpc_timeout=timedelta(seconds=5),
        )
