"""The receiver's side of a handoff, from the claim to the result."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, Unpack

from ..core.authority.refusals import Code, Refused, refuse
from ..core.protocol.packet import Packet
from ..core.state.action import ActionRecord
from ..core.state.lifecycle import State
from ..core.terms.budgets import Balance
from ..core.terms.chains import require_claim
from ..core.views.brief import brief
from ..core.views.replies import Tree
from ._transport.remote import Remote
from .acceptance import accepting
from .documents import Expectations
from .errors import OutcomeUnknown, Unreachable
from .guard.guard import Guard
from .guard.state import GuardOptions, GuardState
from .sender import Sender
from .terms import MoreNotes

_MAX_BRIEFED = 100  # actions
_STEPS_TO_START = {
    State.CLAIMED: ("accept", "start"),
    State.ACCEPTED: ("start",),
    State.STARTED: (),
}


class Task(Guard, Sender):
    """A started handoff, whose chain and context have been checked against their signatures.

    It is also that handoff's `Guard`, and the parent of the handoffs that it delegates.
    """

    def __init__(
        self, remote: Remote, state: GuardState, context: Any, earlier: list[ActionRecord]
    ) -> None:
        super().__init__(state)
        self._remote, self._session, self._under = remote, remote.session, state.link
        packet = remote.status.packet
        self.sender: str = packet.sender
        self.goal: str = packet.goal
        self.packet: Packet = packet
        self.context: Any = context
        self.feedback: str | None = remote.status.feedback
        """Why an earlier result was sent back."""
        self.earlier: list[ActionRecord] = earlier
        """What earlier attempts at this handoff did, or may have done, oldest first."""

    def brief(self) -> str:
        """Return the packet and context as Markdown for a model, with untrusted text fenced."""
        return brief(
            self.packet,
            self._remote.status.principal,
            self.context,
            self.earlier[-_MAX_BRIEFED:],
            self.feedback,
        )

    async def budget(self) -> dict[str, Balance]:
        """Return each counter's balance, with what is `left`. Money is in its smallest unit."""
        tree = await self._remote.connection.get(Tree, f"/v1/links/{self.id}/tree")
        return tree.above[-1].budget

    async def complete(
        self, output: Any, *, evidence: Iterable[Any] = (), **notes: Unpack[MoreNotes]
    ) -> None:
        """Send the result, which ends the authority. The output and evidence are JSON values.

        Raises `NeedsRework` if it does not meet the packet; you may then try again.
        """
        await self._claimed_remote().complete(output, evidence, notes)
        self._state.finish(f"{self.id} is completed")

    async def escalate(self, reason: str) -> None:
        """Pass the handoff to its arbiter, which ends the authority."""
        self._state.finish(f"{self.id} is escalated")  # first, or the escalation would cancel us
        await self._claimed_remote().step("escalate", reason=reason)

    async def fail(self, reason: str) -> None:
        """Report that the work has failed, which ends the authority."""
        await self._claimed_remote().step("fail", reason=reason)
        self._state.finish(f"{self.id} has failed")

    def _claimed_remote(self) -> Remote:
        """Check our claim first. Steps name only a version, and a refresh may have advanced it."""
        require_claim(self._remote.status.delegation, self._state.claim)
        return self._remote


@asynccontextmanager
async def open_task(
    remote: Remote, options: GuardOptions, expected: Expectations
) -> AsyncIterator[Task]:
    """Start a claimed handoff, and fail it if the block ends without a result.

    A cancelled task, an outage or an unknown outcome leaves it started, so that it can be resumed.
    """
    resumed = remote.status.state is State.STARTED
    task = await _start(remote, options, expected)
    heartbeats = remote.session.background.start(_renew_lease(task, at_once=resumed))
    try:
        await task._state.open(from_the_start=True)
        yield task
    except Exception as error:
        # Only the type: a reason is stored permanently, and an error's text may hold a secret.
        if not _is_transient(error):
            await _fail_if_running(task, f"the receiver stopped with {type(error).__name__}")
        raise
    else:
        await _fail_if_running(task, "the receiver stopped without a result")
    finally:
        heartbeats.cancel()
        await task.close()


async def _start(remote: Remote, options: GuardOptions, expected: Expectations) -> Task:
    status = remote.status
    steps = _STEPS_TO_START.get(status.state)
    if steps is None:
        raise _not_running(remote)
    if remote.signer.name != status.receiver:
        raise refuse(Code.WRONG_RECEIVER, "only its receiver works on a handoff", status.outlook)
    async with accepting(remote, expected) as (verified, context):
        if steps:
            await remote.send(*(remote.sign(verb, ahead=n) for n, verb in enumerate(steps)))
    state = GuardState(remote.session, verified, options)
    earlier = await state.inherit(remote.connection) if status.has_run else []
    return Task(remote, state, context, earlier)


async def _renew_lease(task: Task, at_once: bool) -> None:
    """Send heartbeats from the guard thread, so that a long blocking call keeps the lease."""
    state, pause = task._state, task.packet.bounds.lease.total_seconds() / 4
    await asyncio.sleep(0 if at_once else pause)
    while task._remote.status.leased and state.watch.halt is None:
        with suppress(Refused, Unreachable):  # the chain watch detects a lost lease
            beat = state.signer.command("heartbeat", link=task.id, claim=state.claim)
            await state.background.connection.send(beat)
        await asyncio.sleep(pause)


def _is_transient(error: Exception) -> bool:
    unconfirmed = isinstance(error, Refused) and error.code == Code.UNCONFIRMED
    return unconfirmed or isinstance(error, Unreachable | OutcomeUnknown)


async def _fail_if_running(task: Task, reason: str) -> None:
    if task._remote.status.state is State.STARTED and task._state.watch.halt is None:
        with suppress(Refused, Unreachable):  # it has ended anyway, or its deadline will end it
            tree = await task._remote.connection.get(Tree, f"/v1/links/{task.id}/tree")
            # Failing would stop an open transfer below. When that ends, this is offered again.
            if not any(
                each.mode == "transfer" and each.due
                for each in tree.below
                if each.parent == task.id
            ):
                await task.fail(reason)


def _not_running(remote: Remote) -> Refused:
    status = remote.status
    return refuse(Code.WRONG_STATE, f"the handoff is not running; {status.last}", status.outlook)
