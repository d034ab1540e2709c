"""The offline bundle check: replay every signed command through `decide`, and compare.

It proves who signed what, even against a dishonest service. It does *not* prove when (times are
the service's), what attachments held, or that the service left no later event off the end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from typing import Any

from .batch import Batch, Submission
from .bundle import Bundle, Entry, Seal, digest_of_events
from .commands import Enrol, HandoffCommand
from .decide import decide, expire
from .envelope import Envelope, M, PayloadType, unverified, verify
from .errors import InvalidInput, NotVerified
from .events import Enrolled, Event, Granted, PolicySet
from .handoff import Handoff, evolve
from .receipt import Receipt, receipt_of
from .registry import Grant, Identity, Policy
from .registry_rules import grant_from
from .standing import Inquiry, Standing, UsedKey
from .text import quoted
from .trust import Trust

TAKEN_ON_TRUST = (
    "the service's clock",
    "the service's verdict that context and results matched their digests",
    "that no later event exists, unless the handoff has ended",
)


@dataclass(frozen=True)
class Verified:
    """What a bundle proves. Only `check_bundle` makes one."""

    handoff: Handoff
    events: tuple[Event, ...]
    chain: tuple[Grant, ...]
    """From the root grant down to the sender's."""
    receipt: Receipt | None
    checks: tuple[str, ...]

    def state_at(self, number: int) -> Handoff | None:
        """The handoff as it was after that many events."""
        return reduce(evolve, self.events[:number], None)


def check_bundle(bundle: Bundle, trust: Trust) -> Verified:
    """What the bundle proves, or `NotVerified` with the first thing that fails."""
    # 1. The seal is by the service that we trust. No key in the bundle vouches for itself.
    with _checking("the seal"):
        seal = _from_service(bundle.seal, PayloadType.SEAL, Seal.of, trust)

    # 2. Each entry is what the rules give for its signed command, after those before it.
    replay = _Replay(trust, seal.handoff)
    for number, entry in enumerate(bundle.entries, start=1):
        with _checking(f"entry {number} ({entry.events[0].fact.type})"):
            replay.apply(entry)

    # 3. Nothing was dropped, added or moved since the export.
    handoff = replay.handoff
    if handoff is None:
        raise NotVerified("the bundle is empty: it holds no event of its handoff")
    if digest_of_events(bundle.entries) != seal.events:
        raise NotVerified("the events are not the ones that were sealed: one is missing or moved")

    # 4. The receipt says what the events say.
    with _checking("the receipt"):
        receipt = receipt_of(handoff, trust.service_key.id)
        stated = bundle.receipt and _from_service(
            bundle.receipt, PayloadType.RECEIPT, Receipt.of, trust
        )
        if stated != receipt:
            raise NotVerified("it does not match the events" if stated else "it is missing")

    chain = replay.chain_above(handoff)
    checks = (
        "the seal is signed by the trusted service, and covers every event",
        f"each of {len(replay.identities)} enrolments leads back to the first admin",
        "authority only narrows: "
        + " > ".join([*(grant.terms.holder for grant in chain), handoff.packet.receiver]),
        f"each of {len(replay.events)} events follows by the rules from a signature or a deadline",
        *(["the receipt is signed by the service, and matches the events"] if receipt else []),
    )
    return Verified(handoff, tuple(replay.events), chain, receipt, checks)


@dataclass
class _Replay:
    """A small ledger in memory, which holds only what has passed the check."""

    trust: Trust
    handoff_id: str
    handoff: Handoff | None = None
    events: list[Event] = field(default_factory=list)
    identities: dict[str, Identity] = field(default_factory=dict)
    key_holders: dict[str, str] = field(default_factory=dict)
    grants: dict[str, Grant] = field(default_factory=dict)
    policy: Policy | None = None
    used_keys: dict[str, dict[str, UsedKey]] = field(default_factory=dict)

    def apply(self, entry: Entry) -> None:
        at = entry.events[0].at
        if entry.command is not None:
            expected = self._decide(Submission.of(entry.command, attachments=None), at)
        else:
            expected = expire(self.handoff, at) if self.handoff else ()
        if [event.hash for event in entry.events] != [event.hash for event in expected]:
            raise NotVerified("its events are not the ones that the rules give at that point")
        for event in expected:
            self._record(event)

    def chain_above(self, handoff: Handoff) -> tuple[Grant, ...]:
        chain = [self.grants[handoff.packet.parent.id]]
        while parent := chain[0].terms.parent:
            chain.insert(0, self.grants[parent.id])
        return tuple(chain)

    def _decide(self, submission: Submission, at: datetime) -> tuple[Event, ...]:
        command, batch = submission.command, Batch((submission,))
        ours = isinstance(command, HandoffCommand)
        if command.tenant != self.trust.tenant or (ours and command.subject != self.handoff_id):
            raise NotVerified("its command is for another tenant or handoff")
        (decision,) = decide(self.handoff if ours else None, batch, self._standing(batch, at), at)
        if refusal := decision.outcome.refusal:
            raise NotVerified(refusal.detail)
        used = UsedKey(fingerprint=submission.fingerprint, outcome=decision.outcome)
        self.used_keys.setdefault(command.signer, {})[command.key] = used
        return decision.events

    def _standing(self, batch: Batch, at: datetime) -> Standing:
        command, asked = batch.first, Inquiry.about(batch)
        if not self.identities:
            if isinstance(command, Enrol) and command.identity.keys == (self.trust.founder_key,):
                return Standing.of_founder(command.identity, at)
            raise NotVerified("it does not enrol the first admin that the trust file names")
        known, used = self.identities, self.used_keys.get(asked.signer, {})
        return Standing(
            as_of=at,
            signer=known.get(asked.signer),
            policy=self.policy,
            parent=self.grants.get(asked.parent or ""),
            members={name: known[name].kind for name in asked.names if name in known},
            key_holder=next(filter(None, map(self.key_holders.get, asked.public_keys)), None),
            used_keys={key: used[key] for key in asked.keys if key in used},
        )

    def _record(self, event: Event) -> None:
        match event.fact:
            case Enrolled(identity=identity):
                self.identities[identity.name] = identity
                self.key_holders |= {key.id: identity.name for key in identity.keys}
            case Granted() as fact:
                self.grants[event.subject] = grant_from(event, fact)
            case PolicySet(policy=policy):
                self.policy = policy
            case _:
                self.handoff = evolve(self.handoff, event)
                self.events.append(event)


def _from_service(
    envelope: Envelope, payload_type: PayloadType, parse: Callable[[Any], M], trust: Trust
) -> M:
    if envelope.signatures[0].keyid != trust.service_key.id:
        raise NotVerified("it is not from the service in the trust file; is that the right file?")
    verify(envelope, [trust.service_key])
    message = unverified(envelope, payload_type, parse)
    if (tenant := message.plain()["tenant"]) != trust.tenant:
        raise NotVerified(f"it is for the tenant {quoted(tenant)}, not {trust.tenant}")
    return message


@contextmanager
def _checking(what: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, NotVerified) as error:
        raise NotVerified(f"{what}: {error}") from None
