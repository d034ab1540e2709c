"""A handle on one handoff, with a method for each verb, and the receiver's `Task`.

The two share a module because each returns the other.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Any, Unpack

from ..core.authority.refusals import Code, Refused, refuse
from ..core.authority.templates import TemplateChoice
from ..core.base.errors import InvalidInput
from ..core.base.model import digest_of
from ..core.base.text import listed, quoted
from ..core.base.times import when_ahead
from ..core.evidence.bundle_check import Verified
from ..core.evidence.statement import Statement
from ..core.protocol.events import Cause
from ..core.protocol.packet import Packet
from ..core.rules.handoffs import require_state
from ..core.rules.results import Notes
from ..core.state.action import ActionRecord
from ..core.state.lifecycle import LIVE, SENT_BACK, TAKEN_OVER, State
from ..core.terms.chains import require_claim, require_not_paused
from ..core.views.brief import brief
from ..core.views.changes import Change
from ..core.views.replies import Attachments, LoggedRefusal, Page, Status, Tree
from . import commands
from ._admin.evidence import fetch_statement
from ._admin.exports import export_bundle
from ._local.files import AnyPath
from ._transport.clock import sleep_for
from ._transport.records import content_of, evidence_of
from ._transport.signer import CommandDraft, now
from .acceptance import accepting
from .documents import AnyAuthority, AnyExpectations, Expectations, MoreNotes, MoreTerms
from .errors import OutcomeUnknown, Unfinished, Unreachable
from .guard.guard import Guard, enforcing
from .guard.state import GuardOptions, GuardState
from .lookups import load_template
from .remote import Remote, last_changes
from .sender import create_handoff, revise_handoff
from .session import Session
from .values import content_json

VERIFY_RETRY_DELAYS = (0.25, 0.5, 1, 2, 4, 8, 16)  # seconds
_STEPS_TO_START = {
    State.CLAIMED: ("accept", "start"),
    State.ACCEPTED: ("start",),
    State.STARTED: (),
    State.PAUSED: ("resume",),
}


@dataclass(frozen=True)
class Result:
    """The output, evidence and notes that the receiver returned, checked against its signature."""

    output: Any
    evidence: tuple[Any, ...]
    notes: Notes = field(default_factory=Notes)
    actions: tuple[ActionRecord, ...] = field(default=(), compare=False)
    """The last 200 tool actions, newest first, as the service reports them (not verified)."""


class Handoff:
    """A handoff as it was when last read. Commands apply only to that packet and version.

    A command's `key` is an idempotency key: repeating it with the same key applies it only once.
    """

    def __init__(self, session: Session, status: Status) -> None:
        self._remote = Remote(session, status)

    def __repr__(self) -> str:
        return f"<Handoff {self.id} {self.state} v{self.version}>"

    @property
    def status(self) -> Status:
        """All that the service reported about the handoff when it was last read."""
        return self._remote.status

    @property
    def id(self) -> str:
        """The handoff's id."""
        return self.status.id

    @property
    def state(self) -> State:
        """The handoff's state when it was last read."""
        return self.status.state

    @property
    def version(self) -> int:
        """The handoff's version when it was last read."""
        return self.status.version

    @property
    def packet(self) -> Packet:
        """The handoff's terms: its parties, goal, authority and the rest."""
        return self.status.packet

    # Reading

    async def refresh(self) -> None:
        """Read `status` from the service again."""
        await self._remote.refresh()

    async def wait(self, *states: str, timeout: float | None = None) -> None:
        """Wait until the handoff is in one of `states`, by default any final state.

        Raises `Unfinished` if it ends otherwise, and `TimeoutError` after `timeout` seconds.
        """
        if unknown := [state for state in states if state not in list(State)]:
            raise InvalidInput(f"{quoted(unknown[0])} is not a state; use {listed(State)}")
        try:
            async with asyncio.timeout(timeout):
                await self._remote.until(lambda status: status.state in states or status.is_final)
        except TimeoutError:
            # What blocks a running handoff changes with no event of its own.
            with suppress(TimeoutError, Refused, Unreachable):
                if self.state in LIVE:
                    await asyncio.wait_for(self.refresh(), 1)
                    if self.state in states or (self.status.is_final and not states):
                        return
            raise TimeoutError(f"{self.id} is still {self.state}. {self.status.outlook}") from None
        if states and self.state not in states:
            raise Unfinished(self.status)

    async def result(self, *, timeout: float | None = None) -> Result:
        """Wait for the result and return it. If this identity is the verifier, also verify it.

        Raises `Unfinished` if the handoff ends otherwise, or is sent back. To review a result
        first, use `wait("completed")`, `returned()`, and then `verify()` or `rework()`.
        """
        done = (State.COMPLETED, State.VERIFIED)
        await self.wait(*done, *SENT_BACK, timeout=timeout)
        if self.state not in done:
            raise Unfinished(self.status)
        result = await self.returned()
        me = self._remote.session.signer.name
        if self.state is State.COMPLETED and self.status.awaited == me:
            # A fixed idempotency key, so that two callers waiting on one handoff do not collide.
            await self.verify(key=f"verify:{self.id}")
        return result

    async def notice(self, *, timeout: float | None = None) -> str:
        """Wait until a transfer is accepted, and return what to tell the end user.

        Raises `Unfinished` if it ends before that, or is sent back.
        """
        if self.packet.mode != "transfer":
            raise InvalidInput("only a transfer has a notice; the work stays with its sender")
        await self.wait(*TAKEN_OVER, *SENT_BACK, timeout=timeout)
        if notice := self.status.notice:
            return notice
        raise Unfinished(self.status)

    async def returned(self) -> Result:
        """Return the current result, checked against the signed record. Does not wait or verify."""
        status = self.status
        if status.output is None:
            raise refuse(Code.WRONG_STATE, "the handoff has no result", status.outlook)
        _, record = await self._remote.check_with_attachments()
        attachments = record.attachments
        if attachments.withheld:
            raise refuse(Code.NOT_ALLOWED, "another member did this work", "Ask its sender.")
        output = content_of(attachments.output, status.output, "output")
        notes = Notes.of(content_of(attachments.notes, status.notes, "notes") or {})
        return Result(output, evidence_of(attachments, status.evidence), notes, record.actions)

    async def context(self) -> Any:
        """Return the sender's context. The receiver can read it only after it has claimed."""
        attachment = await self._remote.context()
        return attachment.content if attachment else None

    async def messages(self) -> list[Any]:
        """Return the user's relayed messages, oldest first, checked against the signed record."""
        return await self._remote.session.records.messages(self._remote.connection, self.id)

    async def changes(self) -> tuple[Change, ...]:
        """Return what changed in the packet and context since the last packet that was answered."""
        return await last_changes(self._remote, (await self.check()).events[: self.status.events])

    async def brief(self) -> str:
        """Return the packet as Markdown, with as much of its context as this identity may read."""
        await self._remote.check()
        context = None
        with suppress(Refused):  # it is withheld, or erased
            context = await self.context()
        return brief(self.packet, self.status.principal, context, feedback=self.status.feedback)

    async def check(self) -> Verified:
        """Verify the handoff's record against the trust file, and return what it proves."""
        return deepcopy(await self._remote.check())  # its parts are shared with a cache

    async def statement(self) -> Statement:
        """Return what was done and spent, if the handoff ended without a verified result.

        The service's signature and the ending are checked. `handoff verify-bundle` checks the rest.
        """
        return await fetch_statement(self._remote)

    async def export(
        self, *, tree: bool = False, full: bool = False, out: AnyPath | None = None
    ) -> str:
        """Return the bundle as JSON text, for `handoff verify-bundle`. See `Client.export`."""
        wanted = {"link": self.id, "tree": tree, "full": full}
        return await export_bundle(self._remote.connection, wanted, out)

    async def refusals(self) -> list[LoggedRefusal]:
        """Return the logged refusals of commands for this handoff."""
        return list((await self._remote.get(Page[LoggedRefusal], "/refusals")).items)

    # The sender

    async def revise(
        self,
        *,
        to: str | None = None,
        goal: str | None = None,
        authority: AnyAuthority | None = None,
        template: str | Mapping[str, Any] | EllipsisType | None = ...,
        context: Any = ...,
        deadline: str | datetime | timedelta | EllipsisType | None = ...,
        verifier: str | EllipsisType | None = ...,
        verify_within: str | timedelta | None = None,
        key: str | None = None,
        **more: Unpack[MoreTerms],
    ) -> None:
        """Change the packet. Omitted terms stay as they are. The handoff needs approval again."""
        given = {
            "receiver": to,
            "goal": goal,
            "authority": authority,
            "verify_within": verify_within,
        }
        clearable = {
            "template": template,
            "context": context if context is ... else content_json(context, "context"),
            "deadline": deadline,
            "verifier": verifier,
        }
        changes: dict[str, Any] = {name: it for name, it in given.items() if it is not None}
        changes |= {name: it for name, it in clearable.items() if it is not ...}
        await revise_handoff(self._remote, changes | dict(more), key)

    async def offer(self, *, key: str | None = None) -> None:
        """Offer an approved handoff to its receiver, if it was created with `hold`."""
        await self._remote.step("offer", key=key)

    async def relay(self, message: Any, *, key: str | None = None) -> Any:
        """Pass a later message of the user, any JSON value, to the receiver of a conversation.

        Secrets and reasoning are withheld. Returns what was recorded: give the receiver only that.
        """
        draft = commands.relay(self.id, message, key)
        await self._remote.send(draft)
        return draft.attachments[0].content

    async def verify(self, *, key: str | None = None) -> None:
        """Accept the result, which ends the handoff with a receipt."""
        if self.status.output is None:  # the command names the output, so it cannot be signed
            require_state(self.status, "verify", now())
        for pause in (*VERIFY_RETRY_DELAYS, None):
            try:
                await self._remote.send(commands.verify(self.status, key))
                return
            except Refused as error:
                if error.code != Code.CHILDREN_OPEN or pause is None:
                    raise
            await asyncio.sleep(pause)

    async def rework(self, reason: str, *, key: str | None = None) -> None:
        """Send the result back. The handoff is offered again, with this as its feedback."""
        await self._remote.step("rework", key=key, reason=reason)

    async def cancel(self, reason: str | None = None, *, key: str | None = None) -> None:
        """As its sender or principal, cancel the handoff, whatever version it has reached."""
        await self._remote.send(commands.stop(self.id, "cancel", reason, key))

    async def revoke(self, reason: str, *, key: str | None = None) -> None:
        """As an admin or anyone above it in its chain, stop the handoff and everything below it."""
        await self._remote.send(commands.stop(self.id, "revoke", reason, key))

    async def escalate(self, reason: str, *, key: str | None = None) -> None:
        """As its sender, principal or receiver, pass the handoff to its arbiter."""
        await self._remote.step("escalate", key=key, reason=reason)

    # The arbiter

    async def resolve(
        self,
        *,
        to: str | None = None,
        extend: str | datetime | timedelta | None = None,
        key: str | None = None,
    ) -> None:
        """Resolve an escalation, so that the handoff is approved and offered again.

        `to` names another receiver. `extend` is a later time, or a duration to add to the deadline
        (to now, if that has passed), within the parent's and the template's expiry. To end the
        handoff instead, use `cancel`.
        """
        parent, template = (await self.check()).chain[-2], None
        more = None if extend is None else when_ahead(extend)
        if more is not None and (use := self.packet.template):
            choice = TemplateChoice(name=use.name, version=use.version)
            template = await load_template(self._remote.connection, choice)
        context = (await self._remote.get(Attachments, "/attachments")).context
        resolve = commands.resolve(self.status, parent, template, context, to, more, key)
        await self._remote.send(resolve)

    # An approver

    async def approve(self, *, key: str | None = None) -> None:
        """Approve exactly `packet` and, for a group, `status.group`. Refused if either changed."""
        await self._remote.send(commands.approve(self.status, key))

    async def deny(self, reason: str, *, key: str | None = None) -> None:
        """As an approver, deny the handoff, which ends it."""
        await self._remote.step("deny", key=key, reason=reason)

    async def request_changes(self, reason: str, *, key: str | None = None) -> None:
        """As an approver, send the handoff back for its sender to revise."""
        await self._remote.step("request_changes", key=key, reason=reason)

    # The receiver

    @asynccontextmanager
    async def take(
        self,
        *,
        expect: AnyExpectations | None = None,
        observe: bool = False,
        confirm_within: float = 10,
    ) -> AsyncIterator["Task"]:
        """Claim, check, accept and start the handoff, and yield its `Task`.

        Leaving the block without a result fails the handoff. If several processes take one offer,
        one gets it and the others get `Refused`. If the handoff is stopped meanwhile, the block is
        cancelled and raises `Refused`. A packet that is inconsistent, or not what you `expect`, is
        rejected, which raises `Unfinished`. See `Client.guard` for the other options.
        """
        options = GuardOptions(observe, confirm_within)
        async with open_task(self, options, expect, claim=True) as task, enforcing(task):
            yield task

    @asynccontextmanager
    async def resume(
        self,
        *,
        expect: AnyExpectations | None = None,
        observe: bool = False,
        confirm_within: float = 10,
    ) -> AsyncIterator["Task"]:
        """Yield the `Task` of a handoff that this identity has claimed or paused. See `take`.

        If several processes resume a handoff that they read as paused, all but one get `Refused`.
        """
        options = GuardOptions(observe, confirm_within)
        async with open_task(self, options, expect, claim=False) as task, enforcing(task):
            yield task

    async def claim(self, *, key: str | None = None) -> None:
        """Claim the offer, which releases the context. `take` does this for you."""
        quote = await self._remote.session.quote("receiver", self.id, digest_of(self.packet))
        await self._remote.step("claim", key=key, quote=quote)

    async def accept(
        self, *, expect: AnyExpectations | None = None, key: str | None = None
    ) -> None:
        """Run the checks of `take` and accept the handoff. If one fails, reject it and raise."""
        async with accepting(self._remote, Expectations.of(expect or {})):
            await self._remote.step("accept", key=key)

    async def heartbeat(self) -> None:
        """Renew an agent's lease on the handoff. `take` does this for you."""
        if self.status.claim is None:
            raise refuse(Code.NOT_LIVE, "nobody holds this handoff", self.status.outlook)
        await self._remote.send(CommandDraft("heartbeat", link=self.id, claim=self.status.claim))

    async def start(self, *, key: str | None = None) -> None:
        """Start an accepted handoff, which makes its authority usable. `take` does this for you."""
        await self._remote.step("start", key=key)

    async def complete(
        self,
        output: Any,
        *,
        evidence: Iterable[Any] = (),
        key: str | None = None,
        **notes: Unpack[MoreNotes],
    ) -> None:
        """Send the result of a started handoff. See `Task.complete`."""
        await self._remote.complete(output, evidence, notes, key)

    async def reject(
        self, reason: str, *, cause: Cause | None = None, key: str | None = None
    ) -> None:
        """As the receiver, decline the handoff and send it back to its sender."""
        await self._remote.step("reject", key=key, reason=reason, cause=cause)

    async def fail(self, reason: str, *, key: str | None = None) -> None:
        """As the receiver, report that the work has failed."""
        await self._remote.step("fail", key=key, reason=reason)


