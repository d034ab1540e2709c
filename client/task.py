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
from .errors import OutcomeUnknown, Unreachable
from .expectations import Expectations
from .guard.guard import Guard
from .guard.state import Gate, Manner
from .sender import Sender
from .terms import MoreNotes

_BRIEFED = 100  # actions
_STEPS_TO_START = {
    State.CLAIMED: ("accept", "start"),
    State.ACCEPTED: ("start",),
    State.STARTED: (),
}


class Task(Guard, Sender):
    """A started handoff, whose chain and context have been checked against their signatures.

    It is the guard of that handoff, and what it delegates lies below it.
    """

    def __init__(
        self, remote: Remote, gate: Gate, context: Any, earlier: list[ActionRecord]
    ) -> None:
        super().__init__(gate)
        self._remote, self._session, self._under = remote, remote.session, gate.link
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
        """The packet and its context as Markdown for a model, with untrusted material fenced."""
        return brief(
            self.packet,
            self._remote.status.principal,
            self.context,
            self.earlier[-_BRIEFED:],
            self.feedback,
        )

    async def budget(self) -> dict[str, Balance]:
        """By counter, with what is `left` of each. Money is in its smallest unit."""
        tree = await self._remote.connection.get(Tree, f"/v1/links/{self.id}/tree")
        return tree.above[-1].budget

    async def complete(
        self, output: Any, *, evidence: Iterable[Any] = (), **notes: Unpack[MoreNotes]
    ) -> None:
        """Return the result, which ends the authority. It and each evidence are JSON values.

        Raises `NeedsRework` if it does not meet the packet; you may then try again.
        """
        await self._ours().complete(output, evidence, notes)
        self._gate.finish(f"{self.id} is completed")

    async def escalate(self, reason: str) -> None:
        """Hand it to the person who settles its disputes, which ends the authority."""
        self._gate.finish(f"{self.id} is escalated")  # first, or its own ending would cancel us
        await self._ours().step("escalate", reason=reason)

    async def fail(self, reason: str) -> None:
        await self._ours().step("fail", reason=reason)
        self._gate.finish(f"{self.id} has failed")

    def _ours(self) -> Remote:
        """Steps name only a version, and its handle may have been refreshed past our claim."""
        require_claim(self._remote.status.holding, self._gate.claim)
        return self._remote


@asynccontextmanager
async def working(remote: Remote, manner: Manner, expected: Expectations) -> AsyncIterator[Task]:
    """Start a claimed handoff, and never leave its sender waiting on work that has stopped.

    A cancelled task, an outage or an unknown outcome leaves it started, so that it can be resumed.
    """
    resumed = remote.status.state is State.STARTED
    task = await _start(remote, manner, expected)
    beating = remote.session.background.start(_keep_the_lease(task, at_once=resumed))
    try:
        await task._gate.open(from_the_start=True)
        yield task
    except Exception as error:
        # Only the type: a reason is kept for good, and an error's text may hold a secret.
        if not _can_pass(error):
            await _fail_if_running(task, f"the receiver stopped with {type(error).__name__}")
        raise
    else:
        await _fail_if_running(task, "the receiver stopped without a result")
    finally:
        beating.cancel()
        await task.close()


async def _start(remote: Remote, manner: Manner, expected: Expectations) -> Task:
    status = remote.status
    steps = _STEPS_TO_START.get(status.state)
    if steps is None:
        raise _not_running(remote)
    if remote.signer.name != status.receiver:
        raise refuse(Code.WRONG_RECEIVER, "only its receiver works on a handoff", status.outlook)
    async with accepting(remote, expected) as (verified, context):
        if steps:
            await remote.send(*(remote.sign(verb, ahead=n) for n, verb in enumerate(steps)))
    gate = Gate(remote.session, verified, manner)
    earlier = await gate.inherit(remote.connection) if status.has_run else []
    return Task(remote, gate, context, earlier)


async def _keep_the_lease(task: Task, at_once: bool) -> None:
    """On the guards' thread, so that a long blocking call does not pass for a dead process."""
    gate, pause = task._gate, task.packet.bounds.lease.total_seconds() / 4
    await asyncio.sleep(0 if at_once else pause)
    while task._remote.status.leased and gate.watch.halt is None:
        with suppress(Refused, Unreachable):  # the guard hears of a lost lease by itself
            beat = gate.signer.command("heartbeat", link=task.id, claim=gate.claim)
            await gate.background.connection.send(beat)
        await asyncio.sleep(pause)


def _can_pass(error: Exception) -> bool:
    unconfirmed = isinstance(error, Refused) and error.code == Code.UNCONFIRMED
    return unconfirmed or isinstance(error, Unreachable | OutcomeUnknown)


async def _fail_if_running(task: Task, reason: str) -> None:
    if task._remote.status.state is State.STARTED and task._gate.watch.halt is None:
        with suppress(Refused, Unreachable):  # it has ended anyway, or its deadline will end it
            tree = await task._remote.connection.get(Tree, f"/v1/links/{task.id}/tree")
            # Failing would stop the one who takes over. It is offered again once that has ended.
            if not any(
                each.mode == "transfer" and each.due
                for each in tree.below
                if each.parent == task.id
            ):
                await task.fail(reason)


def _not_running(remote: Remote) -> Refused:
    status = remote.status
    return refuse(Code.WRONG_STATE, f"the handoff is not running; {status.last}", status.outlook)
