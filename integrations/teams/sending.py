"""Creating a route's handoff, or finding the one that an earlier run created."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...client import Handoff, State, Task
from ...client._transport.signer import now
from ...client.client import session_of
from ...client.lookups import find_status
from ...core.base import limits
from ...core.base.encoding import canonical, digest
from ...core.base.ids import handoff_id, is_grant
from ...core.base.text import nearest, quoted
from ...core.state.lifecycle import OPEN
from ...core.terms.context import LabelDraft
from ...core.terms.contract import Mode, Trace
from .config.file import NOTE, REQUEST, Route
from .context import build_context, file_items
from .errors import ChangedTerms
from .history import Call, Entry, has_spoken, last_message
from .holders import Holder
from .observing import ObservedReceiver
from .receivers import BaseReceiver, Receiver


@dataclass(frozen=True)
class Proposal:
    """One use of a route."""

    sender: Holder
    route: Route
    mode: Mode
    origin: str
    """Identifies what asked for it, such as a tool call's id, and is the same after a restart."""
    entries: Sequence[Entry]
    """The conversation that its context is built from."""
    note: Entry | Call | None

    @property
    def share(self) -> list[str]:
        """The allowlist. An agent that is used as a tool gets only its input by default."""
        is_default = "share" not in self.route.model_fields_set
        items = [NOTE] if is_default and isinstance(self.note, Entry) else list(self.route.share)
        return items if self.route.remote else [*items, *file_items(items)]


async def hand_off(proposal: Proposal, may_exist: bool, once: bool = True) -> BaseReceiver:
    """Create the handoff, or if it `may_exist` find it. Unless `once`, skip one that has run."""
    sender, route = proposal.sender, proposal.route
    if sender.turn.observes:
        may_go_on = bool(route.until and not proposal.note)
        goes_on = may_go_on and has_spoken(route.receiver, proposal.entries)
        observed = await ObservedReceiver.of(sender, route, await _terms(proposal), goes_on)
        sender.sent.append(observed)
        return observed
    keys, found = await _find(proposal)
    if earlier := _from_earlier_attempt(sender, route):
        return earlier
    if may_exist and found:
        known = (it for it in sender.sent if isinstance(it, Receiver) and it.handoff.id == found.id)
        receiver = next(known, None) or _add(sender, route, found)
        if once or not (receiver.answer or (found.status.has_run and found.status.is_final)):
            if not (found.status.has_run or found.status.is_final):
                await _require_same_terms(proposal, found, keys[-2])
            return receiver
    guard = await sender.guard()
    delegating = guard if isinstance(guard, Task) else sender.client
    receiver = _add(
        sender, route, await delegating.delegate(**await _terms(proposal), key=keys[-1])
    )
    receiver.is_new = True
    return receiver


async def exists(proposal: Proposal) -> bool:
    _, found = await _find(proposal)
    return found is not None


async def load_sent(sender: Holder, work: str) -> None:
    """Find the handoffs that the sender left open in this conversation, and those below them."""
    turn = sender.turn
    if turn.observes or not turn.file.routes(sender.name):
        return
    parent = sender.handoff.id if isinstance(sender, Receiver) else None
    found = [it async for it in sender.client.handoffs(sender=sender.name, work=work, state=OPEN)]
    for handoff in reversed(found):
        packet = handoff.packet
        route = turn.file.route(sender.name, packet.receiver)
        is_below = packet.parent.id == parent if parent else is_grant(packet.parent.id)
        if route and is_below and (parent or packet.run == (route.run or turn.store)):
            receiver = _add(sender, route, handoff)
            if handoff.status.has_run and not route.remote:
                await load_sent(receiver, work)


async def load_earlier_attempts(receiver: Receiver) -> None:
    """Find what a receiver that starts over has handed on, so that it does not do so twice."""
    client, handoff = receiver.client, receiver.handoff
    receiver.sent.clear()
    sent = [it async for it in client.handoffs(sender=receiver.name, work=handoff.packet.work)]
    for each in reversed(sent):
        route = receiver.turn.file.route(receiver.name, each.packet.receiver)
        if not route or each.packet.parent.id != handoff.id:
            continue
        if (
            each.state in (*OPEN, State.VERIFIED, State.DENIED)
            or await anext(client.actions(under=each.id), None) is not None
            or (await client.tree(each.id)).below
        ):
            receiver.earlier.append(_add(receiver, route, each))


