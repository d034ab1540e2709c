"""The offline bundle check: replay every signed command through `decide`, and compare.

It proves who signed what, even against a dishonest service. It does *not* prove when (times are
the service's), what attachments held, or that the service left no later event off the end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

from .bundle import Bundle, Seal, digest_of_events
from .chains import Holding, Revocations
from .envelope import Envelope, M, PayloadType, unverified, verify
from .errors import InvalidInput, NotVerified
from .events import Event
from .handoff import Handoff, evolve
from .policy import Policy
from .receipt import Receipt, receipt_of
from .registry import Member
from .replay import Replay
from .text import quoted
from .trust import Trust

TAKEN_ON_TRUST = (
    "the service's clock",
    "the service's verdict that context and results matched their digests, and met the packet",
    "that budgets and rates had room, that no newer policy held, and that no engine vetoed",
    "that no source had reported a change, and that a lease lapsed only in silence",
    "that no later event exists, unless the handoff has ended",
)


@dataclass(frozen=True)
class VerifiedChain:
    """What any link's bundle proves, and all that a guard needs."""

    chain: tuple[Holding, ...]
    """From the root grant down to the link itself."""
    identities: dict[str, Member]
    revoked: Revocations
    policy: Policy | None


@dataclass(frozen=True)
class Verified(VerifiedChain):
    """What a handoff's bundle proves. Only `check_bundle` makes one."""

    handoff: Handoff
    events: tuple[Event, ...]
    receipt: Receipt | None
    checks: tuple[str, ...]

    def state_at(self, number: int) -> Handoff | None:
        """The handoff as it was after that many events."""
        return reduce(evolve, self.events[:number], None)


def check_chain(bundle: Bundle, trust: Trust) -> VerifiedChain:
    return _replayed(bundle, trust)[1]


def check_bundle(bundle: Bundle, trust: Trust) -> Verified:
    """What the bundle proves, or `NotVerified` with the first thing that fails."""
    replay, proved = _replayed(bundle, trust)
    handoff = replay.handoff(proved.chain[-1].id)
    if handoff is None:
        raise NotVerified("it is a grant's bundle, and holds no handoff")

    # 4. The receipt says what the events say.
    with _checking("the receipt"):
        receipt = receipt_of(handoff, trust.service_key.id)
        stated = bundle.receipt and _from_service(
            bundle.receipt, PayloadType.RECEIPT, Receipt.of, trust
        )
        if stated != receipt:
            raise NotVerified("it does not match the events" if stated else "it is missing")

    events = tuple(event for event in replay.events if event.subject == handoff.id)
    checks = (
        "the seal is signed by the trusted service, and covers every event",
        f"each of {len(replay.identities)} enrolments leads back to the first admin",
        "authority only narrows: " + " > ".join(link.holder for link in proved.chain),
        f"each of {len(events)} events follows by the rules from a signature or a deadline",
        *(["the receipt is signed by the service, and matches the events"] if receipt else []),
    )
    return Verified(**vars(proved), handoff=handoff, events=events, receipt=receipt, checks=checks)


def _replayed(bundle: Bundle, trust: Trust) -> tuple[Replay, VerifiedChain]:
    # 1. The seal is by the service that we trust. No key in the bundle vouches for itself.
    with _checking("the seal"):
        seal = _from_service(bundle.seal, PayloadType.SEAL, Seal.of, trust)

    # 2. Each entry is what the rules give for its signed command, after those before it.
    replay = Replay(trust)
    for number, entry in enumerate(bundle.entries, start=1):
        with _checking(f"entry {number} ({entry.events[0].fact.type})"):
            replay.apply(entry)

    # 3. Nothing was dropped, added or moved since the export.
    chain = replay.holdings(seal.subject)
    if not chain:
        raise NotVerified("the bundle is empty: it holds no event of its handoff")
    if digest_of_events(bundle.entries) != seal.events:
        raise NotVerified("the events are not the ones that were sealed: one is missing or moved")
    return replay, VerifiedChain(chain, replay.identities, replay.revoked, replay.policy())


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
