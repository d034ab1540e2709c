"""The parsers that we wrote. Whatever they are given, they return or raise an error of ours."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime

from handoff_workbench.core.authoring.documents import read_data, read_document
from handoff_workbench.core.authoring.drafts import PacketDraft
from handoff_workbench.core.authority import Action, AuthorityDraft, names, recipients, resources
from handoff_workbench.core.base import money, times
from handoff_workbench.core.base.encoding import canonical, from_base64, parse_json
from handoff_workbench.core.base.errors import HandoffError
from handoff_workbench.core.crypto.keys import PrivateKey, PublicKey
from handoff_workbench.core.crypto.passkeys import require_usable
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.checkpoint import open_checkpoint
from handoff_workbench.core.identity.join_codes import JoinCode
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.policy import PolicyDraft
from handoff_workbench.core.protocol.batch import read_batch
from handoff_workbench.core.protocol.commands import Signed, parse_command
from handoff_workbench.core.protocol.tokens import issue_token, read_token
from handoff_workbench.core.redaction.filter import secret_in
from handoff_workbench.core.terms.schemas import require_valid_schema

from ..programs import ROOT, code_blocks

VECTORS = ROOT / "docs" / "vectors"
TRUST = Trust.of(json.loads((VECTORS / "trust.json").read_text()))
WHO = {"tenant": "default", "signer": "ana", "signer_key": TRUST.founder_key.id}
WHO["valid_until"] = "2099-01-01T00:00:00Z"


def text(data):
    return data.decode(errors="replace")


def scalars(data):
    for parse in (
        *(money.money, times.when, times.duration, JoinCode.read, secret_in),
        *(resources.resource_pattern, resources.ambiguity, recipients.recipient_pattern),
        names.name_pattern,
        lambda it: Action.of({"capability": "pay", "resources": [it], "recipients": [it]}),
    ):
        with suppress(HandoffError):
            parse(text(data))


PARSERS = {
    "json": lambda data: canonical(parse_json(data)),
    "yaml": lambda data: read_data(data, "file"),
    "packet": lambda data: read_document(PacketDraft, data, "file"),
    "authority": lambda data: read_document(AuthorityDraft, data, "file"),
    "policy": lambda data: read_document(PolicyDraft, data, "file"),
    "schema": lambda data: require_valid_schema(text(data)),
    "scalars": scalars,
    "request": read_batch,
    "command": lambda data: parse_command(parse_json(data)),
    "key": lambda data: PublicKey.of(parse_json(data)),
    "passkey": require_usable,
    "token": lambda data: read_token(text(data), lambda _: None, datetime.now(UTC)),
    "checkpoint": lambda data: open_checkpoint(text(data), TRUST.origin, [TRUST.service]),
    "bundle": read_bundle,
}


def parse(name, data):
    with suppress(HandoffError):
        PARSERS[name](data)


def samples(name):
    """Good input, for the fuzzer to begin from."""
    bundle = json.loads((VECTORS / "good-handoff.json").read_text())
    envelopes = [each["command"] for each in bundle["entries"] if each.get("command")]
    pages = (
        "docs/reference/packets.md",
        "docs/concepts/authority.md",
        "docs/how-to/write-a-policy.md",
    )
    written = [code for page in pages for kind, code in code_blocks(page) if kind == "yaml"]
    payloads = [from_base64(each["payload"]).decode() for each in envelopes]
    found = {
        "json": payloads,
        "command": payloads,
        "schema": ['{"type":"object","properties":{"a":{"$ref":"#","pattern":"^a+$"}}}'],
        "scalars": [
            "1,200.50 USD",
            "1h 30m",
            "2027-03-04T17:00+01:00",
            "repo://a/**",
            "*@a.example",
        ],
        "request": [json.dumps({"commands": [{"envelope": each}]}) for each in envelopes],
        "key": [TRUST.service.key.text(), TRUST.service.log_key.text()],
        "passkey": [bytes.fromhex("a4010103272006215820") + bytes(32)],
        "token": [issue_token(Signed.of(WHO), PrivateKey.generate("Ed25519"))],
        "checkpoint": re.findall(r'"checkpoint": ?("[^"]*")', json.dumps(bundle)),
        "bundle": [json.dumps(bundle | {"entries": bundle["entries"][:1]})],
    }.get(name, written)
    found = map(json.loads, found) if name == "checkpoint" else found
    return [each if isinstance(each, bytes) else each.encode() for each in found]
