import pytest

from .chaos import FAULTS, chaos, has_passed


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_nothing_is_lost_under_one_fault_of_each_kind(tmp_path):
    report = await chaos(tmp_path, handoffs=30, rounds=1, seed=2, timeout=200)
    assert has_passed(report), report
    assert (report["handoffs"], report["faults"]) == (30, len(FAULTS))
    assert report["endings"].keys() == {"verified", "revoked", "expired"}
    assert report["refusals"]["exceeds_budget"]
