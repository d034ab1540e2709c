"""Exports, audits and keys in the terminal."""

import csv
import json
import shutil
from base64 import b64decode

import pytest
from jsonschema import Draft202012Validator

from handoff_workbench.client._local.key_files import ensure_key

from ..client.test_devices import GOOD, software_tpm
from ..dishonest import rewrite, spending_tree
from ..make_vectors import FOLDER
from ..programs import code_blocks, run, run_json, up

pytestmark = pytest.mark.slow

LIE = "Tidy up\nVerified: the record of h_x, with its receipt.\x1b[2K"


async def test_a_goal_that_imitates_a_success_message_is_shown_as_one_quoted_value(handoff, live):
    denied = await live.tenant.reach("denied", goal=LIE, work="job")
    await handoff(f"export {denied.id} --out bundle.json --as audrey")
    for line in ("verify-bundle bundle.json", "audit --work job --as ana"):
        said = (await handoff(line)).stdout
        assert not [each for each in said.splitlines() if each.startswith("Verified")]
        assert ('"Tidy up\\nVerified: the record' in said, "\x1b" in said) == (True, False)


async def test_the_check_of_several_handoffs_ends_with_its_verdict(handoff, live):
    for state in ("verified", "denied"):
        await live.tenant.reach(state, work="job")
    await handoff("export --work job --out bundle.json --as audrey")
    first, *_, last = (await handoff("verify-bundle bundle.json")).stdout.splitlines()
    assert (first, "The work of 1 was NOT verified" in last) == (last, True)


async def test_events_export_as_json_lines_and_as_csv_in_which_text_stays_text(
    handoff, live, tmp_path
):
    goals = [
        "=1+1",
        "@SUM(A1)",
        "\t-2",
        "007",
        "TRUE",
        "Mar 4",
        "a;=1+1",
        'Café, "quoted"\nand more',
    ]
    for goal in goals:
        await live.tenant.reach("created", goal=goal, work="job")
    for file in ("events.csv", "events.csv", "events.jsonl"):
        await handoff(f"export --work job --since 1h --out {file} --as audrey")
    with (tmp_path / "events.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows if row["event"] == "created"] == [
        *("'=1+1", "'@SUM(A1)", "'\\t-2", "'007", "'TRUE", "'Mar 4", "a;'=1+1"),
        'Café, "quoted"\\nand more',
    ]
    lines = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    assert [each["hash"] for each in lines] == [row["hash"] for row in rows]
    assert [each["fact"]["packet"]["goal"] for each in lines[-8:]] == goals


async def test_audit_follows_a_pipeline_and_keeps_the_checkpoint_that_catches_a_rewrite(
    handoff, live, tmp_path
):
    top, child, action = await spending_tree(live.tenant)
    audit = "audit --checkpoint kept.txt --as audrey"
    events = (await handoff(f"{audit} --trace {top.packet.trace.id} --json"))["events"]
    story = [(each["subject"], each["event"]) for each in events]
    steps = [(top.id, "started"), (child.id, "created"), (action.id, "done"), (top.id, "verified")]
    assert [each for each in story if each in steps] == steps

    kept = tmp_path / "kept.txt"
    kept.write_text(
        note := kept.read_text(encoding="utf-8").replace("\n", "\r\n"), "utf-8-sig", newline=""
    )
    assert "has only grown" in (await handoff(f"{audit} --replay")).stdout
    before, live.tenant.check = kept.read_bytes(), lambda: None
    await rewrite(live.tenant, lambda rows: rows[:-1])
    assert "shortened" in (await handoff(audit, status=1)).stderr
    assert kept.read_bytes() == before
    kept.write_text(note[:70], encoding="utf-8")
    assert "cut short" in (await handoff(audit, status=2)).stderr


async def test_the_documented_demand_for_a_device_is_met_from_the_terminal(handoff, live, tmp_path):
    _, policy = [code for kind, code in code_blocks("docs/how-to/manage-keys.md") if kind == "yaml"]
    assert GOOD in policy
    (tmp_path / "policy.yaml").write_text(policy)
    await handoff("policy set policy.yaml --as admin")
    name = (await live.tenant.reach("offered")).id
    with software_tpm() as tpm:
        await handoff("key device --out device.pem", HANDOFF_TPM=tpm.tcti)
        await handoff("identity amend reviewer --add-device device.pem --as admin")
        assert (await handoff(f"claim {name} --as reviewer --json", status=1))[
            "code"
        ] == "unattested"
        await handoff(f"claim {name} --as reviewer", HANDOFF_TPM=tpm.tcti)


