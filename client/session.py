"""The state that all the handles of one client share."""

import asyncio
from functools import cached_property
from pathlib import Path

from ..core.crypto.envelope import Envelope
from ..core.crypto.quotes import Quote, nonce
from ..core.identity.trust import Trust
from ..core.policy import Policy
from ..core.views.replies import Outcomes
from ._local.tpm import Tpm
from ._transport.connection import Connection
from ._transport.records import RecordCache
from ._transport.signer import CommandDraft, Signer
from .guard.background import Background


class Session:
    def __init__(
        self,
        connection: Connection,
        trust: Trust,
        tpm: Tpm | None = None,
        unsent: Path | None = None,
    ) -> None:
        """`unsent` is the folder for settlements that could not be sent."""
        self._unsent = unsent
        self.connection = connection
        self.refusals_to: Connection | None = connection
        """Where to record a `create` that the client refuses."""
        self.trust = trust
        self.records = RecordCache(trust)
        self._tpm = tpm

    @property
    def signer(self) -> Signer:
        return self.connection.signer

    @cached_property
    def background(self) -> Background:
        return Background(self.connection.clone(), self._unsent)

    @property
    def has_calls(self) -> bool:
        """Whether a guarded call has begun and not ended."""
        return "background" in vars(self) and bool(self.background.calls)

    def sign_only(self, records_refusals: bool) -> "Session":
        session = Session(self.connection.sign_only(), self.trust, self._tpm)
        session.refusals_to = self.refusals_to if records_refusals else None
        return session

    async def send(self, draft: CommandDraft) -> None:
        async with self.connection.turns.take(draft.fields["verb"]):
            await self.connection.send(self.signer.sign(draft))

    async def apply(self, *drafts: CommandDraft) -> Outcomes:
        """Sign and send commands. The reply includes their subject's new state."""
        async with self.connection.turns.take(drafts[0].fields["verb"]):  # so it is signed late
            return await self.connection.apply(*map(self.signer.sign, drafts))

    async def quote(self, party: str, handoff: str, digest: str) -> Quote | None:
        """Quote the registers that any policy rule may require of `party`, if there is a TPM."""
        if self._tpm is None:
            return None
        policy = await self.connection.get(Policy, "/v1/policy")
        demands = (rule.attest for rule in policy.handoffs)
        registers = {each for it in demands if it and party in it.party for each in it.registers}
        if not registers:
            return None
        challenge = await self.connection.get(Envelope, "/v1/challenge")
        answer = nonce(handoff, digest, self.signer.key.public.id, challenge)
        return await asyncio.to_thread(self._tpm.quote, registers, answer, challenge)

    async def wait_until_settled(self, link: str) -> None:
        """Wait until the service knows how each finished call under the link ended."""
        if "background" in vars(self) or (self._unsent and any(self._unsent.glob("*.json"))):
            await self.background.wait_until_settled(link)

    async def aclose(self) -> None:
        if "background" in vars(self):
            await vars(self).pop("background").aclose()
        await self.connection.aclose()
