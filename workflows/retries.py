"""Running an activity: first as a local activity, which is faster, then as a regular one."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from ..activities.results import Result

Activity = Callable[..., Coroutine[Any, Any, Result]]

_LOCAL: dict[str, Any] = {
    "start_to_close_timeout": timedelta(seconds=5),
    "retry_policy": RetryPolicy(maximum_attempts=1),
}
# Temporal retries it until an outage ends. The UI shows that, and history does not grow.
_REGULAR: dict[str, Any] = {
    "start_to_close_timeout": timedelta(seconds=30),
    "retry_policy": RetryPolicy(
        timedelta(milliseconds=200), maximum_interval=timedelta(seconds=10)
    ),
}
_PAUSES = (1, 4)  # seconds, after each unexpected error but the last


async def execute(
    activity: Activity, arguments: Sequence[object], summary: str, on_retry: Callable[[], None]
) -> Result:
    """Run an activity. Raise `ActivityError` after three unexpected errors in regular ones."""
    options: dict[str, Any] = {"args": arguments, "summary": summary}
    with suppress(FailureError):
        return await workflow.execute_local_activity_method(activity, **options, **_LOCAL)
    on_retry()
    for pause in _PAUSES:
        with suppress(ActivityError):
            return await workflow.execute_activity_method(activity, **options, **_REGULAR)
        await workflow.sleep(pause, summary="after an unexpected error")
    return await workflow.execute_activity_method(activity, **options, **_REGULAR)
