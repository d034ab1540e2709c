"""The steps that need a key, a clock or the network, and so cannot be workflow code."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ...activities.intake import PAYLOAD_BYTES
from ...client.client import Client, session_of, sign_only_client
from ...client.errors import Unfinished, Unreachable, Unsent
from ...client.handoff import Handoff, remote_of
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import InvalidInput, NotVerified
from ...core.base.ids import TASK_QUEUE
from ...core.protocol.batch import Request
from ...core.protocol.commands import Create
from ...core.rules.handoffs import require_state
from ...core.state.lifecycle import SENT_BACK, State
from ...core.views.replies import Outcomes
from ...workflows import display
from .messages import Returned, Signed, Step

WAIT = timedelta(seconds=50)
"""A wait is retried after this long, which frees its slot so that it cannot starve a worker."""
_SIGNAL_SECONDS = 5
_ERROR_TYPES = {
    InvalidInput: "invalid_input",
    NotVerified: "not_verified",
    Unfinished: "unfinished",
}


class HandoffActivities:
    """The activities that sign and send a workflow's handoffs. Register `all` with your worker.

    They sign as the identity of `client`. `service_queue` is the service's HANDOFF_TASK_QUEUE.
    """

    def __init__(self, client: Client, *, service_queue: str = TASK_QUEUE) -> None:
        self._client, self._signing = client, sign_only_client(client, records_refusals=True)
        self._connection, self._task_queue = session_of(client).connection, service_queue

    @property
    def all(self) -> list[Callable[..., Any]]:
        """Every activity, to pass to a worker as `activities`."""
        return [
            self.sign_create,
            self.sign_step,
            self.confirm,
            self.send,
            self.returned,
            self.receipt,
        ]

    @activity.defn(name="handoff.sign_create")
    async def sign_create(self, terms: dict[str, Any]) -> Signed:
        """Sign a create from the arguments of `Client.delegate`. Only its context is sent yet."""
        with _temporal_errors():
            return await self._sign(self._signing.delegate(**terms))

    @activity.defn(name="handoff.sign_step")
    async def sign_step(self, step: Step) -> Signed:
        """Sign a later command, such as verify or cancel, without sending it."""
        with _temporal_errors():
            handoff = await self._signing.get(step.handoff)
            if step.version not in (None, handoff.version):
                moved = f"the handoff has moved on since that result: {handoff.status.last}"
                raise refuse(Code.STALE_VERSION, moved, handoff.status.outlook)
            if step.verb == "cancel" and handoff.status.is_final:
                # Refuse here: `execute_handoff` only tidies up, and must not log a refusal.
                require_state(handoff.status, step.verb, datetime.now(UTC))
            reasons = () if step.reason is None else (step.reason,)
            return await self._sign(getattr(handoff, step.verb)(*reasons))

    @activity.defn(name="handoff.confirm")
    async def confirm(self, signed: Signed) -> None:
        """Fetch the outcome of a command sent as a signal. A refusal fails the activity."""
        with _temporal_errors():
            last = Request.of(signed.request).commands[-1].envelope.digest
            await self._connection.is_decided(last, within=_SIGNAL_SECONDS)
        await self.send(signed)  # only a repeat, unless the signal was lost

    @activity.defn(name="handoff.send")
    async def send(self, signed: Signed) -> None:
        """Send a signed command through the API. A refusal fails the activity."""
        with _temporal_errors():
            await self._connection.send(*Request.of(signed.request).commands)

    @activity.defn(name="handoff.returned")
    async def returned(self, handoff_id: str) -> Returned:
        """Wait for the handoff's result, and check its signatures."""
        with _temporal_errors():
            handoff = await self._wait_for_state(handoff_id, State.COMPLETED, State.VERIFIED)
            result, status = await handoff.returned(), handoff.status
            ours = status.state is State.COMPLETED and status.awaited == self._client.name
            evidence, notes = list(result.evidence), result.notes.plain()
            return _require_fits(Returned(result.output, evidence, notes, status.version, ours))

    @activity.defn(name="handoff.receipt")
    async def receipt(self, handoff_id: str) -> dict[str, Any]:
        """Wait until the handoff is verified, and return its signed receipt."""
        with _temporal_errors():
            handoff = await self._wait_for_state(handoff_id, State.VERIFIED)
            return (await remote_of(handoff).bundle()).receipts[handoff_id].plain()

    async def _sign(self, write: Awaitable[object]) -> Signed:
        try:
            await write
        except Unsent as unsent:
            batch, first = unsent.batch, unsent.batch.first
            summary = display.summary(first.packet) if isinstance(first, Create) else None
            if batch.request.attachments:  # uploaded, to keep them out of the handoff's history
                await self._connection.post(Outcomes, "/v1/attachments", batch.request)
            request = batch.without_attachments.plain()
            return Signed(first.routing_key, self._task_queue, batch.verbs, request, summary)
        raise InvalidInput("that step signs no command")

    async def _wait_for_state(self, handoff_id: str, *states: State) -> Handoff:
        handoff = await self._client.get(handoff_id)
        try:
            await handoff.wait(*states, *SENT_BACK, timeout=WAIT.total_seconds())
        except TimeoutError as waiting:
            raise ApplicationError(
                str(waiting),
                type="waiting",
                next_retry_delay=timedelta(seconds=1),
                category=ApplicationErrorCategory.BENIGN,
            ) from None
        if handoff.state not in states:
            raise Unfinished(handoff.status)
        return handoff


def _require_fits(message: Returned) -> Returned:
    """Refuse an oversized payload, which Temporal would retry for ever. Non-ASCII takes 6 bytes."""
    if len(json.dumps(vars(message), separators=(",", ":"))) > PAYLOAD_BYTES:
        detail = "as JSON in ASCII, it is larger than a Temporal payload may be"
        raise refuse(Code.TOO_LARGE, detail, "Use the client in an activity of your own.")
    return message


@contextmanager
def _temporal_errors() -> Iterator[None]:
    """Convert errors for Temporal. Only an outage is retried."""
    try:
        yield
    except Unreachable as error:
        raise ApplicationError(str(error), type="unreachable") from None
    except Refused as error:
        benign = ApplicationErrorCategory.BENIGN  # a refusal is not a fault of the worker
        raise ApplicationError(
            str(error), type=str(error.code), non_retryable=True, category=benign
        ) from None
    except (InvalidInput, NotVerified, Unfinished) as error:
        kind = next(name for each, name in _ERROR_TYPES.items() if isinstance(error, each))
        raise ApplicationError(str(error), type=kind, non_retryable=True) from None
