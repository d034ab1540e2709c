"""Workflow code: a handoff as a child workflow, and its commands as signals."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar, Unpack

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    ChildWorkflowError,
    FailureError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from ...client.handoff import WHILE_CHILDREN_STOP
from ...client.terms import MoreTerms
from ...core.authority.refusals import Code
from ...workflows.encryption import is_sealed
from ...workflows.signals import WORKFLOW
from .activities import WAIT, HandoffActivities
from .messages import Finished, Returned, Signed, Step, Verb

A = TypeVar("A")
R = TypeVar("R")


class Terms(MoreTerms, total=False):
    """Those of `Client.delegate`, as JSON."""

    authority: Mapping[str, Any]
    template: str | Mapping[str, Any]
    context: Any
    deadline: str
    verifier: str
    verify_within: str
    work: str
    sender: str
    parent: str


async def execute_handoff(
    *,
    to: str,
    goal: str,
    key: str | None = None,
    signing_queue: str | None = None,
    **terms: Unpack[Terms],
) -> Finished:
    """Start a handoff and see it through. If it is sent back, or this is cancelled, cancel it."""
    starting = asyncio.create_task(
        start_handoff(to=to, goal=goal, key=key, signing_queue=signing_queue, **terms)
    )
    try:
        return await (await asyncio.shield(starting)).result()
    except (ApplicationError, asyncio.CancelledError) as error:
        if not isinstance(error, ApplicationError) or error.type == "unfinished":
            with suppress(ApplicationError):  # it never began, or has ended
                await (await starting).cancel("its workflow no longer waits for it")
        raise


async def start_handoff(
    *,
    to: str,
    goal: str,
    key: str | None = None,
    signing_queue: str | None = None,
    **terms: Unpack[Terms],
) -> "ChildHandoff":
    """Returns once the create is accepted. A refusal is an `ApplicationError`, its code the `type`.

    `signing_queue` is where the `HandoffActivities` run, if not on this workflow's task queue.
    """
    try:
        json.dumps(terms)
    except (TypeError, ValueError) as error:  # which would hold the workflow up for ever
        raise _invalid(f"The terms must be JSON, with a duration as text: {error}") from None
    # Chosen here, so that a retried activity signs for the same handoff.
    named = {"to": to, "goal": goal, "key": workflow.uuid4().hex if key is None else key}
    signed = await _run(HandoffActivities.sign_create, {**named, **terms}, signing_queue)
    child = None
    with suppress(WorkflowAlreadyStartedError):  # an earlier run with this key began it
        child = await workflow.start_child_workflow(
            WORKFLOW,
            signed.request,
            id=signed.handoff,
            task_queue=signed.task_queue,
            static_summary=signed.summary,
            result_type=RawValue,  # it may be sealed under a key of the service's
            # Only a signed command ends a handoff.
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
        child.add_done_callback(lambda done: done.cancelled() or done.exception())
    answer = HandoffActivities.confirm if child else HandoffActivities.send
    await _run(answer, signed, signing_queue)
    return ChildHandoff(signed.handoff, child, signing_queue)


class ChildHandoff:
    def __init__(
        self,
        handoff_id: str,
        child: workflow.ChildWorkflowHandle[Any, Any] | None = None,
        signing_queue: str | None = None,
    ) -> None:
        """Given only an id, it picks a handoff up again, as after continue-as-new."""
        self.id, self._child, self._queue = handoff_id, child, signing_queue
        self._seen: int | None = None

    async def result(self) -> Finished:
        """Wait through approval and work. If it is ours to verify, verify it."""
        while (returned := await self.returned()).ours_to_verify:
            try:
                await self.verify()
                break
            except ApplicationError as no:
                if no.type != Code.STALE_VERSION:  # another run with the same key was quicker
                    raise
        if returned.ours_to_verify:
            receipt = await self._receipt()
        else:  # its verifier may yet have it reworked, and its receiver may then send it back
            receipt = await _run(HandoffActivities.receipt, self.id, self._queue)
            returned = await self.returned()
        return Finished(self.id, returned.output, returned.evidence, returned.notes, receipt)

    async def returned(self) -> Returned:
        """Wait for a result, to judge it and then `verify` it or ask for `rework`."""
        returned = await _run(HandoffActivities.returned, self.id, self._queue)
        self._seen = returned.version
        return returned

    async def verify(self) -> None:
        for pause in WHILE_CHILDREN_STOP:
            try:
                return await self._send("verify", version=self._judged())
            except ApplicationError as no:
                if no.type != Code.CHILDREN_OPEN:
                    raise
            await workflow.sleep(pause)
        return await self._send("verify", version=self._judged())

    async def rework(self, reason: str) -> None:
        await self._send("rework", reason, self._judged())

    async def cancel(self, reason: str | None = None) -> None:
        await self._send("cancel", reason)

    async def revoke(self, reason: str) -> None:
        await self._send("revoke", reason)

    async def escalate(self, reason: str) -> None:
        await self._send("escalate", reason)

    def _judged(self) -> int:
        if self._seen is None:
            raise _invalid("Call returned() first, so that the verdict names a result.")
        return self._seen

    async def _send(
        self, verb: Verb, reason: str | None = None, version: int | None = None
    ) -> None:
        step = Step(self.id, verb, reason, version)
        signed: Signed = await _run(HandoffActivities.sign_step, step, self._queue)
        its_workflow = workflow.get_external_workflow_handle(self.id)
        try:
            await its_workflow.signal(signed.signal, signed.request)
        except ApplicationError:  # it is closed: the service revives it, or says why not
            await _run(HandoffActivities.send, signed, self._queue)
        else:
            await _run(HandoffActivities.confirm, signed, self._queue)

    async def _receipt(self) -> dict[str, Any]:
        if self._child:
            with suppress(ChildWorkflowError):  # someone terminated it; the ledger goes on
                ending = (await asyncio.shield(self._child)).payload
                if not is_sealed(ending) and (receipt := json.loads(ending.data)["receipt"]):
                    return dict(receipt)
        return await _run(HandoffActivities.receipt, self.id, self._queue)


async def _run(
    method: Callable[[HandoffActivities, A], Coroutine[Any, Any, R]], given: A, queue: str | None
) -> R:
    try:
        return await workflow.execute_activity_method(
            method,
            given,
            task_queue=queue,
            start_to_close_timeout=2 * WAIT,
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
        )
    except ActivityError as error:
        if is_cancelled_exception(error):
            raise asyncio.CancelledError from None
        raise (error.cause if isinstance(error.cause, FailureError) else error) from None


def _invalid(why: str) -> ApplicationError:
    return ApplicationError(why, type="invalid_input", non_retryable=True)
