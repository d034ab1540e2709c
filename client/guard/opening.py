"""Opening a guard: under what one holds, or as a tool server for a caller that proves itself."""

from ...core.authority.refusals import Code, refuse, refuse_input
from ...core.base import limits
from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_handoff
from ...core.base.model import valid_link_id
from ...core.crypto.envelope import Envelope
from ...core.evidence.bundle_check import VerifiedChain
from ...core.protocol.authentication import authenticate, require_usable_key
from ...core.protocol.batch import SignedCommand, Submission
from ...core.protocol.commands import Appoint
from ...core.rules.actions import require_proof
from .._transport.session import Session
from .._transport.signer import now
from ..grants import grants_of
from .guard import Guard
from .state import Gate, Manner
from .watch import verified_chain


async def under_own(session: Session, link_id: str | None, manner: Manner) -> Guard:
    me = session.signer.name
    if link_id is None:
        held = [grant.id for grant in await grants_of(session.connection, me)]
        if len(held) != 1:
            advice = f"Name one as `under`: {', '.join(held[:20])}." if held else "Ask for one."
            raise refuse(Code.NO_GRANT, f"{me} holds {len(held) or 'no'} live grants", advice)
        (link_id,) = held
    verified = await verified_chain(session.connection, session.records, valid_link_id(link_id))
    if verified.chain[-1].holder != me:
        raise refuse(
            Code.NO_GRANT, f"{me} does not hold {link_id}", "`handoff grants` lists yours."
        )
    return await _opened(session, verified, manner)


async def admit(session: Session, text: str, manner: Manner) -> Guard:
    envelope, proof = _read_proof(text)
    me = session.signer

    # 1. It is for us, so no other server can pass on what it was shown.
    if (proof.tenant, proof.guard) != (me.tenant, me.name):
        detail = f"the proof is for {proof.guard}, not for {me.name}"
        raise refuse(Code.NOT_ALLOWED, detail, f"Make one with {me.name} as `to`.")

    # 2. It is new. The service takes each proof once, for all of our processes.
    (outcome,) = await session.connection.send(SignedCommand(envelope=envelope))
    if outcome.repeat:
        raise refuse(Code.KEY_REUSED, "the proof has been used", "Make a new one each time.")

    # 3. The chain leads back to our trust file, and its holder's key signed the proof.
    verified = await verified_chain(session.connection, session.records, proof.link)
    caller = authenticate(envelope, proof, verified.identities.get(proof.signer))
    require_usable_key(caller, proof.signer_key, now())
    require_proof(proof, verified.chain[-1], now())

    return await _opened(session, verified, manner, proof.signer_key)


async def _opened(
    session: Session, verified: VerifiedChain, manner: Manner, key: str | None = None
) -> Guard:
    gate = Gate(session, verified, manner)
    if len(gate.link.claimers) > 1:
        await gate.inherit(session.connection)
    # Under a handoff, a caller that comes to a tool server anew has been restarted.
    gate.interrupted = key is not None and is_handoff(gate.link.id)
    await gate.open(key)
    return Guard(gate)


def _read_proof(text: str) -> tuple[Envelope, Appoint]:
    """It comes from the caller, so whatever is wrong with it is a refusal."""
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
