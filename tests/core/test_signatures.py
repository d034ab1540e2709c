import base64
import hashlib
import json
import os
from pathlib import Path

import pytest

from handoff_workbench.core.base.encoding import canonical, parse_json, to_base64
from handoff_workbench.core.base.errors import InvalidInput, NotVerified
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.crypto.envelope import PayloadType, sign, unverified, verify
from handoff_workbench.core.crypto.keys import PrivateKey, PublicKey
from handoff_workbench.core.policy import Policy, default_policy

BESIDE_THE_CHECKOUT = Path(__file__).resolve().parents[3] / "shared" / "vectors"
VECTORS = Path(os.environ.get("HANDOFF_TEST_VECTORS") or BESIDE_THE_CHECKOUT)
needs_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason="no HANDOFF_TEST_VECTORS")

KEY = PrivateKey.generate()


@needs_vectors
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_canonical_json_vector(name):
    given, wanted = (
        VECTORS / "canonical-json" / side / f"{name}.json" for side in ("input", "output")
    )
    assert canonical(parse_json(given.read_bytes())) == wanted.read_bytes()


@needs_vectors
def test_the_drafts_own_signature_verifies_and_only_for_its_message():
    vector = json.loads((VECTORS / "composite-signature.json").read_text())
    raw, signature, message = (
        base64.b64decode(vector[k]) for k in ("public_key", "signature", "message")
    )
    PublicKey.from_bytes(raw).verify(signature, message)
    with pytest.raises(NotVerified):
        PublicKey.from_bytes(raw).verify(signature, message + b".")


def test_both_halves_must_hold():
    ours, theirs = KEY.sign(b"m"), PrivateKey.generate().sign(b"m")
    KEY.public.verify(ours, b"m")
    for broken in (
        ours[:3309] + theirs[3309:],
        theirs[:3309] + ours[3309:],
        ours[:3309],
        ours + b"0",
    ):
        with pytest.raises(NotVerified):
            KEY.public.verify(broken, b"m")


def test_a_keys_id_is_its_rfc_7638_thumbprint():
    members = f'{{"alg":"ML-DSA-65-Ed25519","kty":"AKP","pub":"{KEY.public.pub}"}}'
    thumbprint = base64.urlsafe_b64encode(hashlib.sha256(members.encode()).digest())
    assert KEY.public.id == thumbprint.decode().rstrip("=")


def test_an_envelope_signs_dsses_encoding_of_type_and_payload():
    envelope = sign(PayloadType.SEAL, default_policy(), KEY)
    signed = b'DSSEv1 46 application/vnd.handoff-workbench.seal.v1+json 13 {"version":1}'
    KEY.public.verify(base64.b64decode(envelope.signatures[0].sig), signed)


def test_an_attachments_digest_is_that_of_its_canonical_form():
    attachment = Attachment.salted({"z": [1.0, None], "é": "\n"})
    assert attachment.digest == "sha256:" + hashlib.sha256(attachment.canonical()).hexdigest()


def test_one_kind_of_message_never_passes_for_another():
    envelope = sign(PayloadType.SEAL, default_policy(), KEY)
    with pytest.raises(InvalidInput, match="payloadType"):
        unverified(envelope, PayloadType.RECEIPT, Policy.of)
    with pytest.raises(NotVerified):
        verify(envelope.replace(payloadType=PayloadType.RECEIPT), [KEY.public])


@pytest.mark.parametrize(
    "payload",
    [
        b'{"version":1,"approvals":1}',
        b'{"approvals":1, "version":1}',
        b'{"approvals":1.0,"version":1}',
        b'{"approvals":true,"version":1}',
        b'{"approvals":1,"version":2,"version":1}',
        b'{"approvals":1,"version":NaN}',
        b'{"approvals":1,"version":9007199254740992}',
        b'{"approvals":1,"version":1,"\\ud800":1}',
        b"\xff",
    ],
)
def test_a_payload_has_exactly_one_spelling(payload):
    envelope = sign(PayloadType.SEAL, default_policy(), KEY)
    assert unverified(envelope, PayloadType.SEAL, Policy.of) == default_policy()
    with pytest.raises(InvalidInput):
        unverified(envelope.replace(payload=to_base64(payload)), PayloadType.SEAL, Policy.of)
