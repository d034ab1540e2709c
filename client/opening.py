"""Opening a guard, either on one's own link or as a tool server for a caller with a proof."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..core.authority.refusals import Code, Refused, refuse, refuse_input
from ..core.base import limits
from ..core.base.encoding import parse_json
from ..core.base.errors import InvalidInput
from ..core.base.ids import is_handoff
from ..core.base.model import valid_link_id
from ..core.crypto.envelope import Envelope
from ..core.evidence.bundle_check import VerifiedChain
from ..core.protocol.authentication import authenticate, require_usable_key
from ..core.protocol.batch import SignedCommand, Submission
from ..core.protocol.commands import Appoint
from ..core.rules.actions import require_proof
from ._transport.signer import now
from .guard.guard import Guard
from .guard.state import GuardOptions, GuardState
from .guard.watch import verified_chain
from .lookups import grants_of
from .session import Session


@asynccontextmanager
async def open_guard(
    session: Session, link_id: str | None, options: GuardOptions
) -> AsyncIterator[Guard]:
    """Yield a guard on a link that this identity holds. Unlike `Client.guard`, do not apply it."""
    me = session.signer.name
    if link_id is None:
        held = [grant.id for grant in await grants_of(session.connection, me)]
        if len(held) != 1:
            advice = f"Name one as `under`: {', '.join(held[:20])}." if held else "Ask for one."
            raise refuse(Code.NO_GRANT, f"{me} holds {len(held) or 'no'} live grants", advice)
        (link_id,) = held
    verified = await verified_chain(session.connection, session.records, valid_link_id(link_id))
    if verified.chain[-1].holder != me:
        detail = f"{me} does not hold {link_id}"
        raise refuse(Code.NO_GRANT, detail, "`handoff grants` lists yours.")
    guard = await _open(session, verified, options)
    try:
        yield guard
    except BaseException as error:
        # A refusal is final. After any other error, the caller may run its work again.
        answered = isinstance(error, Refused) and error.code != Code.UNCONFIRMED
        guard._state.interrupted = not answered
        raise
    finally:
        await guard.close()


async def admit(session: Session, text: str, options: GuardOptions) -> Guard:
    envelope, proof = _read_proof(text)
    me = session.signer

    # 1. The proof names us, so another server cannot replay one that it received.
    if (proof.tenant, proof.guard) != (me.tenant, me.name):
        detail = f"the proof is for {proof.guard}, not for {me.name}"
        raise refuse(Code.NOT_ALLOWED, detail, f"Make one with {me.name} as `to`.")

    # 2. The proof is unused. The service accepts each one once, across all our processes.
    (outcome,) = await session.connection.send(SignedCommand(envelope=envelope))
    if outcome.repeat:
        detail = "the proof has been used, or the service's first answer to it was lost"
        raise refuse(Code.KEY_REUSED, detail, "Make a new one each time.")

    # 3. The chain leads back to our trust file, and its holder's key signed the proof.
    verified = await verified_chain(session.connection, session.records, proof.link)
    caller = authenticate(envelope, proof, verified.identities.get(proof.signer))
    require_usable_key(caller, proof.signer_key, now())
    require_proof(proof, verified.chain[-1], now())

    return await _open(session, verified, options, proof.signer_key)


async def _open(
    session: Session, verified: VerifiedChain, options: GuardOptions, key_id: str | None = None
) -> Guard:
    state = GuardState(session.background, session.records, verified, options)
    if len(state.link.claimers) > 1:
        await state.inherit(session.connection)
    # Under a handoff, a caller that reconnects to a tool server has been restarted.
    state.interrupted = key_id is not None and is_handoff(state.link.id)
    await state.open(key_id)
    return Guard(state)


def _read_proof(text: str) -> tuple[Envelope, Appoint]:
    """Parse a proof. It comes from the caller, so any defect in it is a refusal."""
    try:
        if not isinstance(text, str):
            raise InvalidInput("it must be the text that `prove` returned")
        limits.within_bytes("it", len(text), limits.TOKEN_REQUEST_BYTES)
        envelope = Envelope.of(parse_json(text))
        proof = Submission.of(envelope, ()).command
        if not isinstance(proof, Appoint):
            raise InvalidInput(f"it is a signed {proof.verb}")
    except InvalidInput as error:
        raise refuse_input(type(error)(f"not a proof: {error}")) from None
    return envelope, proof
