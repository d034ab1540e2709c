"""Whether an authentic command may move a handoff, and what follows if it may."""

from datetime import datetime

from . import limits
from .access import may_read, parts_of
from .commands import (
    Approve,
    Cancel,
    Complete,
    Create,
    Decline,
    HandoffCommand,
    Revise,
    Step,
    Verify,
)
from .events import Completed, Created, Fact, Moved, Revised
from .handoff import Handoff
from .ids import handoff_id
from .lifecycle import MOVES, Part, State
from .model import digest_of
from .packet import Packet
from .refusals import Code, Refused, no_such_handoff, refuse
from .registry import Grant, Identity
from .registry_rules import held_parent, require_future, require_member, require_within
from .standing import Standing
from .text import listed
from .times import spoken

_START_OVER = "Cancel this handoff and create another."
_LOOK_AGAIN = "Read the handoff again, and decide on what it says now."


def handoff_facts(
    handoff: Handoff | None,
    command: HandoffCommand,
    signer: Identity,
    standing: Standing,
    now: datetime,
) -> tuple[Fact, ...]:
    """The command's own fact, then any that the service adds on the sender's behalf."""
    if isinstance(command, Create):
        return (_created(handoff, command, standing, now),)
    if handoff is None or (handoff.tenant, handoff.id) != (command.tenant, command.handoff):
        raise no_such_handoff(command.handoff)

    # The signer's part comes first: every later refusal tells something about the handoff.
    require_part(handoff, command.verb, signer)
    if isinstance(command, Step):
        _require_current(handoff, command)
    require_state(handoff, command.verb, now)

    match command:
        case Revise():
            return (_revised(handoff, command, standing, now),)
        case Complete(output=output, evidence=evidence):
            return (Completed(type="completed", output=output, evidence=evidence),)
        case Approve():
            _require_same(
                Code.WRONG_RECEIVER, "receiver", handoff.packet.receiver, command.receiver
            )
            _require_same(Code.STALE_POLICY, "policy", _policy_in_force(standing), command.policy)
            offer = () if handoff.hold else (moved(State.OFFERED),)
            return (moved(State.APPROVED), *offer)
        case Verify():
            _require_same(Code.STALE_DIGEST, "output", handoff.output, command.output)
    reason = command.reason if isinstance(command, Decline | Cancel) else None
    return (moved(MOVES[command.verb].target, reason),)


def moved(state: State, reason: str | None = None) -> Moved:
    return Moved.model_validate({"type": state.value, "reason": reason})


def is_overdue(handoff: Handoff, now: datetime) -> bool:
    return handoff.due is not None and now >= handoff.due


def _created(handoff: Handoff | None, command: Create, standing: Standing, now: datetime) -> Fact:
    derived = handoff_id(command.tenant, command.signer, command.key)
    if command.handoff != derived:
        raise refuse(
            Code.MALFORMED,
            "a handoff's id derives from its tenant, signer and idempotency key",
            "Sign it again with the derived id.",
            expected=derived,
            got=command.handoff,
        )
    if handoff is not None:
        raise refuse(Code.ALREADY_EXISTS, f"{derived} exists", "Use a new idempotency key.")
    parent = _sound_parent(command.packet, command.signer, standing, now)
    return Created(
        type="created",
        packet=command.packet,
        principal=parent.principal,
        policy=_policy_in_force(standing),
        hold=command.hold,
    )


def _revised(handoff: Handoff, command: Revise, standing: Standing, now: datetime) -> Fact:
    if handoff.revisions >= limits.REVISIONS:
        detail = f"the handoff has reached the limit of {limits.REVISIONS} revisions"
        raise refuse(Code.NOT_ALLOWED, detail, _START_OVER)
    for fixed in ("sender", "parent", "work"):
        if getattr(command.packet, fixed) != getattr(handoff.packet, fixed):
            raise refuse(
                Code.NOT_ALLOWED,
                f"a revision cannot change the {fixed}",
                _START_OVER,
            )
    if digest_of(command.packet) == handoff.digest:
        raise refuse(Code.NOT_ALLOWED, "the revision changes nothing", "Change the packet first.")
    _sound_parent(command.packet, command.signer, standing, now)
    return Revised(type="revised", packet=command.packet, policy=_policy_in_force(standing))


def _sound_parent(packet: Packet, signer: str, standing: Standing, now: datetime) -> Grant:
    """The packet's parent, once all that the packet names and asks for has been checked."""
    parent = held_parent(packet.parent, packet.sender, signer, standing)
    require_member(packet.receiver, "receiver", standing, besides=packet.sender)
    if packet.verifier:
        require_member(packet.verifier, "verifier", standing, besides=packet.receiver)
    require_future(packet.due, now, "the handoff's deadline")
    require_within(parent, packet.authority, packet.receiver, "handoff")
    return parent


def _policy_in_force(standing: Standing) -> str:
    if standing.policy is None:
        raise refuse(Code.NOT_ALLOWED, "the tenant has no policy", "Ask an admin to set one.")
    return standing.policy.digest


def require_part(handoff: Handoff, verb: str, signer: Identity) -> None:
    allowed = MOVES[verb].by
    if parts_of(signer, handoff) & set(allowed):
        return
    if allowed == (Part.APPROVER,):
        who = "a person with the role approver, other than its sender and receiver,"
    else:
        who = "its " + listed(allowed)
    names = dict.fromkeys(handoff.cast[part] for part in allowed if part in handoff.cast)
    raise refuse(
        Code.WRONG_RECEIVER if allowed == (Part.RECEIVER,) else Code.NOT_ALLOWED,
        f"{signer.name} cannot {verb} this handoff; only {who} can",
        "Leave it to them, or act as them (--as NAME) if the key is yours.",
        expected=listed(names) if names and may_read(signer, handoff) else None,
        got=signer.name,
    )


def _require_current(handoff: Handoff, command: Step) -> None:
    if command.digest != handoff.digest:
        raise _stale(Code.STALE_DIGEST, "packet", handoff, handoff.digest, command.digest)
    if command.version != handoff.version:
        raise _stale(Code.STALE_VERSION, "version", handoff, handoff.version, command.version)


def _stale(code: Code, what: str, handoff: Handoff, current: object, named: object) -> Refused:
    detail = f"the command names a {what} that is not the current one; {handoff.last}"
    return refuse(code, detail, _LOOK_AGAIN, expected=current, got=named)


def require_state(handoff: Handoff, verb: str, now: datetime) -> None:
    sources = MOVES[verb].sources
    if handoff.state not in sources:
        raise refuse(
            Code.WRONG_STATE,
            f"cannot {verb} a handoff in the state {handoff.state}; {handoff.last}",
            handoff.outlook,
            expected=listed(sources),
            got=handoff.state,
        )
    # A signal can overtake the timer that would have expired the handoff.
    if handoff.due and is_overdue(handoff, now):
        raise refuse(
            Code.DEADLINE_PASSED,
            f"the handoff's time ran out at {spoken(handoff.due)}",
            "Create a new handoff if the work is still wanted.",
        )


def _require_same(code: Code, what: str, current: str | None, named: str) -> None:
    if named != current:
        detail = f"the command names another {what} than the handoff has"
        raise refuse(code, detail, _LOOK_AGAIN, expected=current, got=named)
