import asyncio
import json
from contextlib import closing

import pytest

from handoff_workbench.client._local.home import Home
from handoff_workbench.ledger import Ledger
from handoff_workbench.service.bootstrap import ServiceFiles, set_up

from ..programs import run, run_json

pytestmark = pytest.mark.slow


@pytest.fixture
def founding(tmp_path):
    def of(name):
        elsewhere = {"HANDOFF_HOME": str(tmp_path / name)}
        return run_json(["identity", "new", name, "--first-admin"], **elsewhere)["file"]

    return of


def test_it_can_be_run_again_and_never_changes_the_first_admin(founding, tmp_path):
    anas, url = founding("ana"), {"HANDOFF_PUBLIC_URL": "https://handoffs.example.com/"}
    signed = json.loads((tmp_path / anas).read_text())
    signed["founding"][1]["signatures"] = signed["founding"][0]["signatures"]
    (tmp_path / "changed.json").write_text(json.dumps(signed))
    assert "changed since it was signed" in run(["init", tmp_path / "changed.json"], 2).stderr
    assert "the right file?" in run(["init", tmp_path / "ana/keys/ana.key"], 2).stderr
    assert not (tmp_path / "home").exists()

    first = run_json(["init", anas], **url)
    assert (first["admin"], first["url"]) == ("ana", "https://handoffs.example.com")
    assert run_json(["init"], **url) == first
    assert "another first admin: ana" in run(["init", founding("eve")], 2).stderr


def test_with_no_file_the_admins_key_is_made_here_and_it_says_so():
    assert "Their key is here too" in run(["init", "--as", "ana"]).stdout


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"OIDC_ISSUER": "https://id.example"}, "needs HANDOFF_OIDC_CLIENT_ID"),
        ({"OIDC_ISSUER": "http://id.example", "OIDC_CLIENT_ID": "x"}, "HANDOFF_OIDC_ISSUER: "),
        ({"SMTP_URL": "smtp://u:ses/ame@host", "MAIL_FROM": "a@b"}, "HANDOFF_SMTP_URL: "),
        ({"SMTP_URL": "smtp://u:ses%C3%A4me@host", "MAIL_FROM": "a@b"}, "in ASCII"),
        ({"SMTP_URL": "smtp://u:sesame@host"}, "needs HANDOFF_MAIL_FROM"),
    ],
)
def test_a_wrong_setting_is_named_and_no_password_is_shown(settings, words):
    said = run(["init"], 2, **{f"HANDOFF_{name}": it for name, it in settings.items()}).stderr
    assert words in said
    assert "ses" not in said.replace("HANDOFF", "")


def test_two_services_have_two_tenants_and_so_no_id_in_common(tmp_path):
    homes = [{"HANDOFF_HOME": str(tmp_path / each)} for each in ("staging", "production")]
    for home in homes:
        run(["init", "--as", "ana"], **home)
    assert len({run_json(["trust", "export"], **home)["tenant"] for home in homes}) == 2


def test_the_doctor_names_a_variable_that_would_stop_a_server():
    run(["init", "--as", "ana"])
    checks = run_json(["doctor"], status=1, HANDOFF_FOO="1", HANDOFF_OUTCOME_WAIT="5s")["checks"]
    assert (checks[0]["is_well"], checks[0]["said"][:28]) == (False, "HANDOFF_FOO is not a setting")


@pytest.mark.on_both_databases
async def test_of_two_first_runs_at_once_one_bootstraps_the_tenant(place):
    files = ServiceFiles(Home())
    with closing(Ledger(place)) as ledger:
        runs = await asyncio.gather(*(set_up(files, ledger, name) for name in ("ana", "bob")))
    assert len({(admin, tenant) for admin, tenant, _ in runs}) == 1
    assert len(list(files.keys.iterdir())) == 2
