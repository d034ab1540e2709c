"""The tools of the MCP server. A tool's docstring is the description that the model reads."""

import asyncio
from contextlib import suppress
from typing import Any

from ...client import Client, Guard, Handoff, Task
from ...client._transport.signer import new_idempotency_key
from ...client.errors import Pending
from ...client.guard.proxying import has_ended, set_approval_timeout
from ...client.handoff import remote_of
from ...core.authority import Authority
from ...core.authority.check import rules_for
from ...core.authority.display import facets
from ...core.authority.refusals import Code, refuse
from ...core.base.encoding import digest
from ...core.base.ids import is_action, is_handoff
from ...core.identity.members import Kind
from ...core.policy import describe_needs
from ...core.state.action import ActionState
from ...core.state.lifecycle import HELD, SENT_BACK, State
from ...core.terms.budgets import Balance
from ..open_context import OpenContext
from . import schemas
from .schemas import Held, Holdings, Offers, Progress, Verdict

_MAX_OFFERS = 10  # each comes with its brief
_NEXT_STEP = {
    State.OFFERED: "Call take_handoff or reject_handoff.",
    State.STARTED: "Call check_action before each action, then complete_handoff or fail_handoff.",
    State.PAUSED: "To go on with it, call take_handoff with resume.",
    State.COMPLETED: "Check it against the criteria. Then call verify_handoff or rework_handoff.",
    **dict.fromkeys(SENT_BACK, "Call cancel_handoff, then create_handoff with better terms."),
}


