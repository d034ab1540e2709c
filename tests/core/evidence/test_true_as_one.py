"""Release 1 wrote the `true` of a condition or a template's value as 1 in its events.

The stored ledger is that release's. It has such grants, a template, and three handoffs.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from handoff_workbench.client import NotVerified
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle import Entry, read_bundle
from handoff_workbench.core.evidence.bundle_check import as_verified_handoff, check_export
from handoff_workbench.core.evidence.replay import Replay
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.views.selection import Selection
from handoff_workbench.ledger import Ledger

from ...exporting import exported
from ...tenant import HELD, KEYRING, PATH, Tenant

STORED = json.loads(
    gzip.decompress(Path(__file__).with_name("version_1_true_as_one.json.gz").read_bytes())
)


@pytest.fixture
def released(tmp_path, monkeypatch):
    path = tmp_path / "ledger.db"
    with closing(sqlite3.connect(path)) as file:
        file.executescript(STORED["ledger"])
    for key in (PrivateKey(bytes.fromhex(each)) for each in STORED["throwaway_service_keys"]):
        monkeypatch.setitem(HELD, key.public.id, key)
    with closing(Ledger(path)) as ledger:
        tenant = Tenant(ledger, path, "Ed25519")
        tenant.trust = Trust.of(STORED["trust"])
        tenant.name = tenant.trust.tenant
        for name, seed in STORED["throwaway_keys"].items():
            tenant.signers[name] = Signer(tenant.name, name, PrivateKey(bytes.fromhex(seed)))
        yield tenant


async def test_its_handoffs_check_as_they_were_signed_and_an_open_one_gets_its_receipt(released):
    created, verified, revoked = [await released.get(it) for it in STORED["handoffs"].values()]
    for by, verb in PATH:
        created = await released.accepted(released.sign(by, verb, created))
    for handoff in (created, verified, revoked):
        text = (await released.export(handoff)).text()
        assert '"dry_run":{"one_of":[1]}' in text
        checked = check_export(read_bundle(text), released.trust)
        assert [*checked.receipts, *checked.statements] == [handoff.id]
        found = as_verified_handoff(checked)
        assert found.state_at(1).digest == found.handoff.digest == handoff.digest
        for link in found.chain[1:]:  # the root grant allows both
            assert link.authority.allow[0].arguments["dry_run"].one_of[0] is True


async def test_a_statement_that_is_built_from_its_events_has_the_signed_digest(released):
    handoff = await released.get(STORED["handoffs"]["revoked"])
    await released.export(handoff)
    await released.by_admin("erase", handoff=handoff.id, reason="Asked")  # after the checkpoint
    reading = (await released.reader(), Selection(link=handoff.id), KEYRING)
    checked = check_export(await released.ledger.read(exported, *reading), released.trust)
    assert checked.statements[handoff.id].digest == handoff.digest


async def test_no_other_difference_passes(released):
    handoff = await released.get(STORED["handoffs"]["revoked"])
    replay = Replay(released.trust)
    for entry in (await released.export(handoff)).entries:
        if entry.events[0].subject == handoff.id:
            break
        replay.apply(entry)
    text = entry.text()
    for old, new in [
        ('"copies":{"one_of":[1]}', '"copies":{"one_of":[true]}'),
        ('"dry_run":{"one_of":[1]}', '"dry_run":{"one_of":[0]}'),
        ('"rules":1', '"rules":2'),
    ]:
        assert old in text
        with pytest.raises(NotVerified, match="not the ones that the rules give"):
            replay.copy().apply(Entry.model_validate_json(text.replace(old, new)))
    replay.apply(entry)
