"""Drafting commands, signing them as one identity, and choosing their idempotency keys."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ...core.authority.refusals import Refused
from ...core.base import limits, versions
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_label
from ...core.base.times import instant
from ...core.crypto.attachments import Attachment
from ...core.crypto.envelope import Envelope, PayloadType, sign
from ...core.crypto.keys import PublicKey, SigningKey
from ...core.protocol.batch import SignedCommand
from ...core.protocol.commands import Command, Signed, parse_command
from ...core.rules.results import ATTESTATION, Attestation, output_digest
from ..errors import Unsent

# Long enough to outlast a worker outage, short enough that a forgotten command does not linger.
COMMAND_LIFE = timedelta(hours=1)
MAX_COMMAND_LIFE: timedelta = limits.COMMAND_VALIDITY - limits.CLOCK_SKEW
TOKEN_LIFE = timedelta(minutes=10)
_MAX_CALLS = 1000


def now() -> datetime:
    return instant(datetime.now(UTC))


def new_idempotency_key() -> str:
    return secrets.token_hex(12)


def given_or_new_key(key: str | None) -> str:
    return new_idempotency_key() if key is None else valid_label(key)


class CommandDraft:
    """A command that has no signer yet. `key` is its idempotency key, by default a new one."""

    def __init__(
        self,
        verb: str,
        attachments: tuple[Attachment, ...] = (),
        key: str | None = None,
        life: timedelta = COMMAND_LIFE,
        **fields: Any,
    ) -> None:
        self.attachments, self.life = attachments, life
        named = {"verb": verb, "key": given_or_new_key(key), "rules": versions.CURRENT}
        self.fields: dict[str, Any] = named | fields

    def for_signer(self, tenant: str, name: str, key: PublicKey) -> Command:
        """Return the command for `name` to sign with `key`, or raise `InvalidInput`."""
        return parse_command(_header(tenant, name, key, self.life) | self.fields)


@dataclass(frozen=True)
class Signer:
    tenant: str
    name: str
    key: SigningKey

    def sign(self, draft: CommandDraft) -> SignedCommand:
        command = draft.for_signer(self.tenant, self.name, self.key.public)
        envelope = sign(PayloadType.COMMAND, command, self.key)
        return SignedCommand(envelope=envelope, attachments=draft.attachments)

    def command(self, verb: str, *args: Any, **fields: Any) -> SignedCommand:
        """Draft a command and sign it. The arguments are those of `CommandDraft`."""
        return self.sign(CommandDraft(verb, *args, **fields))

    def attestation(self, handoff: str, output: Any, statement: str) -> dict[str, Any]:
        fields = {"handoff": handoff, "output": output_digest(output), "statement": statement}
        header = _header(self.tenant, self.name, self.key.public, COMMAND_LIFE)
        envelope = sign(PayloadType.ATTESTATION, Attestation.of(header | fields), self.key)
        return {"kind": ATTESTATION, "envelope": envelope.plain()}

    def token_request(self) -> Envelope:
        header = _header(self.tenant, self.name, self.key.public, TOKEN_LIFE)
        return sign(PayloadType.TOKEN_REQUEST, Signed.of(header), self.key)


def _header(tenant: str, name: str, key: PublicKey, life: timedelta) -> dict[str, Any]:
    return {"tenant": tenant, "signer": name, "signer_key": key.id, "valid_until": now() + life}


class UnconfirmedCalls:
    """The calls whose outcome is unknown, so that a plain retry does not apply twice."""

    def __init__(self) -> None:
        self._calls: list[tuple[object, str, datetime]] = []

    @contextmanager
    def key_for(self, call: object, given: str | None) -> Iterator[tuple[str, bool]]:
        """Yield the idempotency key to sign with, and whether it may have been used before.

        With none `given`, reuse that of an equal call that failed or was cancelled within the hour.
        """
        if given is not None:
            # The caller is retrying with this key itself, as the error advised.
            self._calls = [each for each in self._calls if each[1] != given]
            yield given_or_new_key(given), True
            return
        self._calls = [each for each in self._calls if each[2] > now()]
        earlier = next((each for each in self._calls if each[0] == call), None)
        if earlier:
            self._calls.remove(earlier)
        key = earlier[1] if earlier else new_idempotency_key()
        try:
            yield key, earlier is not None
        except BaseException as error:
            if not isinstance(error, Refused | InvalidInput | Unsent):
                self._calls.append((call, key, now() + COMMAND_LIFE))
                del self._calls[:-_MAX_CALLS]
            raise