class Tools:
    def __init__(self, workbench: Client, wait: float) -> None:
        self._workbench, self._wait = workbench, wait
        self._open: dict[str, OpenContext[Any]] = {}
        """The handoffs that were taken here, and the grants that actions were checked under."""
        self._only_grant = ""
        self._pending_keys: dict[str, str] = {}
        """The idempotency key of each create request that has not succeeded, by its digest."""

    async def aclose(self) -> None:
        """Stop. Unfinished handoffs stay started, and can be resumed until their lease expires."""
        await asyncio.gather(*(each.abandon() for each in self._open.values()))

    async def my_authority(self, _: schemas.Nothing) -> Holdings:
        """List what you may do and delegate, your remaining budgets, and who can take work."""
        workbench = self._workbench
        holds = [
            _describe_link(grant.id, grant.delegation.giver, grant.terms.authority, grant.budget)
            for grant in await workbench.grants(workbench.name)
        ]
        for task in self._tasks():
            holds.append(_describe_link(task.id, task.sender, task.authority, await task.budget()))
        others = [m for m in await workbench.identities() if m.name != workbench.name]
        newest = {each.name: each for each in reversed(await workbench.templates())}
        return Holdings(
            name=workbench.name,
            holds=holds,
            to_resume=[each.id for each in await self._to_resume()],
            agents=[m.name for m in others if m.kind is Kind.AGENT and not m.revoked],
            people=[m.name for m in others if m.kind is Kind.PERSON and not m.revoked],
            templates=[f"{t.name}({', '.join(t.parameters)})" for t in newest.values()],
        )

    async def create_handoff(self, form: schemas.Create) -> Progress:
        """Hand work to an agent or a teammate, with a part of your authority.

        The receiver gets only what you give here. A person may have to approve it first.
        """
        terms = form.terms()
        terms["parent"] = form.parent or await self._only_task("parent")
        # A model retries after a timeout, when the first handoff may exist after all.
        request = digest(form.text().encode())
        terms["key"] = form.key or self._pending_keys.setdefault(request, new_idempotency_key())
        handoff = await self._workbench.delegate(**terms)
        self._pending_keys.pop(request, None)
        filtering = handoff.packet.filtering
        shared = await handoff.context() if filtering.withheld else None
        withheld = [f"{each.item}: {each.why}" for each in filtering.withheld_from(shared)]
        return self._progress(handoff).replace(withheld=withheld)

    async def list_offers(self, form: schemas.ListOffers) -> Offers:
        """List the work offered to you, newest first. You get its context when you take it."""
        workbench = self._workbench
        with suppress(TimeoutError):
            await asyncio.wait_for(anext(workbench.offers()), form.seconds)
        found: list[Progress] = []
        async for offer in workbench.handoffs(state=State.OFFERED, receiver=workbench.name):
            if len(found) == _MAX_OFFERS:
                return Offers(offers=found, more=True)
            found.append(self._progress(offer).replace(brief=await offer.brief()))
        return Offers(offers=found, more=False)

    async def take_handoff(self, form: schemas.Take) -> Progress:
        """Take an offer. You then own the work, hold its authority, and get its context."""
        handoff = await self._workbench.get(form.handoff)
        if (task := self._live(handoff.id)) is None:
            if self._is_mine(handoff) and not form.resume:
                raise _not_taken_here(handoff)
            task = await self._enter(handoff.resume() if self._is_mine(handoff) else handoff.take())
        return self._progress(handoff).replace(brief=task.brief())

    async def reject_handoff(self, form: schemas.Reject) -> Progress:
        """Send an offer back to its sender, without taking it."""
        handoff = await self._workbench.get(form.handoff)
        if self._live(handoff.id):
            raise refuse(Code.WRONG_STATE, "you have taken it", "To give up, call fail_handoff.")
        await handoff.reject(form.reason, cause=form.cause)
        return self._progress(handoff)

    async def check_action(self, form: schemas.CheckAction) -> Verdict:
        """Ask just before you act, once for each action, and act only if it is permitted.

        It is recorded, and its cost is taken from the budget.
        """
        touched = form.model_dump(exclude={"capability", "under"}, exclude_defaults=True)
        guard = await self._guard(form.under or await self._only_task("under"))
        _require_named(form, guard.authority)
        try:
            await guard.require(form.capability, **touched)
        except Pending as pending:
            advice = (
                "Do not act yet. Call wait_for_status with the action, then check_action again."
            )
            return Verdict(status="pending", action=pending.action.id, next=advice)
        return Verdict(status="permitted", next=f"Do exactly this, once, under {guard.id}.")

    async def complete_handoff(self, form: schemas.Complete) -> Progress:
        """Return the result of work that you took. That ends its authority."""
        handoff = await self._workbench.get(form.handoff)
        task = self._task(handoff)
        await task.complete(**form.model_dump(exclude={"handoff"}))
        return await self._close_task(handoff, task)

    async def fail_handoff(self, form: schemas.Fail) -> Progress:
        """Permanently give up on work that you took. That ends its authority."""
        handoff = await self._workbench.get(form.handoff)
        task = self._task(handoff)
        await task.fail(form.reason)
        return await self._close_task(handoff, task)

    async def verify_handoff(self, form: schemas.Verify) -> Progress:
        """Accept a result that you have read with wait_for_status."""
        handoff = await self._get_at_version(form)
        await handoff.verify()
        return self._progress(handoff)

    async def rework_handoff(self, form: schemas.Rework) -> Progress:
        """Send back a result that you have read with wait_for_status, to be done again."""
        handoff = await self._get_at_version(form)
        await handoff.rework(form.reason)
        return self._progress(handoff)

    async def cancel_handoff(self, form: schemas.Cancel) -> Progress:
        """End a handoff that you sent, and every handoff below it."""
        handoff = await self._workbench.get(form.handoff)
        await handoff.cancel(form.reason or None)
        return self._progress(handoff)

    async def wait_for_status(self, form: schemas.Wait) -> Progress:
        """Wait until it is your turn in a handoff or an action, or it ends. Returns any result.

        If it is still pending, call again, or tell your user who must act next.
        """
        if is_action(form.id):
            return await self._wait_for_action(form)
        handoff = await self._workbench.get(form.id)
        remote = remote_of(handoff)
        try:
            async with asyncio.timeout(form.seconds):
                await remote.until(lambda _: self._progress(handoff).status != "pending")
        except TimeoutError:
            await handoff.refresh()  # what blocks it changes with no event of its own
        if handoff.status.output is None:
            return self._progress(handoff)
        it = await handoff.returned()
        result = {"output": it.output, "evidence": list(it.evidence), "notes": it.notes.plain()}
        return self._progress(handoff).replace(result=result)

    async def _get_at_version(self, form: schemas.Verify) -> Handoff:
        handoff = await self._workbench.get(form.handoff)
        if handoff.version != form.version:
            detail = f"it has changed since you read it; {handoff.status.last}"
            advice = "Read it again with wait_for_status."
            raise refuse(
                Code.STALE_VERSION, detail, advice, expected=handoff.version, got=form.version
            )
        await handoff.returned()
        return handoff

    async def _wait_for_action(self, form: schemas.Wait) -> Progress:
        action = await self._workbench.action(form.id)
        with suppress(TimeoutError):
            await action.wait(timeout=form.seconds)
        status, advice = "ended", f"{action.status.last}."
        if action.state is ActionState.WAITING:
            approvers = describe_needs(action.status.needed)
            status, advice = "pending", f"It waits for {approvers} to approve."
        elif action.state is ActionState.APPROVED:
            status, advice = "your_turn", "It is approved. Make the same call again."
        return Progress(id=action.id, status=status, state=action.state, next=advice)

    def _progress(self, handoff: Handoff) -> Progress:
        it, me = handoff.status, self._workbench.name
        mine = it.awaited == me or (it.state is State.OFFERED and me in it.members)
        status = "ended" if it.is_final else "your_turn" if mine else "pending"
        tool = _NEXT_STEP.get(it.state, "") if mine else "Call wait_for_status." * (not it.is_final)
        advice = f"{it.last}. {it.outlook} {tool}".strip()
        about = {"version": it.version, "work": it.packet.work}
        return Progress(id=it.id, status=status, state=it.state, next=advice, **about)

    async def _enter(self, opening: Any) -> Any:
        opened = await OpenContext.enter(opening)
        set_approval_timeout(opened.value, self._wait)
        self._open = {name: each for name, each in self._open.items() if each.is_open}
        if earlier := self._open.get(opened.value.id):  # two calls opened it at once
            if not has_ended(earlier.value):
                await opened.abandon()
                return earlier.value
            await earlier.abandon()
        self._open[opened.value.id] = opened
        return opened.value

    async def _close_task(self, handoff: Handoff, task: Task) -> Progress:
        if opened := self._open.pop(handoff.id, None):
            await opened.leave()
        # Do not read it again: a read could fail, though the step has applied.
        remote_of(handoff).status = remote_of(task).status
        return self._progress(handoff)

    def _live(self, link: str) -> Any:
        opened = self._open.get(link)
        return opened.value if opened and opened.is_open and not has_ended(opened.value) else None

    def _tasks(self) -> list[Task]:
        return [task for link in self._open if is_handoff(link) and (task := self._live(link))]

    def _task(self, handoff: Handoff) -> Task:
        task: Task | None = self._live(handoff.id)
        if task:
            return task
        if self._is_mine(handoff):
            raise _not_taken_here(handoff)
        detail = f"you are not working on {handoff.id}, which is {handoff.state}"
        raise refuse(Code.WRONG_STATE, detail, self._progress(handoff).next)

    async def _only_task(self, field: str) -> str | None:
        """Return the handoff that was taken. It limits later calls even after it is stopped."""
        taken = [task.id for task in self._tasks()] or list(filter(is_handoff, self._open))[-1:]
        if len(taken) > 1:
            advice = f"Give one of {', '.join(taken)} as {field}."
            raise refuse(Code.MALFORMED, "you are working on several handoffs", advice)
        # Otherwise, after a restart, a model still doing that work would get its grant's authority.
        if not taken and (resumable := await self._to_resume()):
            raise _not_taken_here(resumable[0], f"For other work, give a grant's id as {field}.")
        return next(iter(taken), None)

    async def _to_resume(self) -> list[Handoff]:
        started = self._workbench.handoffs(state=State.STARTED, receiver=self._workbench.name)
        return [each async for each in started if self._is_mine(each) and not self._live(each.id)]

    async def _guard(self, link: str | None) -> Guard:
        if link and is_handoff(link):
            return self._live(link) or self._task(await self._workbench.get(link))
        live = self._live(link or self._only_grant)
        guard: Guard = live or await self._enter(self._workbench.guard(link))
        self._only_grant = self._only_grant if link else guard.id
        return guard

    def _is_mine(self, handoff: Handoff) -> bool:
        return handoff.state in HELD and handoff.status.receiver == self._workbench.name


