import json
import signal

import httpx2
import pytest

from handoff_workbench.service.serving import listen

from ..programs import run, run_json, serving, still_running, up


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_up_serves_and_leaves_no_child_when_stopped(stop, tmp_path):
    with serving("up", "--port=0", "--as=ana") as service:
        url = service.said["url"]
        for address in (f"{url}/healthz", f"{url}/readyz", service.said["temporal_ui"]):
            assert httpx2.get(address).status_code == 200
        (me,) = run_json(["identity", "list"])["items"]
        assert (me["name"], me["roles"]) == ("ana", ["admin", "approver"])
        assert (
            f"already running for {tmp_path / 'home'}, at {url}"
            in run(["up", "--port=0"], 3).stderr
        )

        assert still_running(service.children)
        service.send_signal(stop)
        assert service.wait(60) == 0
        assert still_running(service.children) == []
    for private in ("", "service", "service/keys", "keys", "keys/ana.key"):
        assert (tmp_path / "home" / private).stat().st_mode & 0o077 == 0
    assert "Is the service running" in run(["list"], 3).stderr
    if stop == signal.SIGINT:
        assert "with ana as its first admin" in run(["up", "--port=0", "--as=bo"], 2).stderr


def test_a_port_in_use_says_what_to_do():
    with listen(0) as taken:
        port = taken.getsockname()[1]
        assert (
            f"Port {port} is in use. Choose another with --port"
            in run(["up", f"--port={port}"], 3).stderr
        )


def test_no_way_to_get_temporal_says_what_to_do(tmp_path):
    nothing = dict.fromkeys(("PATH", "HANDOFF_TEMPORAL_BINARY"), "")
    nothing |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "cache"))
    said = run(["up", "--port=0"], 3, HANDOFF_CONDA_CHANNEL=tmp_path.as_uri(), **nothing).stderr
    assert "Put the Temporal CLI on your PATH or in HANDOFF_TEMPORAL_BINARY" in said
    assert list(tmp_path.glob("cache/**/handoff-workbench/*")) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HANDOFF_RATE_LIMIT", "lots"),
        ("HANDOFF_OUTCOME_WAIT", "-1"),
        ("HANDOFF_TEMPORAL_BINARY", "/no/such"),
    ],
)
def test_a_wrong_setting_is_named(name, value):
    assert run(["up", "--port=0"], 2, **{name: value}).stderr.startswith(f"{name}: ")


def test_commands_before_any_service_say_what_to_do():
    assert "start one here with `handoff up`" in run(["list"], 3).stderr
    assert "HANDOFF_TEMPORAL_ADDRESS" in run(["worker"], 2).stderr


def test_the_demo_runs_a_handoff_and_six_refusals(tmp_path):
    report = run_json(["demo", "--out", tmp_path / "out"], HANDOFF_AS="someone-else")
    states = [
        "created",
        "approved",
        "offered",
        "claimed",
        "accepted",
        "started",
        "completed",
        "verified",
    ]
    assert (report["states"], report["verified"]) == (states, True)
    assert [each["code"] for each in report["refusals"]] == [
        *["exceeds_authority"] * 2,
        *["wrong_receiver", "stale_version", "key_reused", "bad_signature"],
    ]
    for each in report["refusals"]:
        assert each["before"] == each["after"]
        assert (each["after"]["version"], each["after"]["events"]) == (3, 3)
    checked = run(
        ["verify-bundle", "bundle.json", "--trust", "trust.json", "--json"], cwd=tmp_path / "out"
    )
    (receipt,) = json.loads(checked.stdout)["receipts"].values()
    assert [each["approver"] for each in receipt["approvals"]] == ["scripted-approver"]
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
def test_a_home_that_lost_its_service_key_is_not_given_a_new_one(tmp_path):
    with up():
        next(tmp_path.glob("home/service/keys/*")).unlink()
    assert "Restore them" in run(["up", "--port=0"], 3).stderr
    assert len(list(tmp_path.glob("home/service/keys/*"))) == 1


@pytest.mark.slow
def test_up_keeps_its_ledger_in_postgresql_when_told_to(new_database, tmp_path):
    address = new_database()
    for _ in range(2):
        with up(HANDOFF_DATABASE_URL=address):
            run(["quickstart", tmp_path / "files"])
            run(["create", tmp_path / "files/packet.yaml", "--key", "k"])
            assert len(run_json(["list"])["items"]) == 1
    assert not (tmp_path / "home/service/ledger.db").exists()
    for wrong, status in [(address.replace("@", "-wrong@"), 3), ("mysql://a:b-wrong@host/db", 2)]:
        assert "-wrong" not in run(["up", "--port=0"], status, HANDOFF_DATABASE_URL=wrong).stderr
