"""Building the Temporal workers, and registering search attributes."""

from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    ListSearchAttributesRequest,
)
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ..activities import LedgerActivities, OpaClient
from ..activities.delivery import MAX_DELIVERIES, NotificationSender
from ..core.identity.service_keys import Keyring
from ..ledger import Ledger
from ..workflows import HandoffWorkflow
from ..workflows.display import SEARCH_ATTRIBUTES
from ..workflows.notice import NoticeWorkflow, notices_queue

# Temporal's sandbox would have to pass our modules through, as `cryptography` cannot be imported
# twice. It would protect little, and cost a tenth of the time. Replay tests check determinism.
RUNNER = UnsandboxedWorkflowRunner()


def build_worker(
    temporal: Client,
    task_queue: str,
    ledger: Ledger,
    keyring: Keyring,
    opa: OpaClient,
    cached_workflows: int = 1000,
) -> Worker:
    return Worker(
        temporal,
        task_queue=task_queue,
        workflows=[HandoffWorkflow],
        activities=LedgerActivities(ledger, keyring, opa).all,
        workflow_runner=RUNNER,
        max_cached_workflows=cached_workflows,
        # A task that takes over 10 s is discarded and retried. With too many at once on a busy
        # machine, all would be, and a burst would never drain. The rest wait in Temporal.
        max_concurrent_workflow_tasks=16,
        # How long a dead worker's workflows wait before another takes them.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=5),
    )


def build_notifier(temporal: Client, task_queue: str, sender: NotificationSender) -> Worker:
    return Worker(
        temporal,
        task_queue=notices_queue(task_queue),
        workflows=[NoticeWorkflow],
        activities=[sender.deliver],
        workflow_runner=RUNNER,
        max_cached_workflows=0,
        max_concurrent_activities=MAX_DELIVERIES,
        max_concurrent_workflow_task_polls=2,
        max_concurrent_activity_task_polls=1,
    )


async def register_search_attributes(temporal: Client) -> None:
    """Register them before any worker starts: a workflow that sets an unknown one gets stuck."""
    operator, namespace = temporal.operator_service, temporal.namespace
    known = await operator.list_search_attributes(ListSearchAttributesRequest(namespace=namespace))
    missing = {
        key.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
        for key in SEARCH_ATTRIBUTES
        if key.name not in known.custom_attributes
    }
    if missing:
        request = AddSearchAttributesRequest(namespace=namespace, search_attributes=missing)
        await operator.add_search_attributes(request)
