"""A vote that has stopped counting is shown as void, and no receipt names it."""

import gzip
import json
from pathlib import Path

import pytest

from handoff_workbench.cli.render.descriptions import terms
from handoff_workbench.core.evidence.bundle import Bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.ledger import read

from ...tenant import PATH

ENDINGS = {
    "revoked": ("revoke_identity", {"reason": "He left"}),
    "not_asked": ("amend", {"drop_groups": ["finance"]}),
    "key_revoked": ("invite", {"replacing": True}),
}


@pytest.mark.parametrize("reason", ENDINGS)
async def test_a_void_vote_is_shown_as_void_and_is_in_no_receipt(tenant, reason):
    for name in ("omar", "pia", "audrey"):
        await tenant.by_admin("amend", identity=name, add_roles=["approver"], add_groups="finance")
    await tenant.set_policy(handoffs={"name": "two", "approve": {"count": 2, "group": "finance"}})
    handoff = await tenant.reach("created")
    await tenant.accepted(tenant.sign("omar", "approve", handoff))
    verb, fields = ENDINGS[reason]
    if verb == "invite":
        fields = fields | {"public_key": tenant.new_signer("omar").key.public}
    await tenant.by_admin(verb, identity="omar", **fields)

    status = await tenant.ledger.read(read.handoffs.status, await tenant.reader(), handoff.id)
    assert (status.approvals, status.waiting_for) == ((), "2 approvers from finance to approve")
    assert [(it.approver, it.reason) for it in status.void_votes] == [("omar", reason)]
    assert "the vote of omar is void" in dict(terms(status))["approval"]
    assert status.handoff == await tenant.get(handoff.id)

    for by, verb in [("pia", "approve"), ("audrey", "approve"), *PATH[1:]]:
        handoff = await tenant.accepted(tenant.sign(by, verb, handoff))
    (receipt,) = check_export(await tenant.export(handoff), tenant.trust).receipts.values()
    assert receipt.approvers == ("pia", "audrey")


def test_a_version_1_receipt_that_names_a_void_vote_still_verifies():
    """The first release made this bundle. Omar's keys were replaced before the others voted."""
    file = Path(__file__).with_name("version_1_void_vote.json.gz")
    stored = json.loads(gzip.decompress(file.read_bytes()))
    checked = check_export(Bundle.of(stored["bundle"]), Trust.of(stored["trust"]))
    assert [each.approvers for each in checked.receipts.values()] == [("omar", "pia", "audrey")]