def _add(sender: Holder, route: Route, handoff: Handoff) -> Receiver:
    sender.sent.append(it := Receiver(sender.turn, route.receiver, sender, handoff, route.remote))
    it.is_over = handoff.status.is_final
    return it


def _from_earlier_attempt(sender: Holder, route: Route) -> Receiver | None:
    found = next((it for it in sender.earlier if it.name == route.receiver), None)
    if found:
        sender.earlier.remove(found)
    return found


async def _find(proposal: Proposal) -> tuple[list[str], Handoff | None]:
    """Return the origin's keys up to the first unused one, and its newest handoff.

    An origin can have several, since some providers use a call's id again.
    """
    sender, session = proposal.sender, session_of(proposal.sender.client)
    under = sender.handoff.id if isinstance(sender, Receiver) else sender.turn.store
    keys, newest = [], None
    for number in count():
        named = [sender.turn.conversation, under, proposal.route.receiver, proposal.origin, number]
        keys.append(digest(canonical(named)))
        name = handoff_id(session.signer.tenant, sender.name, keys[-1])
        if (status := await find_status(session.connection, name)) is None:
            break
        newest = Handoff(session, status)
    return keys, newest


async def _terms(proposal: Proposal) -> dict[str, Any]:
    """Return the arguments for `delegate`."""
    sender, route, share = proposal.sender, proposal.route, proposal.share
    context, guard = build_context(proposal.entries, proposal.note), await sender.guard()
    labels = {REQUEST: LabelDraft(kind="instruction", source="the user")}
    if isinstance(proposal.note, Entry):
        labels[NOTE] = LabelDraft(kind="instruction", source=sender.name)
        if share[:1] == [NOTE] and "share" not in route.model_fields_set:
            context = build_context((), proposal.note)  # the app passes on nothing else
    # A receiver has the first request only in its own context.
    if isinstance(guard, Task) and REQUEST in share and not last_message(proposal.entries):
        inherited = guard.context if isinstance(guard.context, dict) else {}
        context |= {k: v for k, v in inherited.items() if k in (REQUEST, *file_items([REQUEST]))}
    for item in set(route.share) - context.keys():
        if guess := nearest(item, context.keys() - set(share)):
            sender.turn.warn(f"The team's file shares {quoted(item)}; is {quoted(guess)} meant?")
    terms = route.terms | {
        "mode": proposal.mode,
        "until": route.until if proposal.mode == "transfer" else None,
        "context": context,
        "labels": {key: it for key, it in (labels | route.labels).items() if key in context},
        "share": {route.receiver: share},
    }
    if isinstance(guard, Task):
        authority, end = route.authority, guard.packet.authority.expires
        if (
            authority
            and isinstance(authority.expires, timedelta)
            and now() + authority.expires > end
        ):
            terms["authority"] = authority.replace(expires=end)  # or the client warns each time
        return terms
    turn = sender.turn
    trace = (
        turn.trace or _current_trace() or Trace.child_of(None, f"{guard.id} {turn.conversation}")
    )
    run = route.run or turn.store
    return terms | {"work": turn.conversation, "parent": guard.id, "trace": trace, "run": run}


async def _require_same_terms(proposal: Proposal, found: Handoff, key: str) -> None:
    """Check that the file still says what was signed. The context may differ, as after trimming."""
    signed = found.packet
    terms = await _terms(proposal) | {"key": key, "parent": signed.parent.id}
    new = await proposal.sender.draft(terms)
    # The signed times came from the sender's clock, and the new ones from the service's.
    drift = max(abs(new.due - signed.due), abs(new.authority.expires - signed.authority.expires))
    unchanged = ("deadline", "context", "filtering", "trace")
    new = new.replace(
        authority=new.authority.replace(expires=signed.authority.expires),
        **{name: getattr(signed, name) for name in unchanged},
    )
    is_shared = set(await found.context() or ()) <= set(proposal.share)
    if drift > limits.CLOCK_SKEW or new != signed or not is_shared:
        raise ChangedTerms("The team's file has changed since this run paused.")


def _current_trace() -> dict[str, str]:
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier
