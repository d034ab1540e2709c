"""What `handoff report`, `handoff refusals` and `handoff reports` say about themselves."""

import pytest

from ..cli.conftest import handoff as handoff
from ..programs import run
from .reading import sign_report

pytestmark = pytest.mark.slow


def test_report_and_reports_point_to_each_other():
    assert "`handoff reports ID`" in run(["report", "g_" + "b" * 20], status=2).stderr
    assert "`handoff report`" in run(["reports", "--since", "7d"], status=2).stderr


def test_a_file_of_another_format_is_not_filled_with_text(tmp_path):
    assert "name it .csv" in run(["report", "-o", "r.xlsx"], status=2, cwd=tmp_path).stderr


async def test_refusals_export_in_full_and_say_when_they_are_only_ones_own(handoff, live, tmp_path):
    calls = [{"reason": "=1+1"}] * 60
    await live.tenant.send(sign_report(live.tenant, live.tenant.triages_grant, *calls))
    await handoff("refusals -o r.csv --as triage")
    exported = (tmp_path / "r.csv").read_text()
    assert exported.count('"denied",1,"call pay"') == exported.count("'=1+1") == 60
    for text in (exported, (await handoff("refusals --as eve")).stdout):
        assert "only the work that you are a party to" in text


async def test_refusals_of_a_period_too_old_to_be_kept_say_so_without_a_start(handoff):
    assert "may be missing" in (await handoff("refusals --until 500d --as eve")).stdout
    assert "may be missing" not in (await handoff("refusals --until 1d --as eve")).stdout
