"""Six things that must not work, each tried on a live handoff."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from ..client import Authority, Handoff, Refused
from ..client.connection import Connection
from ..client.signer import now
from ..core.batch import SignedCommand
from ..core.encoding import from_base64, to_base64
from ..core.refusals import Refusal
from ..core.replies import Status
from .review import RECEIVERS, Cast


@dataclass(frozen=True)
class Attempt:
    name: str
    story: str
    command: SignedCommand


@dataclass(frozen=True)
class Trial:
    attempt: Attempt
    refusal: Refusal | None
    before: Status
    after: Status

    @property
    def held(self) -> bool:
        return self.refusal is not None and self.before == self.after


async def offered(cast: Cast, key: str) -> Handoff:
    handoff = await cast.delegate(key)
    await cast.approve(handoff)
    await handoff.refresh()
    return handoff


def attempts(cast: Cast, target: Status, key: str) -> Iterator[Attempt]:
    """Against an offered handoff that triage created under `key`."""
    triage, reviewer, outsider = map(cast.home.signer, ("triage", "reviewer", "outsider"))
    seen: dict[str, Any] = {
        "handoff": target.id,
        "digest": target.digest,
        "version": target.version,
    }

    def asking_for(**more: object) -> SignedCommand:
        authority = Authority.parse(RECEIVERS | more).at(now())
        packet = target.packet.but(authority=authority, context=None)
        return triage.command("revise", **seen, packet=packet)

    yield Attempt(
        "capability_expansion",
        "triage revises the packet to let reviewer delete the repository",
        asking_for(allow=[*RECEIVERS["allow"], {"capabilities": ["repo.delete"]}]),
    )
    yield Attempt(
        "monetary_expansion",
        "triage revises the budget to 80.00 USD",
        asking_for(budget={"money": "80.00 USD"}),
    )
    yield Attempt(
        "wrong_receiver", "outsider claims reviewer's offer", outsider.command("claim", **seen)
    )
    yield Attempt(
        "stale_version",
        "reviewer claims the version from before the approval",
        reviewer.command("claim", handoff=target.id, digest=target.digest, version=1),
    )
    other = target.packet.but(goal="Approve the pull request", context=None)
    yield Attempt(
        "idempotency_key_reuse",
        "triage sends another goal under the same idempotency key",
        triage.command("create", key=key, handoff=target.id, packet=other),
    )
    yield Attempt(
        "tampered_signature",
        "reviewer's own claim arrives with one bit of its signature changed",
        _tampered(reviewer.command("claim", **seen)),
    )


async def try_all(cast: Cast) -> list[Trial]:
    key = "review-pr-432"
    handoff, trials = await offered(cast, key), []
    connection = Connection(cast.home.url(), cast.home.signer("outsider"), timeout=30)
    async with aclosing(connection):
        for attempt in attempts(cast, handoff.status, key):
            before, refusal = (await cast.triage.get(handoff.id)).status, None
            try:
                await connection.send(attempt.command)
            except Refused as no:
                refusal = no.refusal
            trials.append(
                Trial(attempt, refusal, before, (await cast.triage.get(handoff.id)).status)
            )
    return trials


def _tampered(command: SignedCommand) -> SignedCommand:
    (signature,) = command.envelope.signatures
    first, *rest = from_base64(signature.sig)
    changed = signature.but(sig=to_base64(bytes([first ^ 1, *rest])))
    return command.but(envelope=command.envelope.but(signatures=(changed,)))
