"""Prepare a command for a browser to sign. `client.commands` builds it, as for any client."""

from datetime import timedelta

from fastapi import Response
from fastapi.responses import JSONResponse
from sqlalchemy import Connection

from ..client._transport.connection import checked_request
from ..client._transport.signer import CommandDraft, now
from ..core.base.encoding import to_base64
from ..core.crypto.envelope import Envelope, PayloadType, Signature
from ..core.crypto.keys import PublicKey
from ..core.protocol.batch import Batch, SignedCommand, parse_request, require_no_secrets
from ..core.protocol.logins import login_unconfirmed_error
from ..core.rules.signers import needs_a_confirmation, require_acceptable_key
from ..ledger import lookups, read
from ..ledger.read import Reader


def unsigned(draft: CommandDraft, tenant: str, name: str, key: PublicKey) -> SignedCommand:
    """Return the command with an empty signature, which the browser that holds `key` fills in."""
    envelope = Envelope(
        payloadType=PayloadType.COMMAND.value,
        payload=to_base64(draft.for_signer(tenant, name, key).canonical()),
        signatures=(Signature(keyid=key.id, sig=""),),
    )
    return SignedCommand(envelope=envelope, attachments=draft.attachments)


def unsigned_batch(reader: Reader, draft: CommandDraft) -> Batch:
    """Return the reader's unsigned command, parsed and scanned for secrets as the API would."""
    me = reader.identity
    command = unsigned(draft, reader.tenant, me.name, me.key(reader.token.signer_key))
    require_no_secrets(batch := parse_request(checked_request((command,))))
    return batch


def prepare(db: Connection, reader: Reader, draft: CommandDraft) -> Batch:
    """Return the reader's unsigned command, after the checks that need no signature."""
    me, batch = reader.identity, unsigned_batch(reader, draft)
    # Refuse before a passkey is asked for.
    require_acceptable_key(read.registry.policy(db, reader), me, batch.first)
    if me.login and needs_a_confirmation(batch.first):
        _require_confirmed(db, reader)
    return batch


def signing_request(command: SignedCommand, key: PublicKey, then: str = "") -> Response:
    """Return what the browser needs to sign a command. `then` is the page to go to afterwards."""
    signer = {"id": key.id, "credential": key.credential}
    return JSONResponse({"command": command.plain(), "key": signer, "then": then})


def _require_confirmed(db: Connection, reader: Reader) -> None:
    """Require a confirmed login, with time left for the passkey: a signed refusal is final."""
    sent_by = now() + timedelta(minutes=1)
    if not lookups.SqlRecords(db, reader.tenant).is_confirmed(reader.identity, sent_by):
        raise login_unconfirmed_error(reader.identity.name)
