import pytest

from .breaks import BREAKS
from .chaos import KINDS, chaos, failures
from .stories import STORIES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def test_nothing_is_lost_under_one_fault_of_each_kind(tmp_path):
    report = await chaos(tmp_path, handoffs=30, faults=len(KINDS), seed=2, timeout=200)
    assert not failures(report), report
    assert report["by_kind"].keys() == set(KINDS)
    assert report["stories"].keys() == STORIES.keys()
    assert report["endings"].keys() >= {"verified", "revoked", "denied", "expired", "cancelled"}
    assert report["refusals"].keys() >= {"exceeds_budget", "transferred"}
    assert report["effects"] == report["actions"]["done"] > 0


@pytest.mark.parametrize(
    ("defect", "harm", "said"),
    [
        ("idempotency", "duplicated", "was paid 2 times"),
        ("budget-lock", "overspent", "90 USD of 70"),
    ],
)
async def test_a_planted_defect_shows_in_the_real_effects(tmp_path, defect, harm, said):
    calm = {"faults": 0, "kinds": (), "seed": 1, "timeout": 100}
    report = await chaos(tmp_path, handoffs=3, patch=BREAKS[defect], **calm)
    assert any(harm in each for each in failures(report)), report
    assert any(said in each for each in report["offenders"][harm]), report