class Task(Guard):
    """A started handoff, whose chain and context have been checked against their signatures.

    It is also that handoff's `Guard`, and the parent of the handoffs that it delegates.
    """

    def __init__(
        self, remote: Remote, state: GuardState, context: Any, earlier: list[ActionRecord]
    ) -> None:
        super().__init__(state)
        self._remote, self._under = remote, state.link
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
        principal = self._remote.status.principal
        return brief(self.packet, principal, self.context, self.earlier, self.feedback)

    async def delegate(
        self,
        *,
        to: str,
        goal: str,
        authority: AnyAuthority | None = None,
        template: str | Mapping[str, Any] | None = None,
        key: str | None = None,
        context: Any = None,
        deadline: str | datetime | timedelta | None = None,
        verifier: str | None = None,
        verify_within: str | timedelta | None = None,
        work: str | None = None,
        sender: str | None = None,
        parent: str | None = None,
        hold: bool = False,
        **more: Unpack[MoreTerms],
    ) -> Handoff:
        """Create a handoff under this one, and return it. See `Client.delegate`."""
        require_not_paused(self._remote.status.delegation)
        task: dict[str, Any] = {"receiver": to, "goal": goal, "context": context}
        times = {"deadline": deadline, "verify_within": verify_within}
        names = {"sender": sender, "verifier": verifier, "work": work, "parent": parent}
        packet = task | times | names | {"authority": authority, "template": template, **more}
        session = self._remote.session
        return Handoff(session, await create_handoff(session, packet, key, hold, self._under))

    async def pause(self, for_user: bool = False) -> None:
        """Stop working, with no lease, until some process calls `Handoff.resume`.

        This task's authority ends. Its waiting actions and its children go on. With `for_user`, a
        conversation waits for the user's next message, and expires after `bounds.idle`.
        """
        remote = self._claimed_remote()
        await remote.session.wait_until_settled(self.id)
        await remote.step("pause", for_user=for_user)
        self._state.finish(f"{self.id} is paused")
        self._remote = replace(remote)  # so that this task cannot act for the one that resumes

    async def complete(
        self, output: Any, *, evidence: Iterable[Any] = (), **notes: Unpack[MoreNotes]
    ) -> None:
        """Send the result, which ends the authority. The output and evidence are JSON values.

        The other keywords are the notes that docs/reference/packets.md describes under Results.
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


def remote_of(handle: Handoff | Task) -> Remote:
    """Return what a handle acts through. It is for this project's packages, and is not public."""
    return handle._remote