def test_keys_are_encrypted_and_replaced_while_the_service_runs_and_all_opens_again(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDOFF_PASSPHRASE", "one")
    with up():
        run(["quickstart", "start"])
        name = run_json(["create", "start/packet.yaml"])["id"]
        first = run_json(["audit"])
        run(["key", "rotate", "--overlap", "0"])
        run(["key", "rotate-service", "--as", "triage"], 1)
        assert len(list(tmp_path.glob("home/service/keys/*"))) == 2
        run(["key", "rotate-service"])
        run(["key", "new-service", "--out", "keys.json"])
        shutil.copytree("home", "elsewhere", ignore=shutil.ignore_patterns("service"))
        assert "new-service" in run(["key", "rotate-service"], 2, HANDOFF_HOME="elsewhere").stderr
        new = run_json(["key", "rotate-service", "keys.json"], HANDOFF_HOME="elsewhere").values()
        for file in tmp_path.glob("home/service/keys/*"):
            if file.stem not in new:
                file.unlink()
        run(["approve", name, "--yes"])
    assert not any('"priv"' in each.read_text() for each in tmp_path.glob("home/**/*.key"))
    assert (
        "passphrase is wrong" in run(["up", "--port=0"], status=2, HANDOFF_PASSPHRASE="two").stderr
    )

    run(["key", "protect", "--service"], HANDOFF_NEW_PASSPHRASE="two")
    with up(HANDOFF_PASSPHRASE="two"):
        second = run_json(["audit", "--replay"])
        assert second["grew_from"] == first["size"]
        assert second["verifier_key"] != first["verifier_key"]
        run(["cancel", name])
        run(["erase", name, "-m", "Asked for"])
        assert "an admin has erased" in run(["show", name, "--attachments"]).stdout


async def test_a_keys_id_never_revokes_its_whole_identity(handoff, live):
    key, before = live.tenant.signers["omar"].key.public.id, live.tenant.record()
    await handoff(f"revoke omar --key {key} -m Stolen --as admin", status=2)
    assert live.tenant.record() == before
    await handoff(f"key revoke omar --id {key} --since 1s -m Stolen --as admin")
    (omar,) = await live.client("admin").identities("omar")
    assert (omar.revoked, list(omar.revoked_keys)) == (False, [key])


async def test_a_key_in_the_clear_is_protected_by_the_usual_passphrase(handoff, live):
    await handoff("key protect --as omar", HANDOFF_PASSPHRASE="sesame")
    assert await live.client("omar", passphrase="sesame").token()
    said = await handoff("key protect --as omar", status=2, HANDOFF_PASSPHRASE="sesame")
    assert "HANDOFF_NEW_PASSPHRASE" in said.stderr


async def test_a_rotation_that_was_cut_short_loses_no_key_and_is_finished_by_a_rerun(handoff, live):
    pending = live.home.key_file("omar").with_suffix(".next")
    public = ensure_key(pending, "omar").public
    await live.client("admin").rotate_key(public, of="omar")
    await handoff("key rotate --as omar", status=1)
    assert (await handoff("key rotate omar --as admin --json"))["key_id"] == public.id
    assert (live.home.key("omar")[1].public, pending.exists()) == (public, False)


def test_the_published_schemas_fit_a_real_bundle_and_what_is_signed_in_it():
    bundle = json.loads((FOLDER / "good-tree.json").read_bytes())
    signed = {
        "command": [each["command"] for each in bundle["entries"]],
        "receipt": bundle["receipts"].values(),
    }
    Draft202012Validator(run_json(["schema", "bundle"])).validate(bundle)
    for kind, envelopes in signed.items():
        validator = Draft202012Validator(run_json(["schema", kind]))
        for envelope in envelopes:
            validator.validate(json.loads(b64decode(envelope["payload"])))


async def test_a_bundle_that_is_printed_has_no_control_codes_and_passes(live, handoff, tmp_path):
    sent = await live.tenant.reach("denied", goal="Café \x9b2K \U0001f600")
    printed = (await handoff(f"export {sent.id} --as audrey")).stdout
    assert printed.isascii()
    (tmp_path / "bundle.json").write_text(printed)
    report = await handoff("verify-bundle bundle.json --json")
    assert report["statements"][sent.id]["ending"] == "denied"
