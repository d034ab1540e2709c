"""A handoff's result, and whether it meets the packet. The output schema is checked elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from ..authority.refusals import Refused
from ..base.encoding import canonical, digest
from ..base.errors import InvalidInput
from ..base.lenient import Lenient, OneOrMany
from ..base.model import Digest, HandoffId, Text
from ..base.text import quoted
from ..crypto.envelope import Envelope, PayloadType, unverified
from ..identity.members import Member
from ..protocol.authentication import authenticate, require_usable_key
from ..protocol.commands import Signed
from ..state.handoff import Handoff
from ..terms.context import describe_secrets, may_handle
from ..terms.contract import Artifact, DataClass, Few, Sentences

ATTESTATION = "attestation"


class Notes(Lenient):
    """The receiver's notes on its result, beside the output and the evidence."""

    outcome: Literal["done", "partial"] = "done"
    artifacts: Annotated[tuple[Artifact, ...], Few, OneOrMany] = ()
    """The artifacts that the receiver changed."""
    answers: Annotated[dict[Text, Text], Few] = {}
    """An answer to each criterion, keyed by the criterion's text."""
    uncertainty: Sentences = ()
    next_decision: Text | None = None
    data: Annotated[tuple[DataClass, ...], Few, OneOrMany] = ()
    """The classes of data in the result."""


class Attestation(Signed):
    """A third party's signed statement about one output of one handoff."""

    handoff: HandoffId
    output: Digest
    """The unsalted digest of the output's RFC 8785 form."""
    statement: Text


@dataclass(frozen=True)
class Returned:
    output: Any
    evidence: Sequence[Any]
    notes: Any


def result_problems(handoff: Handoff, returned: Returned, witness: Member | None) -> Iterator[str]:
    """Yield each way that the result falls short, quoting no content. `witness` must attest it."""
    packet, wanted = handoff.packet, handoff.packet.evidence
    for part in ("output", "evidence", "notes"):
        yield from describe_secrets(part, getattr(returned, part))
    try:
        notes = Notes.of(returned.notes or {})
    except InvalidInput:
        yield "its notes cannot be read"
        return
    for data in notes.data:
        if not may_handle(packet.authority, data):
            yield f"it holds {data}, which is outside the authority"

    items = [each for each in returned.evidence if isinstance(each, dict)]
    for kind in wanted.kinds:
        if not any(each.get("kind") == kind for each in items):
            yield f"no evidence has the kind {quoted(kind)}"
    if wanted.artifact_digests and not (notes.artifacts and all(a.digest for a in notes.artifacts)):
        yield "it must list its artifacts, each with a digest"
    for criterion in packet.criteria if wanted.criteria_answered else ():
        if criterion not in notes.answers:
            yield f"the criterion {quoted(criterion)} has no answer"
    attested = (_attests(each, handoff, returned.output, witness) for each in items)
    if wanted.signed_by and not any(attested):
        yield f"no evidence is an attestation by {wanted.signed_by} to this output"


def output_digest(output: Any) -> str:
    return digest(canonical(output))


def _attests(item: dict[str, Any], handoff: Handoff, output: Any, witness: Member | None) -> bool:
    if item.get("kind") != ATTESTATION:
        return False
    try:
        envelope = Envelope.of(item.get("envelope"))
        attestation = unverified(envelope, PayloadType.ATTESTATION, Attestation.of)
        signer = authenticate(envelope, attestation, witness)
        require_usable_key(signer, attestation.signer_key, handoff.updated_at)
    except (InvalidInput, Refused):
        return False
    about = (attestation.tenant, attestation.signer, attestation.handoff, attestation.output)
    return about == (handoff.tenant, signer.name, handoff.id, output_digest(output))
