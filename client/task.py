"""The receiver's side of a handoff, from the claim to the result."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..core.acceptance import Expectations
from ..core.brief import brief
from ..core.budgets import Balance
from ..core.lifecycle import State
from ..core.packet import Packet
from ..core.refusals import Code, Refused, refuse
from ..core.replies import Tree
from .acceptance import accepting
from .errors import OutcomeUnknown, Unreachable
from .guard.gate import Gate, Manner
from .guard.guard import Guard
from .remote import Remote
from .sender import Sender

_STEPS_TO_START = {
    State.CLAIMED: ("accept", "start"),
    State.ACCEPTED: ("start",),
    State.STARTED: (),
}


class Task(Guard, Sender):
    """A started handoff, whose chain and context have been checked against their signatures.

    It is the guard of that handoff, and what it delegates lies below it.
    """

    def __init__(self, remote: Remote, gate: Gate, context: Any) -> None:
        super().__init__(gate)
        self._remote, self._session, self._under = remote, remote.session, gate.link
        packet = remote.status.packet
        self.sender: str = packet.sender
        self.goal: str = packet.goal
        self.packet: Packet = packet
        self.context: Any = context

    def brief(self) -> str:
        """The packet and its context as Markdown for a model, with untrusted material fenced."""
        return brief(self.packet, self._remote.status.principal, self.context)

    async def budget(self) -> dict[str, Balance]:
        """By counter, with what is `left` of each. Money is in its smallest unit."""
        tree = await self._remote.connection.get(Tree, f"/v1/links/{self.id}/tree")
        return tree.above[-1].budget

    async def complete(self, output: Any, *, evidence: Iterable[Any] = ()) -> None:
        """Return the result, which ends the authority. It and each evidence are JSON values."""
        await self._remote.complete(output, evidence)
        self._gate.finish(f"{self.id} is completed")

    async def fail(self, reason: str) -> None:
        await self._remote.step("fail", reason=reason)
        self._gate.finish(f"{self.id} has failed")


@asynccontextmanager
async def working(remote: Remote, manner: Manner, expected: Expectations) -> AsyncIterator[Task]:
    """Start a claimed handoff, and never leave its sender waiting on work that has stopped.

    A cancelled task, an outage or an unknown outcome leaves it started, so that it can be resumed.
    """
    task = await _start(remote, manner, expected)
    try:
        await task._gate.open()
        yield task
    except Exception as error:
        # Only the type: a reason is kept for good, and an error's text may hold a secret.
        if not _can_pass(error):
            await _fail_if_running(task, f"the receiver stopped with {type(error).__name__}")
        raise
    else:
        await _fail_if_running(task, "the receiver stopped without a result")
    finally:
        await task.close()


async def _start(remote: Remote, manner: Manner, expected: Expectations) -> Task:
    status = remote.status
    steps = _STEPS_TO_START.get(status.state)
    if steps is None:
        raise _not_running(remote)
    if remote.signer.name != status.packet.receiver:
        raise refuse(Code.WRONG_RECEIVER, "only its receiver works on a handoff", status.outlook)
    async with accepting(remote, expected) as (verified, context):
        if steps:
            await remote.send(*(remote.sign(verb, ahead=n) for n, verb in enumerate(steps)))
    return Task(remote, Gate(remote.session, verified.chain[-1], verified.policy, manner), context)


def _can_pass(error: Exception) -> bool:
    unconfirmed = isinstance(error, Refused) and error.code == Code.UNCONFIRMED
    return unconfirmed or isinstance(error, Unreachable | OutcomeUnknown)


async def _fail_if_running(task: Task, reason: str) -> None:
    if task._remote.status.state is State.STARTED and task._gate.watch.halt is None:
        with suppress(Refused, Unreachable):  # it has ended anyway, or its deadline will end it
            await task.fail(reason)


def _not_running(remote: Remote) -> Refused:
    status = remote.status
    return refuse(Code.WRONG_STATE, f"the handoff is not running; {status.last}", status.outlook)
