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

from ...client.documents import MoreTerms
from ...client.handoff import VERIFY_RETRY_DELAYS
from ...core.authority.refusals import Code
from ...workflows.encryption import is_encrypted
from ...workflows.signals import WORKFLOW
from .activities import WAIT, HandoffActivities
from .messages import Finished, Returned, Signed, Step, Verb

A = TypeVar("A")
R = TypeVar("R")


class Terms(MoreTerms, total=False):
    """The keyword arguments of `Client.delegate`, as JSON values."""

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
    """Send a handoff from a workflow, wait for its verified result, and return that.

    It takes the arguments of `start_handoff`. The handoff is cancelled if it is sent back, or if
    this call is cancelled.
    """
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
    """Send a handoff as a child workflow, and return a handle once the service has accepted it.

    `terms` are those of `Client.delegate`, as JSON values. `key` is an idempotency key.
    `signing_queue` is the task queue of the `HandoffActivities`, by default this workflow's. A
    refusal raises an `ApplicationError` whose `type` is the refusal code.
    """
    try:
        json.dumps(terms)
    except (TypeError, ValueError) as error:  # otherwise the workflow task would fail for ever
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
            result_type=RawValue,  # it may be encrypted with the service's key
            # Only a signed command ends a handoff.
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
        child.add_done_callback(lambda done: done.cancelled() or done.exception())
    confirm = HandoffActivities.confirm if child else HandoffActivities.send
    await _run(confirm, signed, signing_queue)
    return ChildHandoff(signed.handoff, child, signing_queue)


class ChildHandoff:
    """A workflow's handle to a handoff. `start_handoff` returns one."""

    def __init__(
        self,
        handoff_id: str,
        child: workflow.ChildWorkflowHandle[Any, Any] | None = None,
        signing_queue: str | None = None,
    ) -> None:
        """Attach to an existing handoff. Only the id is needed, as after continue-as-new."""
        self.id, self._child, self._queue = handoff_id, child, signing_queue
        self._returned_version: int | None = None

    async def result(self) -> Finished:
        """Wait until the handoff is verified, and return its result and receipt.

        If the result is the sender's to verify, this verifies it without reviewing it.
        """
        while (returned := await self.returned()).ours_to_verify:
            try:
                await self.verify()
                break
            except ApplicationError as error:
                if error.type != Code.STALE_VERSION:  # another run with the same key was quicker
                    raise
        if returned.ours_to_verify:
            receipt = await self._receipt()
        else:  # the verifier may still ask for rework, and the receiver may then send it back
            receipt = await _run(HandoffActivities.receipt, self.id, self._queue)
            returned = await self.returned()
        return Finished(self.id, returned.output, returned.evidence, returned.notes, receipt)

    async def returned(self) -> Returned:
        """Wait for a result, so that you can review it and then call `verify` or `rework`."""
        returned = await _run(HandoffActivities.returned, self.id, self._queue)
        self._returned_version = returned.version
        return returned

    async def verify(self) -> None:
        """Accept the result that `returned` last gave."""
        for pause in VERIFY_RETRY_DELAYS:
            try:
                return await self._send("verify", version=self._reviewed_version())
            except ApplicationError as error:
                if error.type != Code.CHILDREN_OPEN:
                    raise
            await workflow.sleep(pause)
        return await self._send("verify", version=self._reviewed_version())

    async def rework(self, reason: str) -> None:
        """Send the result that `returned` last gave back to the receiver, to be done again."""
        await self._send("rework", reason, self._reviewed_version())

    async def cancel(self, reason: str | None = None) -> None:
        """Cancel the handoff."""
        await self._send("cancel", reason)

    async def revoke(self, reason: str) -> None:
        """Revoke the handoff's authority, and that of every handoff below it."""
        await self._send("revoke", reason)

    async def escalate(self, reason: str) -> None:
        """Pass the handoff to its arbiter to resolve."""
        await self._send("escalate", reason)

    def _reviewed_version(self) -> int:
        if self._returned_version is None:
            raise _invalid("Call returned() first, so that the verdict names a result.")
        return self._returned_version

    async def _send(
        self, verb: Verb, reason: str | None = None, version: int | None = None
    ) -> None:
        step = Step(self.id, verb, reason, version)
        signed: Signed = await _run(HandoffActivities.sign_step, step, self._queue)
        handle = workflow.get_external_workflow_handle(self.id)
        try:
            await handle.signal(signed.signal, signed.request)
        except ApplicationError:  # the workflow is closed: the service restarts it, or refuses
            await _run(HandoffActivities.send, signed, self._queue)
        else:
            await _run(HandoffActivities.confirm, signed, self._queue)

    async def _receipt(self) -> dict[str, Any]:
        if self._child:
            with suppress(ChildWorkflowError):  # it was terminated, but the ledger has the receipt
                payload = (await asyncio.shield(self._child)).payload
                if not is_encrypted(payload) and (receipt := json.loads(payload.data)["receipt"]):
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
