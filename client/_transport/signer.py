"""Signing as one identity."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ...core.base import versions
from ...core.base.model import valid_label
from ...core.base.times import instant
from ...core.crypto.attachments import Attachment
from ...core.crypto.envelope import Envelope, PayloadType, sign
from ...core.crypto.keys import SigningKey
from ...core.protocol.batch import SignedCommand
from ...core.protocol.commands import Signed, parse_command
from ...core.rules.results import ATTESTATION, Attestation, output_digest

# Long enough to outlast a worker outage, short enough that a forgotten command does not linger.
COMMAND_LIFE = timedelta(hours=1)
TOKEN_LIFE = timedelta(minutes=10)


def now() -> datetime:
    return instant(datetime.now(UTC))


def new_idempotency_key() -> str:
    return secrets.token_hex(12)


def given_or_new_key(key: str | None) -> str:
    return new_idempotency_key() if key is None else valid_label(key)


@dataclass(frozen=True)
class Signer:
    tenant: str
    name: str
    key: SigningKey

    def command(
        self,
        verb: str,
        attachments: tuple[Attachment, ...] = (),
        key: str | None = None,
        life: timedelta = COMMAND_LIFE,
        **fields: Any,
    ) -> SignedCommand:
        named = {"verb": verb, "key": given_or_new_key(key), "rules": versions.CURRENT}
        command = parse_command(self._header(life) | named | fields)
        envelope = sign(PayloadType.COMMAND, command, self.key)
        return SignedCommand(envelope=envelope, attachments=attachments)

    def attestation(self, handoff: str, output: Any, statement: str) -> dict[str, Any]:
        fields = {"handoff": handoff, "output": output_digest(output), "statement": statement}
        envelope = sign(
            PayloadType.ATTESTATION, Attestation.of(self._header(COMMAND_LIFE) | fields), self.key
        )
        return {"kind": ATTESTATION, "envelope": envelope.plain()}

    def token_request(self) -> Envelope:
        return sign(PayloadType.TOKEN_REQUEST, Signed.of(self._header(TOKEN_LIFE)), self.key)

    def _header(self, life: timedelta) -> dict[str, Any]:
        return {
            "tenant": self.tenant,
            "signer": self.name,
            "signer_key": self.key.public.id,
            "valid_until": now() + life,
        }
