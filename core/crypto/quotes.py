"""TPM 2.0 quotes: a device's signed statement of its registers (PCRs), separate from the signer's.

A quote proves that an enrolled attestation key signed these values after the service's challenge.
It does *not* prove that the key is in genuine hardware, or that the signer's own key is there too.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from pydantic import AfterValidator, BeforeValidator, Field

from ..base.encoding import canonical, digest, from_base64
from ..base.errors import InvalidInput, NotVerified
from ..base.lenient import AsText
from ..base.model import Frozen, Name, pattern_validator
from ..base.times import Instant
from .envelope import Envelope

_MAGIC_AND_TYPE = b"\xffTCG\x80\x18"  # TPM_GENERATED_VALUE, TPM_ST_ATTEST_QUOTE
_ONE_SHA256_BANK = b"\0\0\0\1\0\x0b"
_CLOCK_AND_FIRMWARE = 25  # bytes


def _attestation_key(text: str) -> ec.EllipticCurvePublicKey:
    from cryptography.hazmat.primitives.serialization import load_der_public_key  # slow to import

    try:
        key = load_der_public_key(from_base64(text))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise InvalidInput("is not a P-256 public key; `handoff key device` writes one")
    return key


def _device(text: str) -> str:
    _attestation_key(text)
    return text


def _plain_hex(value: object) -> object:
    if not isinstance(value, str):  # YAML reads digits alone, and 0x..., as a number
        raise InvalidInput("must be text; put it in quotes")
    return value.strip().lower().removeprefix("0x")


Device = Annotated[str, Field(max_length=200), AfterValidator(_device)]
"""An attestation key: the base64 of its DER SubjectPublicKeyInfo."""
_valid_register = pattern_validator(r"1?[0-9]|2[0-3]", "a register, 0 to 23")
_valid_value = pattern_validator(r"[0-9a-f]{64}", "64 hex digits")
Register = Annotated[str, AsText, AfterValidator(_valid_register)]
_Value = Annotated[str, BeforeValidator(_plain_hex), AfterValidator(_valid_value)]
Registers = Annotated[dict[Register, _Value], Field(min_length=1)]
"""PCR values from the SHA-256 bank."""


class Challenge(Frozen):
    """A timestamp signed by the service. Its signature cannot be known before that time."""

    tenant: Name
    at: Instant


class Quote(Frozen):
    challenge: Envelope
    registers: Registers
    message: Annotated[str, Field(max_length=512)]
    """The TPMS_ATTEST, in base64."""
    signature: Annotated[str, Field(max_length=128)]
    """ECDSA with SHA-256, in DER and base64."""


def device_from_pem(pem: str) -> str:
    return _device("".join(re.sub(r"-----(BEGIN|END) PUBLIC KEY-----", "", pem).split()))


def device_id(device: str) -> str:
    return digest(from_base64(device))[7:23]


def nonce(handoff: str, packet: str, signer_key: str, challenge: Envelope) -> bytes:
    bound = ["handoff-workbench.quote.v1", handoff, packet, signer_key, challenge.signatures[0].sig]
    return hashlib.sha256(canonical(bound)).digest()


def verify_quote(quote: Quote, devices: Iterable[str], expected_nonce: bytes) -> None:
    """Check that one of `devices` signed `quote.registers` in response to the nonce."""
    message, signature = from_base64(quote.message), from_base64(quote.signature)

    # 1. An enrolled key signed it.
    if not any(_signed_by(device, signature, message) for device in devices):
        raise NotVerified("it is not signed by an enrolled device")

    # 2. The TPM generated it as a quote: a restricted key signs nothing else with this prefix.
    if not message.startswith(_MAGIC_AND_TYPE):
        raise NotVerified("it is not a TPM's quote")
    _signer, rest = _split_sized(message.removeprefix(_MAGIC_AND_TYPE), 2)

    # 3. It is for this handoff, packet, key and challenge.
    answered, rest = _split_sized(rest, 2)
    if answered != expected_nonce:
        raise NotVerified("it was made for another handoff, packet, key or challenge")

    # 4. It covers exactly these registers, so that one's value cannot pass for another's.
    rest = rest[_CLOCK_AND_FIRMWARE:]
    if not rest.startswith(_ONE_SHA256_BANK):
        raise NotVerified("it does not cover only the SHA-256 registers")
    selection, rest = _split_sized(rest.removeprefix(_ONE_SHA256_BANK), 1)
    if int.from_bytes(selection, "little") != sum(1 << int(each) for each in quote.registers):
        raise NotVerified("it covers other registers than those that it lists")

    # 5. The registers held exactly these values.
    values = "".join(quote.registers[each] for each in sorted(quote.registers, key=int))
    if _split_sized(rest, 2) != (hashlib.sha256(bytes.fromhex(values)).digest(), b""):
        raise NotVerified("the registers held other values than those that it lists")


def _signed_by(device: str, signature: bytes, message: bytes) -> bool:
    try:
        _attestation_key(device).verify(signature, message, ec.ECDSA(SHA256()))
    except InvalidSignature:
        return False
    return True


def _split_sized(data: bytes, head: int) -> tuple[bytes, bytes]:
    """Split off a field that is prefixed by its length in `head` bytes. Return it and the rest."""
    end = head + int.from_bytes(data[:head])
    if len(data) < end:
        raise NotVerified("it is cut short")
    return data[head:end], data[end:]
