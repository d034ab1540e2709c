"""Telling, through Temporal, whether a worker is running.

Temporal lists a task queue's pollers, but a poll lasts a minute, so a dead worker looks like an
idle one for that long. Each worker therefore also makes short polls of a queue that has no tasks.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollActivityTaskQueueRequest
from temporalio.client import Client

_INTERVAL, _PAUSE = 3, 0.5  # seconds
_SILENCE = timedelta(seconds=15)
_POLL_TIMEOUT = timedelta(seconds=70)  # Temporal refuses or warns of a short one, so we cancel
_RPC_TIMEOUT = timedelta(seconds=3)


def heartbeat_queue(task_queue: str) -> str:
    return f"{task_queue}-heartbeat"


async def heartbeat(temporal: Client, task_queue: str) -> None:
    """Poll for a few seconds. If Temporal goes away, return early or raise `RPCError`."""
    request = PollActivityTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=heartbeat_queue(task_queue)),
        identity=temporal.identity,
    )
    with suppress(TimeoutError):
        async with asyncio.timeout(_INTERVAL):
            await temporal.workflow_service.poll_activity_task_queue(request, timeout=_POLL_TIMEOUT)
            await asyncio.sleep(_PAUSE)  # a server that is stopping answers early


async def count_workers(temporal: Client, task_queue: str) -> int:
    polls, since = await _last_polls(temporal, task_queue), datetime.now(UTC) - _SILENCE
    count = sum(at > since for _, at in polls)
    # The times are Temporal's, and its clock may be behind. A new poll is proof by any clock.
    until = time.monotonic() + _INTERVAL + _PAUSE
    while polls and not count and time.monotonic() < until:
        await asyncio.sleep(_PAUSE)
        count = len(await _last_polls(temporal, task_queue) - polls)
    return count


async def _last_polls(temporal: Client, task_queue: str) -> set[tuple[str, datetime]]:
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=heartbeat_queue(task_queue)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    found = await temporal.workflow_service.describe_task_queue(request, timeout=_RPC_TIMEOUT)
    return {(each.identity, each.last_access_time.ToDatetime(UTC)) for each in found.pollers}
