"""The time to decide one call, on an already verified chain and on a new one."""

import gc
import re
from collections.abc import Callable
from functools import _lru_cache_wrapper, partial
from typing import Any, NamedTuple, TypeVar

from ..client import Client, Handoff, Task, guarded
from ..client._transport.signer import now
from ..client.guard.guard import state_of
from ..client.handoff import remote_of
from ..core.authority import Action, check, compare
from ..core.base.encoding import parse_json
from ..core.base.errors import NotVerified
from ..core.base.ids import is_grant, is_handoff
from ..core.base.model import digest_of
from ..core.evidence.bundle import read_bundle
from ..core.evidence.bundle_check import check_chain
from ..core.identity.members import Member
from ..core.identity.trust import Trust
from ..core.protocol.authentication import authenticate
from ..core.protocol.batch import Request, SignedCommand, Submission
from ..core.protocol.commands import Create, IssueGrant
from ..core.rules.actions import evaluate_action
from ..core.terms.call_identity import Call
from ..scenarios.participants import PRINCIPAL, Participants, new_participants
from .peers import FORBIDDEN, LINKS, TOOL, Payment, Tenuo, biscuit_decider, payment
from .stack import throwaway_stack
from .timing import Figures, median, median_seconds, ratio

T = TypeVar("T")
ROUNDS, CALLS, CHAINS = 9, 1_000, 45


class Presented(NamedTuple):
    bundle: bytes
    links: bytes
    """The bundle's three signed commands that created the links."""
    call: Payment


async def measure() -> Figures:
    with throwaway_stack() as stack:
        home = stack.home
        async with new_participants(home) as participants, Client(home=home.path) as admin:
            chains = [await _presented(admin, participants, payment(n)) for n in range(CHAINS)]
            async with (await _new_chain(admin, participants)).take() as task:
                return _warm(task) | _cold(chains, participants.env.trust)


def _warm(task: Task) -> Figures:
    def decide(call: Payment) -> object:
        return state_of(task).decides_locally(Call(_action(call), {}, read_only=False))

    @guarded("invoices.read", resources="{path}", read_only=True)
    def read(path: str) -> None:
        pass

    theirs, rounds = biscuit_decider(), []
    for decider in (decide, theirs):
        _require_strict(decider, FORBIDDEN)
    for start in range(0, ROUNDS * CALLS, CALLS):
        calls = [payment(n) for n in range(start, start + CALLS)]
        paths = (f"{call.path}.txt" for call in calls)
        pair = [median_seconds(decider, calls) for decider in (decide, theirs)]
        rounds.append((*pair, median_seconds(read, paths)))
    ours, biscuit, whole = zip(*rounds, strict=True)
    return {
        "guard_vs_biscuit": ratio(ours, biscuit),
        "guard_us": median(ours, 1e6),
        "biscuit_us": median(biscuit, 1e6),
        "guarded_read_us": median(whole, 1e6),
    }


def _cold(chains: list[Presented], trust: Trust) -> Figures:
    known = check_chain(read_bundle(chains[0].bundle), trust).identities
    links, full, tenuo = partial(_check_links, known), partial(_check_in_full, trust), Tenuo()
    for decider in (links, full):
        _require_strict(decider, [chains[0]._replace(call=each) for each in FORBIDDEN])
    _require_strict(tenuo.decide, [tenuo.presented(each) for each in FORBIDDEN])

    caches = [each for each in gc.get_objects() if isinstance(each, _lru_cache_wrapper)]

    def uncached_seconds(decider: Callable[[T], object], given: T) -> float:
        """Time with empty caches, since all our chains share their patterns and signers."""
        re.purge()
        for each in caches:
            if each.__module__.startswith("handoff_workbench"):
                each.cache_clear()
        return median_seconds(decider, [given])

    theirs = [tenuo.presented(each.call) for each in chains]
    rounds = [
        (uncached_seconds(links, chain), uncached_seconds(tenuo.decide, warrants))
        for chain, warrants in zip(chains, theirs, strict=True)
    ]
    ours, tenuos = zip(*rounds, strict=True)
    return {
        "cold_vs_tenuo": ratio(ours, tenuos),
        "cold_us": median(ours, 1e6),
        "tenuo_us": median(tenuos, 1e6),
        "full_check_ms": median((uncached_seconds(full, each) for each in chains), 1e3),
        "full_check_signatures": len(read_bundle(chains[0].bundle).entries) + 1,
    }


def _check_links(known: dict[str, Member], presented: Presented) -> None:
    """Check what tenuo does: each link's signature and containment in its parent, and the call."""
    above = None
    for each in Request.of(parse_json(presented.links)).commands:
        command = Submission.of(each.envelope, None).command
        assert isinstance(command, IssueGrant | Create)
        authenticate(each.envelope, command, known.get(command.signer))
        terms = command.terms if isinstance(command, IssueGrant) else command.packet
        if above is not None:
            named = (command.signer, terms.parent and terms.parent.digest)
            is_linked = named == (above.holder, digest_of(above))
            if not is_linked or compare(above.authority, terms.authority):
                raise NotVerified("a link does not lie within the one above it")
        if isinstance(command, IssueGrant):
            above = command.terms
    if check(terms.authority, _action(presented.call), now()):
        raise NotVerified("the call is not permitted")


def _check_in_full(trust: Trust, presented: Presented) -> None:
    """Check what a guard does: also the enrolments, the policy, the approval and each step."""
    verified = check_chain(read_bundle(presented.bundle), trust)
    assert verified.policy
    evaluate_action(_action(presented.call), verified.chain[-1], verified.policy, now())


def _action(call: Payment) -> Action:
    touched = {"resources": [call.path], "recipients": [call.to]}
    return Action.of({"capability": TOOL, "amount": f"{call.dollars} USD", **touched})


def _require_strict(decide: Callable[[T], object], forbidden: Any) -> None:
    """Check that forbidden calls are refused, or a decider that permits everything would win."""
    for each in forbidden:
        try:
            decide(each)
        except Exception:
            continue
        raise RuntimeError(f"{decide} permits what it must not")


async def _presented(admin: Client, participants: Participants, call: Payment) -> Presented:
    handoff = await _new_chain(admin, participants)
    for step in (handoff.claim, handoff.accept, handoff.start):
        await step()
    bundle = await remote_of(handoff).bundle()
    links = [
        SignedCommand(envelope=entry.command)
        for entry in bundle.entries
        if entry.events[0].number == 1
        and (is_grant(entry.events[0].subject) or is_handoff(entry.events[0].subject))
    ]
    return Presented(bundle.text().encode(), Request(commands=links).text().encode(), call)


async def _new_chain(admin: Client, participants: Participants) -> Handoff:
    """Create two grants and an offered handoff."""
    top, middle, last = (_authority(depth) for depth in (2, 1, 0))
    root = await admin.grant(PRINCIPAL, top, root=True)
    grant = await participants.principal.grant("triage", middle, parent=root.id)
    sent = await participants.triage.delegate(
        to="reviewer", goal="Pay", authority=last, parent=grant.id
    )
    await participants.approve(sent)
    return await participants.reviewer.get(sent.id)


def _authority(depth: int) -> dict[str, Any]:
    folder, dollars, domain = LINKS[-1 - depth]
    most = f"{dollars} USD"
    touched = {"resources": f"{folder}/**", "recipients": f"*@{domain}", "max_amount": most}
    return {
        "allow": {"capabilities": "invoices.*", **touched},
        "budget": {"money": most},
        "expires": f"{1 + depth}h",
        "depth": depth,
    }
