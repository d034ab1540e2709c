"""The receiver's side of a handoff, from the claim to the result."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..core.attachments import Attachment
from ..core.authority import Action, Authority, check
from ..core.errors import InvalidInput, NotVerified
from ..core.lifecycle import State
from ..core.refusals import Code, Refused, refuse
from ..core.replies import Attachments
from .errors import Unreachable
from .remote import Remote, content_of
from .signer import now

_STEPS_TO_START = {
    State.CLAIMED: ("accept", "start"),
    State.ACCEPTED: ("start",),
    State.STARTED: (),
}


class Task:
    """A started handoff, whose chain and context have been checked against their signatures."""

    def __init__(self, remote: Remote, context: Any) -> None:
        self._remote = remote
        packet = remote.status.packet
        self.id: str = remote.status.id
        self.sender: str = packet.sender
        self.goal: str = packet.goal
        self.authority: Authority = packet.authority
        self.context: Any = context

    async def require(
        self,
        capability: str,
        *,
        resources: Iterable[str] = (),
        data: Iterable[str] = (),
        recipients: Iterable[str] = (),
        arguments: Mapping[str, Any] | None = None,
        amount: str | None = None,
    ) -> None:
        """Raise `Refused` unless the handoff still runs and its authority permits this action.

        It judges one action at a time, and does not count against the budget's totals.
        """
        touched = {"resources": resources, "data": data, "recipients": recipients}
        action = Action.of(
            {"capability": capability, "arguments": arguments, "amount": amount, **touched}
        )
        if violations := check(self.authority, action, now()):
            raise refuse(
                Code.EXCEEDS_AUTHORITY,
                f"this handoff does not permit that {action.capability}",
                f"Stay within its authority, or ask {self.sender} for a wider handoff.",
                violations=violations,
            )
        await self._remote.refresh()
        if self._remote.status.state is not State.STARTED:
            raise _not_running(self._remote)

    async def complete(self, output: Any, *, evidence: Iterable[Any] = ()) -> None:
        """Return the result, which ends the authority. It and each evidence are JSON values."""
        await complete(self._remote, output, evidence, key=None)

    async def fail(self, reason: str) -> None:
        await self._remote.step("fail", reason=reason)


async def complete(remote: Remote, output: Any, evidence: Iterable[Any], key: str | None) -> None:
    if isinstance(evidence, str | Mapping):
        raise InvalidInput("evidence is a list; write evidence=[item]")
    attachments = tuple(Attachment.salted(content) for content in (output, *evidence))
    first, *others = (attachment.digest for attachment in attachments)
    await remote.step("complete", attachments, key=key, output=first, evidence=others)


@asynccontextmanager
async def working(remote: Remote) -> AsyncIterator[Task]:
    """Start a claimed handoff, and never leave its sender waiting on work that has stopped.

    A cancelled task or an outage leaves it started, so that it can be resumed.
    """
    task = await _start(remote)
    try:
        yield task
    except Unreachable:
        raise
    except Exception as error:
        # Only the type: a reason is kept for good, and an error's text may hold a secret.
        await _fail_if_running(remote, f"the receiver stopped with {type(error).__name__}")
        raise
    await _fail_if_running(remote, "the receiver stopped without a result")


async def _start(remote: Remote) -> Task:
    status = remote.status
    steps = _STEPS_TO_START.get(status.state)
    if steps is None:
        raise _not_running(remote)
    if remote.signer.name != status.packet.receiver:
        raise refuse(Code.WRONG_RECEIVER, "only its receiver works on a handoff", status.outlook)
    try:
        await remote.check()
        attachments = await remote.get(Attachments, "/attachments")
        context = content_of(attachments.context, status.packet.context, "context")
    except NotVerified as error:
        with suppress(Refused):
            await remote.step("reject", reason=f"its record does not verify: {error}"[:1000])
        raise
    if steps:
        await remote.send(*(remote.sign(verb, ahead=n) for n, verb in enumerate(steps)))
    return Task(remote, context)


async def _fail_if_running(remote: Remote, reason: str) -> None:
    if remote.status.state is State.STARTED:
        with suppress(Refused, Unreachable):  # it has ended anyway, or its deadline will end it
            await remote.step("fail", reason=reason)


def _not_running(remote: Remote) -> Refused:
    status = remote.status
    return refuse(Code.WRONG_STATE, f"the handoff is not running; {status.last}", status.outlook)