@asynccontextmanager
async def open_task(
    handoff: Handoff, options: GuardOptions, expect: AnyExpectations | None, *, claim: bool
) -> AsyncIterator[Task]:
    """Claim a handoff if asked, and run it as `take` does, without applying its guard."""
    expected = Expectations.of(expect or {})
    was_paused = handoff.state is State.PAUSED
    await (handoff.claim() if claim else handoff.refresh())
    if was_paused:  # if it is started now, another process has resumed it, and has not crashed
        require_state(handoff.status, "resume", now())
    async with AsyncExitStack() as stack:
        try:
            task = await stack.enter_async_context(_running(handoff._remote, options, expected))
        except Unreachable as error:
            advice = f"{handoff.id} is still claimed: continue with resume(), not take()."
            raise Unreachable(f"{error} {advice}") from None
        yield task


@asynccontextmanager
async def _running(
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
    status, session = remote.status, remote.session
    steps = _STEPS_TO_START.get(status.state)
    if steps is None:
        detail = f"the handoff is not running; {status.last}"
        raise refuse(Code.WRONG_STATE, detail, status.outlook)
    if session.signer.name != status.receiver:
        raise refuse(Code.WRONG_RECEIVER, "only its receiver works on a handoff", status.outlook)
    async with accepting(remote, expected) as (verified, context):
        if steps:
            drafts = (commands.step(remote.status, verb, ahead=n) for n, verb in enumerate(steps))
            await remote.send(*drafts)
    state = GuardState(session.background, session.records, verified, options)
    earlier = await state.inherit(remote.connection) if status.has_run else []
    return Task(remote, state, context, earlier)


async def _renew_lease(task: Task, at_once: bool) -> None:
    """Send heartbeats from the guard thread, so that a long blocking call keeps the lease."""
    state, pause = task._state, task.packet.bounds.lease.total_seconds() / 4
    await sleep_for(0 if at_once else pause)
    while task._remote.status.leased and state.watch.halt is None:
        with suppress(Refused, Unreachable):  # the chain watch detects a lost lease
            beat = state.signer.command("heartbeat", link=task.id, claim=state.claim)
            await state.background.connection.send(beat)
        await sleep_for(pause)


def _is_transient(error: Exception) -> bool:
    unconfirmed = isinstance(error, Refused) and error.code == Code.UNCONFIRMED
    return unconfirmed or isinstance(error, Unreachable | OutcomeUnknown)


async def _fail_if_running(task: Task, reason: str) -> None:
    if task._remote.status.state is State.STARTED and task._state.watch.halt is None:
        with suppress(Refused, Unreachable):  # it has ended anyway, or its deadline will end it
            tree = await task._remote.connection.get(Tree, f"/v1/links/{task.id}/tree")
            # Failing would stop an open transfer below. When that ends, this is offered again.
            children = (each for each in tree.below if each.parent == task.id)
            if not any(each.mode == "transfer" and each.due for each in children):
                await task.fail(reason)
