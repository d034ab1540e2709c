"""Checkpoints of a tenant's audit log, as C2SP signed notes (c2sp.org/tlog-checkpoint)."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from ..base import limits
from ..base.encoding import from_base64, to_base64
from ..base.errors import InvalidInput, NotVerified
from ..base.model import pattern_validator
from ..base.text import quoted
from ..crypto.keys import COMPOSITE, PublicKey
from ..crypto.merkle import leaf_hash
from ..identity.service_keys import ServiceKeys, ServiceSigner

_HASH = r"[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]="
_TEXT = re.compile(rf"([!-~]+)\n(0|[1-9][0-9]{{0,15}})\n({_HASH})\n")
_SIGNATURE = re.compile(r"\u2014 ([^\s+]+) ([A-Za-z0-9+/=]{8,})\n")

Note = Annotated[str, Field(max_length=limits.CHECKPOINT_BYTES)]
Hash = Annotated[str, AfterValidator(pattern_validator(_HASH, "a SHA-256 hash in base64"))]
Proof = Annotated[tuple[Hash, ...], Field(max_length=128, fail_fast=True)]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint of the log. It is verified only if `open_checkpoint` returned it."""

    origin: str
    size: int
    root: bytes

    def signed_by(self, service: ServiceSigner) -> str:
        text = f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"
        signatures = (
            _key_id(self.origin, key.public) + key.sign(text.encode())
            for key in (service.log_key, service.key)
        )
        return f"{text}\n" + "".join(f"\u2014 {self.origin} {to_base64(s)}\n" for s in signatures)


def leaf_of(event_hash: str) -> bytes:
    return leaf_hash(event_hash.encode())


def verifier_key(origin: str, log_key: PublicKey) -> str:
    """Return the log's key in the format that other tools for signed notes use."""
    return f"{origin}+{_key_id(origin, log_key).hex()}+{to_base64(_typed(log_key))}"


def open_checkpoint(note: str, origin: str, known: Iterable[ServiceKeys]) -> Checkpoint:
    """Verify a checkpoint. Both keys of a known pair must sign; other signatures are ignored."""
    limits.within_bytes("the checkpoint", len(note), limits.CHECKPOINT_BYTES)
    text, _, rest = note.partition("\n\n")
    parts = _TEXT.fullmatch(text := text + "\n")
    lines = [_SIGNATURE.fullmatch(line) for line in rest.splitlines(keepends=True)]
    if not (parts and lines and all(lines)):
        raise InvalidInput(
            "not a checkpoint, or cut short: it has an origin, a size and a root on a line each,"
            " then an empty line, and a line for each signature"
        )
    if parts[1] != origin:
        raise NotVerified(
            f"it is of the log {quoted(parts[1])}, and the trust file is for {origin}"
        )
    signatures = [from_base64(line[2]) for line in lines if line and line[1] == origin]
    by_key = {each[:4]: each[4:] for each in signatures}
    for pair in known:
        keys = {_key_id(origin, key): key for key in (pair.key, pair.log_key)}
        if keys.keys() <= by_key.keys():
            for key_id, key in keys.items():
                key.verify(by_key[key_id], text.encode())
            return Checkpoint(origin, int(parts[2]), from_base64(parts[3]))
    raise NotVerified(
        "it is not signed by both of the service's keys. If it is as the service gave it,"
        " the ledger has since lost the replacement of those keys, and been shortened"
    )


def _typed(key: PublicKey) -> bytes:
    """Prefix the key with its type. 0xff marks a type that the format has not numbered."""
    return (b"\xff" + COMPOSITE.encode() if key.is_post_quantum else b"\x01") + key.raw


def _key_id(origin: str, key: PublicKey) -> bytes:
    return hashlib.sha256(origin.encode() + b"\n" + _typed(key)).digest()[:4]
