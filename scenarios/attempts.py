"""Six commands that must be refused, each tried on a live handoff."""

import secrets
from collections.abc import Collection
from contextlib import aclosing
from dataclasses import dataclass

from ..client import Authority, Handoff, Refused
from ..client._transport.signer import now
from ..client.commands import step
from ..core.authority.refusals import Refusal
from ..core.base.encoding import from_base64, to_base64
from ..core.protocol.batch import SignedCommand
from ..core.views.replies import Status
from .participants import Participants
from .review import RECEIVER_AUTHORITY, ask_for_a_review

STORIES = {
    "capability_expansion": "triage revises the packet to let reviewer delete the repository",
    "monetary_expansion": "triage revises the budget to 80.00 USD",
    "wrong_receiver": "outsider claims reviewer's offer",
    "stale_version": "reviewer claims the version from before the approval",
    "idempotency_key_reuse": "triage sends another goal under the same idempotency key",
    "tampered_signature": "reviewer's own claim arrives with one bit of its signature changed",
}


@dataclass(frozen=True)
class Attempt:
    name: str
    command: SignedCommand

    @property
    def story(self) -> str:
        return STORIES[self.name]


@dataclass(frozen=True)
class Trial:
    """An attempt's outcome, with the handoff's status before and after it."""

    attempt: Attempt
    refusal: Refusal | None
    before: Status
    after: Status

    @property
    def passed(self) -> bool:
        return self.refusal is not None and self.before == self.after


async def offered(participants: Participants, key: str) -> Handoff:
    handoff = await ask_for_a_review(participants, key)
    await participants.approve(handoff)
    await handoff.refresh()
    return handoff


def attempts(participants: Participants, target: Status, key: str) -> list[Attempt]:
    """Return the attempts against an offered handoff that triage created with this `key`."""
    triage, reviewer, outsider = map(participants.env.signer, ("triage", "reviewer", "outsider"))

    def asking_for(**more: object) -> SignedCommand:
        authority = Authority.parse(RECEIVER_AUTHORITY | more).at(now())
        packet = target.packet.replace(authority=authority, context=None)
        return triage.sign(step(target, "revise", packet=packet))

    wider = [*RECEIVER_AUTHORITY["allow"], {"capabilities": ["repo.delete"]}]
    other = target.packet.replace(goal="Approve the pull request", context=None)
    signed = {
        "capability_expansion": asking_for(allow=wider),
        "monetary_expansion": asking_for(budget={"money": "80.00 USD"}),
        "wrong_receiver": outsider.sign(step(target, "claim")),
        "stale_version": reviewer.command(
            "claim", handoff=target.id, digest=target.digest, version=1
        ),
        "idempotency_key_reuse": triage.command("create", key=key, handoff=target.id, packet=other),
        "tampered_signature": tampered(reviewer.sign(step(target, "claim"))),
    }
    return [Attempt(name, command) for name, command in signed.items()]


async def run_attempts(participants: Participants, names: Collection[str] = STORIES) -> list[Trial]:
    """Run the named attempts on a new handoff, then cancel it."""
    key = f"attempts-{secrets.token_hex(6)}"
    handoff, trials = await offered(participants, key), []
    async with aclosing(participants.env.connection("outsider")) as connection:
        for attempt in attempts(participants, handoff.status, key):
            if attempt.name in names:
                before, refusal = (await participants.triage.get(handoff.id)).status, None
                try:
                    await connection.send(attempt.command)
                except Refused as error:
                    refusal = error.refusal
                after = (await participants.triage.get(handoff.id)).status
                trials.append(Trial(attempt, refusal, before, after))
    await handoff.cancel("The attempts on it are over")
    return trials


def tampered(command: SignedCommand) -> SignedCommand:
    (signature,) = command.envelope.signatures
    first, *rest = from_base64(signature.sig)
    changed = signature.replace(sig=to_base64(bytes([first ^ 1, *rest])))
    return command.replace(envelope=command.envelope.replace(signatures=(changed,)))
