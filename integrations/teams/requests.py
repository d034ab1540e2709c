"""A model request: whose authority it runs under, what it may see, and what it used."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...client import InvalidInput, Refused
from ...client.guard.guard import state_of
from ...core.base.text import quoted
from ...core.redaction.filter import redact_and_report
from ...core.state.action import ActionState
from ...core.terms.call_secrets import is_redacted
from ...core.views.brief import brief
from .batches import Batch
from .clients import background
from .config.file import normalize_name
from .config.inventory import FoundTool, unguarded_error
from .config.prices import Usage, cost_of, is_free
from .context import as_text, shared_files, without_redacted
from .errors import Paused, Unanswered
from .history import Call, Entry, ends_with_message, jsonable, last_message, new_messages, visible
from .holders import Holder
from .receivers import BaseReceiver, Receiver
from .runs import Run
from .sending import load_earlier_attempts

_CHARACTERS_PER_TOKEN = 4


@dataclass
class ModelRequest:
    """An adapter fills this in and calls `begin`. Unless that sets `reply`, it calls `finish`."""

    run: Run
    agent: str
    entries: Sequence[Entry]
    model: str
    provider: str | None = None
    instructions: str = ""
    tools: Mapping[str, FoundTool] = field(default_factory=dict)
    exits: Collection[Call] = ()
    """The transfers that the agent can make, as calls without an id."""
    unguarded: Collection[str] = ()
    """Its tools that are not function calls, such as a shell or a provider's search."""
    stored_history: str | None = None
    """The setting by which the provider keeps the conversation, if one is on."""
    shares_history: bool = False
    """Whether the framework gives the whole conversation even to agents that the app starts."""

    shown: list[Entry] | None = field(default=None, init=False)
    """What to give the model in place of `entries`, or None to give it those."""
    reply: Entry | None = field(default=None, init=False)
    """What to answer in the model's place."""
    holder: Holder = field(init=False)
    _metered: Usage | None = field(default=None, init=False)

    async def begin(self) -> None:
        try:
            await background().run(self._begin())
        except Paused as paused:
            self.run.error = paused
            self.run.pause(paused)
            raise

    async def finish(
        self, response: Entry, usage: Usage, answer: tuple[Any] | None = None
    ) -> Batch:
        """Meter the response and ask for its approvals. `answer` is a structured final output."""
        return await background().run(self._finish(response, usage, answer))

    async def meter(self, response: Entry, usage: Usage) -> None:
        """Meter a response that is not an agent's, in place of `finish`."""
        await background().run(self._meter(response, usage))

    async def attempt(self, unguarded: Collection[str]) -> None:
        """Check a request as it goes out, if other hooks can change it or make it again."""
        self.unguarded, is_again, self._metered = unguarded, self._metered, None
        self._require_guardable()
        if is_again:
            await background().run(self._require_budget())

    async def _begin(self) -> None:
        run, turn = self.run, self.run.turn
        run.require_open()
        turn.inventory.check_offered(self.tools.values())
        if turn.repeat:
            self.reply, turn.repeat = Entry("assistant", calls=turn.repeat), ()
        if self.reply or self._redirects():
            return
        self.holder = holder = await run.enter(self.agent, self.entries)
        turn.has_begun |= turn.file.name_of(self.agent) is not None
        self._require_guardable()
        is_itself = turn.file.name_of(self.agent) == holder.name
        if holder.final and is_itself:
            (final,) = holder.final
            text = str(final) if isinstance(final, Refused) else as_text(jsonable(final))
            self.reply = Entry("assistant", text)
            return
        if is_itself and (holder in run.receivers or not run.call):
            await self._take_work_back()
            holder.history = list(self.entries)
        if isinstance(holder, BaseReceiver) and holder in run.receivers:
            run.add(holder)
            holder.answer, holder.hands_back = None if is_itself else holder.answer, False
            if isinstance(holder, Receiver) and (is_itself or self.shares_history):
                await self._show(holder)
            holder.is_expected = False
        if self.reply is None:
            if is_itself and isinstance(holder, BaseReceiver) and holder in run.receivers:
                holder.failure = Unanswered()
            await self._require_budget()

    def _redirects(self) -> bool:
        """Send a new message back if it goes to a receiver whose handoff has ended."""
        run, turn = self.run, self.run.turn
        is_first = not (run.call or turn.has_begun or turn.observes)
        if (
            not is_first
            or not ends_with_message(self.entries)
            or run.find(self.agent, self.entries)
        ):
            return False
        lasting = (it for it in reversed(run.receivers) if it.lasts and not it.is_over)
        for target in (*lasting, run.owner):
            for each in self.exits:
                if turn.file.name_of(each.to or "") == target.name:
                    turn.redirect = replace(each, id=new_call_id())
                    self.reply = Entry("assistant", calls=(turn.redirect,))
                    return True
        return False

    def _require_guardable(self) -> None:
        turn, is_receiver = self.run.turn, isinstance(self.holder, BaseReceiver)
        errors = [
            unguarded_error(self.holder.name, each)
            for each in self.unguarded
            if is_receiver or each in turn.file.tools
        ]
        if self.stored_history and turn.file.name_of(self.agent):
            errors.append(
                InvalidInput(
                    f"With {self.stored_history}, the provider keeps the conversation, where it"
                    " cannot be filtered for a receiver. Store it in the app instead."
                )
            )
        for error in errors:
            turn.reject(error)

    async def _take_work_back(self) -> None:
        """End the handoffs that the agent no longer waits for, since its model is asked again."""
        for each in self.holder.sent:
            is_left_over = isinstance(each, Receiver) and not (each.is_new or each.history)
            if each not in self.holder.earlier and (
                is_left_over or self.run.turn.is_transfer(each)
            ):
                await each.end(self.entries)

    async def _show(self, receiver: Receiver) -> None:
        await receiver.start(starts_over=bool(self.run.call) and ends_with_message(self.entries))
        if receiver.result:
            self.reply = Entry("assistant", as_text(receiver.result[0]))
            return
        task, is_first = await receiver.task(), receiver.messages is None
        receiver.audience.agents.add(normalize_name(self.agent))
        await self._permit_new_messages(receiver)
        own = visible(self.entries, receiver.audience, receiver.messages or (), filtered)
        if is_first and receiver.has_run and not any(it.role != "system" for it in own):
            await self._start_over(receiver)
        principal = receiver.handoff.status.principal
        context, is_whole = task.context, any(map(receiver.audience.got_the_work, self.entries))
        if not self.run.call and (is_whole or (receiver.lasts and receiver.has_run)):
            context = without_redacted(context, self.entries)
        text = brief(task.packet, principal, context, receiver.briefed, task.feedback)
        histories = (each.history for each in receiver.senders)
        files = shared_files(task.context, [*self.entries, *(it for h in histories for it in h)])
        prompts = [each for each in own if each.role == "system"]
        receiver.history = [each for each in own if each.role != "system"] or [Entry("system")]
        self.shown = [
            *prompts,
            Entry("user", text, files),
            *(it for it in own if it.role != "system"),
        ]

    async def _permit_new_messages(self, receiver: Receiver) -> None:
        """Record the user's later messages. The receiver is shown only those on the record."""
        is_first = receiver.messages is None
        if receiver.messages is None:
            has_any = receiver.handoff.status.messages
            receiver.messages = await receiver.handoff.messages() if has_any else []
        message = last_message(self.entries)
        if receiver.lasts and (receiver.has_run or not is_first):
            new = new_messages(self.entries, receiver.audience)
            position = (len(self.entries), [each.message for each in new])
            if position != receiver.relayed:  # a retry of the same request has nothing new
                receiver.relayed = position
                # After a turn that failed, its message is on the record already.
                for count in reversed(range(1, len(new))):
                    if list(map(filtered, new[:count])) == receiver.messages[-count:]:
                        del new[:count]
                        break
                for each in (
                    it for it in new if not (receiver.is_new and it.text == receiver.input)
                ):
                    receiver.messages.append(await receiver.handoff.relay(each.message))
        elif not is_first and message and ends_with_message(self.entries):
            # Within one task a message is the app's own, such as a prompt to try again.
            receiver.messages += [filtered(message)] * (message.text != receiver.input)

    async def _start_over(self, receiver: Receiver) -> None:
        """Go on with a receiver whose conversation is lost: make its approved calls for it."""
        await load_earlier_attempts(receiver)
        for each in receiver.earlier:
            if each.handoff.state == "created":
                await each.wait_until_ready()
        asked = (ActionState.WAITING, ActionState.APPROVED, ActionState.DENIED)
        actions = [
            it async for it in receiver.client.actions(under=receiver.handoff.id, state=asked)
        ]
        receiver.briefed, calls = list((await receiver.task()).earlier), []
        for action in reversed(actions):
            tool = action.status.terms.tool
            is_due = action.state is ActionState.APPROVED and tool in self.tools
            if is_due and not is_redacted(arguments := await action.arguments()):
                calls.append(Call(new_call_id(), tool or "", arguments))
            else:
                receiver.briefed.append(action.status)
        if calls:
            self.reply = Entry("assistant", calls=tuple(calls))
            self.run.batches.append(Batch(receiver, self.agent, self.reply, is_resumed=True))

    async def _require_budget(self) -> None:
        guard, tokens = await self.holder.guard(), self._estimate(self.shown or self.entries)
        payer = await self.holder.payer()
        cost = self._cost(Usage(input=tokens)) if payer.authority.money else None
        await guard.require_budget(tokens=tokens, cost=cost)
        if payer is not guard and cost:
            await payer.require_budget(cost=cost)

    async def _finish(self, response: Entry, usage: Usage, answer: tuple[Any] | None) -> Batch:
        run, holder = self.run, self.holder
        run.require_open()
        guard = await holder.guard()
        await self._meter(response, usage)
        if not run.turn.observes:
            await state_of(guard).confirm()
            state_of(guard).watch.require_live()
        batch = Batch(holder, self.agent, response, is_resumed=False)
        run.batches.append(batch)
        if isinstance(holder, BaseReceiver) and holder in run.receivers:
            is_final = answer is not None or not response.calls
            if run.turn.file.name_of(self.agent) == holder.name:
                holder.answer = (answer or (response.text,)) if is_final else None
                holder.failure = None
            holder.history.append(replace(response, author=holder.name))
        await batch.request(self.tools, run.check(holder, guard))
        return batch

    async def _meter(self, response: Entry, usage: Usage) -> None:
        guard, estimated = await self.holder.guard(), not (usage.input or usage.output)
        if before := self._metered:  # a stream can have several responses, each with the total
            more = (max(usage.input - before.input, 0), max(usage.output - before.output, 0))
            if not any(more):
                return
            self._metered, usage = usage, Usage(*more, model=usage.model)
        elif estimated:
            tokens = self._estimate(self.shown or self.entries), _tokens([response])
            usage = Usage(*tokens, model=usage.model)
        self._metered = self._metered or usage
        cost, model, payer = self._cost(usage), usage.model or self.model, await self.holder.payer()
        counted: dict[str, Any] = {"input_tokens": usage.input, "output_tokens": usage.output}
        try:
            own = cost if payer is guard else None
            await guard.meter(model, **counted, cost=own, estimated=estimated)
            if cost and not own:
                await payer.meter(model, input_tokens=0, output_tokens=0, cost=cost)
        except Refused as error:
            self.run.turn.warn(f"The use of {quoted(model)} was not recorded: {error}")
        money = payer.authority.money
        is_priced = cost and money and (is_free(cost) or cost.endswith(money.currency))
        if money and not (is_priced or estimated):
            rate = f"0.50 {money.currency}"
            self.run.turn.reject(
                InvalidInput(
                    f"The budget for {self.holder.name} is in {money.currency}, and {quoted(model)}"
                    f" has no known price in {money.currency}. State one for a million tokens in"
                    " the team's file, as in"
                    f" prices: {{{quoted(model)}: {{input: {rate}, output: {rate}}}}}"
                )
            )

    def _estimate(self, entries: Sequence[Entry]) -> int:
        return _tokens(entries) + len(self.instructions) // _CHARACTERS_PER_TOKEN

    def _cost(self, usage: Usage) -> str | None:
        return cost_of(usage, self.model, self.provider, self.run.turn.file.prices)


def _tokens(entries: Sequence[Entry]) -> int:
    """Estimate the tokens of the text. Files and tools' results are left out: they may be bytes."""
    texts = (it.text + "".join(str(call.arguments) for call in it.calls) for it in entries)
    results = (it.result for it in entries if isinstance(it.result, str))
    return (sum(map(len, texts)) + sum(map(len, results))) // _CHARACTERS_PER_TOKEN


def filtered(message: Entry) -> Any:
    return redact_and_report(message.message, reasoning=True)[0]


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"
