import pytest

from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.core.policy import default_policy

from ..tenant import ANAS, READ_ONLY, TRIAGES


async def test_only_an_admin_enrols(tenant):
    await tenant.refused(tenant.enrolment("omar", tenant.new_signer("zed")), "not_allowed")


async def test_a_name_and_a_key_are_each_enrolled_once(tenant):
    await tenant.refused(tenant.enrolment("admin", tenant.new_signer("omar")), "already_exists")
    twin = Signer(tenant.name, "twin", tenant.signers["triage"].key)
    refusal = await tenant.refused(tenant.enrolment("admin", twin, "person"), "already_exists")
    assert "as triage" in refusal.detail


@pytest.mark.parametrize("role", ["approver", "admin"])
async def test_an_agent_cannot_hold_a_persons_role(tenant, role):
    with pytest.raises(InvalidInput, match="only a person"):
        tenant.enrolment("admin", tenant.new_signer("bot"), "agent", [role])


async def test_only_an_admin_signs_a_root_grant(tenant):
    await tenant.refused(tenant.sign_grant("ana", "eve", READ_ONLY), "not_allowed")


async def test_a_grant_lies_within_one_that_its_signer_holds(tenant):
    wider = TRIAGES | {"allow": ANAS["allow"], "depth": 0, "expires": "1h"}
    await tenant.refused(
        tenant.sign_grant("triage", "eve", wider, tenant.triages_grant), "exceeds_authority"
    )
    await tenant.refused(
        tenant.sign_grant("eve", "eve", READ_ONLY, tenant.triages_grant), "no_grant"
    )
    await tenant.refused(tenant.sign_grant("admin", "nobody", READ_ONLY), "unknown_identity")


async def test_the_principal_is_always_the_person_at_the_top(tenant):
    await tenant.set_policy(handoffs={"name": "any", "allow": True})
    assert (await tenant.grant("triage", "eve", READ_ONLY, tenant.triages_grant)).principal == "ana"
    assert (await tenant.grant("admin", "eve", READ_ONLY)).principal == "admin"


async def test_only_an_admin_sets_the_policy_and_only_as_a_later_version(tenant):
    for name, code in [("admin", "stale_version"), ("omar", "not_allowed")]:
        await tenant.refused(
            tenant.signers[name].command("set_policy", policy=default_policy()), code
        )
