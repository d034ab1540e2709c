"""All that needs a key, a clock or the network, and so cannot be workflow code."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ...activities.intake import PAYLOAD_BYTES
from ...client.client import Client, withholding
from ...client.errors import Unfinished, Unreachable, Unsent
from ...client.handoff import Handoff
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import InvalidInput, NotVerified
from ...core.base.ids import TASK_QUEUE
from ...core.protocol.batch import Request
from ...core.protocol.commands import Create
from ...core.state.lifecycle import SENT_BACK, State
from ...core.views.replies import Outcomes
from ...workflows import display
from .messages import Returned, Signed, Step

WAIT = timedelta(seconds=50)
"""Then a wait gives its slot back and is retried, so that open handoffs cannot starve a worker."""
_SIGNAL_SECONDS = 5
_TYPES = {InvalidInput: "invalid_input", NotVerified: "not_verified", Unfinished: "unfinished"}


class HandoffActivities:
    """Acts as the identity of `client`. `service_queue` is the service's HANDOFF_TASK_QUEUE."""

    def __init__(self, client: Client, *, service_queue: str = TASK_QUEUE) -> None:
        self._client, self._signing, self._task_queue = client, withholding(client), service_queue

    @property
    def all(self) -> list[Callable[..., Any]]:
        """For a worker's `activities`."""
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
        """`terms` are the arguments of `Client.delegate`. Only the context is sent yet."""
        with _final_errors():
            return await self._signed(self._signing.delegate(**terms))

    @activity.defn(name="handoff.sign_step")
    async def sign_step(self, step: Step) -> Signed:
        with _final_errors():
            handoff = await self._signing.get(step.handoff)
            if step.version not in (None, handoff.version):
                moved = f"the handoff has moved on since that result: {handoff.status.last}"
                raise refuse(Code.STALE_VERSION, moved, handoff.status.outlook)
            reasons = () if step.reason is None else (step.reason,)
            return await self._signed(getattr(handoff, step.verb)(*reasons))

    @activity.defn(name="handoff.confirm")
    async def confirm(self, signed: Signed) -> None:
        """A signal gives no answer, so this fetches it. A refusal fails the activity."""
        with _final_errors():
            last = Request.of(signed.request).commands[-1].envelope.digest
            await self._client._connection.is_decided(last, within=_SIGNAL_SECONDS)
        await self.send(signed)  # a mere repeat by now, unless the signal was lost

    @activity.defn(name="handoff.send")
    async def send(self, signed: Signed) -> None:
        with _final_errors():
            await self._client._connection.send(*Request.of(signed.request).commands)

    @activity.defn(name="handoff.returned")
    async def returned(self, handoff_id: str) -> Returned:
        with _final_errors():
            handoff = await self._reaching(handoff_id, State.COMPLETED, State.VERIFIED)
            result, status = await handoff.returned(), handoff.status
            ours = status.state is State.COMPLETED and status.awaited == self._client.name
            notes = result.notes.plain()
            return _fitting(
                Returned(result.output, list(result.evidence), notes, status.version, ours)
            )

    @activity.defn(name="handoff.receipt")
    async def receipt(self, handoff_id: str) -> dict[str, Any]:
        """For a workflow that cannot simply await its child."""
        with _final_errors():
            handoff = await self._reaching(handoff_id, State.VERIFIED)
            receipt: dict[str, Any] = json.loads(await handoff.export())["receipts"][handoff_id]
            return receipt

    async def _signed(self, write: Awaitable[object]) -> Signed:
        try:
            await write
        except Unsent as unsent:
            batch, first = unsent.batch, unsent.batch.first
            summary = display.summary(first.packet) if isinstance(first, Create) else None
            if (
                batch.request.attachments
            ):  # or the history of the handoff's workflow would keep them
                await self._client._connection.post(Outcomes, "/v1/attachments", batch.request)
            request = batch.without_attachments.plain()
            return Signed(first.venue, self._task_queue, batch.verbs, request, summary)
        raise InvalidInput("that step signs no command")

    async def _reaching(self, handoff_id: str, *states: State) -> Handoff:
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


def _fitting(message: Returned) -> Returned:
    """Temporal would retry for ever. Its converter writes six bytes for a non-ASCII letter."""
    if len(json.dumps(vars(message), separators=(",", ":"))) > PAYLOAD_BYTES:
        detail = "as JSON in ASCII, it is larger than a Temporal payload may be"
        raise refuse(Code.TOO_LARGE, detail, "Use the client in an activity of your own.")
    return message


@contextmanager
def _final_errors() -> Iterator[None]:
    """Only an outage is worth a retry."""
    try:
        yield
    except Unreachable as error:
        raise ApplicationError(str(error), type="unreachable") from None
    except Refused as no:
        benign = ApplicationErrorCategory.BENIGN  # an answer, and no fault of the worker's
        raise ApplicationError(
            str(no), type=str(no.code), non_retryable=True, category=benign
        ) from None
    except (InvalidInput, NotVerified, Unfinished) as error:
        kind = next(name for each, name in _TYPES.items() if isinstance(error, each))
        raise ApplicationError(str(error), type=kind, non_retryable=True) from None