def _not_taken_here(handoff: Handoff, otherwise: str = "Otherwise leave it.") -> Exception:
    return refuse(
        Code.WRONG_STATE,
        f"{handoff.id} was taken under your name, but not through this connection",
        f"If that was you before a restart, call take_handoff with resume. {otherwise}",
    )


def _require_named(form: schemas.CheckAction, authority: Authority) -> None:
    """Refuse a call that names nothing. With no binding, the model may have left it out."""
    rules = rules_for(authority, capability := form.capability.strip())
    for facet in ("resources", "recipients"):
        if rules and not getattr(form, facet) and all(getattr(rule, facet) for rule in rules):
            detail = f"you hold {form.capability} only for certain {facet}, and this names none"
            raise refuse(Code.UNBOUND, detail, f"List all that it touches under {facet}.")
    for_money = (rule.max_amount and rule.capabilities == (capability,) for rule in rules)
    if rules and not form.amount and all(for_money):
        detail = f"you hold {capability} only up to an amount, and this names none"
        raise refuse(Code.UNBOUND, detail, "Give its cost as amount, even if that is 0.")


def _describe_link(link: str, giver: str, authority: Authority, budget: dict[str, Balance]) -> Held:
    words = [
        f"{facet}: {line}"
        for facet, lines in facets(authority).items()
        for line in "\n".join(lines).replace("\n  ", "; ").splitlines()  # a rule on each line
    ]
    left = [balance.format_part("left", counter) for counter, balance in budget.items()]
    return Held(id=link, giver=giver, authority=words, left=left)
