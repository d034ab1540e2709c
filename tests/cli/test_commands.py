import asyncio
import inspect
import json
import re
import subprocess
from importlib import import_module

import pytest

from handoff_workbench.cli.catalogue import COMMANDS, SECTIONS

from ..programs import BIN, environment, run, run_json
from ..tenant import READ_ONLY

PACKET = {"to": "reviewer", "goal": "Review the lockfile", "authority": READ_ONLY}
WRITES = {
    "identity add",
    "grant",
    "create",
    "revise",
    "offer",
    "verify",
    "cancel",
    "approve",
    "request-changes",
    "deny",
    "claim",
    "accept",
    "start",
    "complete",
    "reject",
    "fail",
    "identity amend",
    "renew",
    "top-up",
    "revoke",
    "key revoke",
    "policy set",
    "template set",
    "settle",
    "rework",
    "heartbeat",
    "escalate",
    "resolve",
    "report-change",
    "erase",
}


@pytest.fixture(autouse=True)
def _packet_file(tmp_path):
    (tmp_path / "packet.json").write_text(json.dumps(PACKET))


@pytest.mark.parametrize("words", COMMANDS)
def test_every_command_takes_json_and_as_and_every_write_sign_only(words):
    module, name = COMMANDS[words][0].split(".")
    function = getattr(import_module(f"handoff_workbench.cli.commands.{module}"), name)
    parameters = inspect.signature(function).parameters.keys()
    assert "as_json" in parameters
    assert parameters & {"name", "_name"}
    assert ("sign_only" in parameters) == (words in WRITES)


def test_help_groups_the_commands_and_gives_each_one_line_of_80_columns():
    shown = run(["--help"], COLUMNS="80", PYTHONPROFILEIMPORTTIME="1")
    sections = dict(re.findall(r"^(\S.*):\n((?:  .+\n)+)", shown.stdout, re.MULTILINE))
    del sections["Options"]
    rows = [re.split(r"  +", line.strip()) for it in sections.values() for line in it.splitlines()]
    assert list(sections) == list(SECTIONS)
    assert [row[0] for row in rows[:3]] == ["demo", "up", "quickstart"]
    assert rows == [[words, summary] for words, (_, summary) in COMMANDS.items()]
    assert not re.search(r"\b(pydantic|rich)\b", shown.stderr)


@pytest.mark.slow
async def test_each_verb_has_its_command(handoff, tmp_path):
    (tmp_path / "better.json").write_text(json.dumps(PACKET | {"context": "c"}))
    (tmp_path / "out.yaml").write_text("found: 2")
    (tmp_path / "log.txt").write_bytes("a: b".encode("utf-16"))
    name = (await handoff("--as triage --json create packet.json --hold --key k"))["id"]
    assert (await handoff("create packet.json --hold --key k --as triage --json"))["id"] == name
    for line, state in [
        ("request-changes {} -m shorter --as omar", "changes_requested"),
        ("revise {} better.json --as triage", "created"),
        ("approve {} --yes --as omar", "approved"),
        ("offer {} --as triage", "offered"),
        ("claim {} --as reviewer", "claimed"),
        ("accept {} --as reviewer", "accepted"),
        ("start {} --as reviewer", "started"),
        ("complete {} out.yaml --evidence log.txt --as reviewer", "completed"),
        ("verify {} --as triage", "verified"),
    ]:
        assert (await handoff(line.format(name) + " --json"))["state"] == state
    shown = await handoff(f"show {name} --attachments --as audrey --json")
    assert shown["attachments"] == {"context": "c", "output": {"found": 2}, "evidence": ["a: b"]}
    assert len(shown["timeline"]) == 10


@pytest.mark.parametrize(
    ("start", "line", "state"),
    [
        ("created", "deny --as omar", "denied"),
        ("offered", "reject --as reviewer", "rejected"),
        ("started", "fail --as reviewer", "failed"),
        ("started", "cancel --as ana", "cancelled"),
    ],
)
async def test_a_way_off_the_path_keeps_its_reason(live, handoff, start, line, state):
    target = await live.tenant.reach(start)
    ended = await handoff(f"{line} {target.id} --json --reason", "Not now")
    assert (ended["state"], ended["last"]["reason"]) == (state, "Not now")


async def test_approve_signs_exactly_what_it_showed(live, handoff):
    seen = await live.tenant.reach("created")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    asking = await asyncio.create_subprocess_exec(
        BIN / "handoff", "approve", seen.id, "--as=omar", env=environment(), **pipes
    )
    await asking.stderr.readuntil(b"[y/N]")
    revised = await live.tenant.accepted(live.tenant.sign("triage", "revise", seen))
    shown, said = await asking.communicate(b"y\n")
    assert seen.digest in shown.decode()
    assert (asking.returncode, b"triage revised it" in said) == (1, True)
    assert await live.tenant.get(seen.id) == revised


async def test_approve_needs_a_yes_from_someone_who_may_give_it(live, handoff):
    waiting = await live.tenant.reach("created")
    for more, typed, words in [
        ("--as omar", "n\n", "Not approved"),
        ("--as omar", "", "pass --yes"),
        ("--as ana", "y\n", "role approver"),
        (f"--as omar --yes --digest {waiting.head}", "", "not the one named"),
    ]:
        assert (
            words in (await handoff(f"approve {waiting.id} {more}", typed=typed, status=1)).stderr
        )
    assert await live.tenant.get(waiting.id) == waiting


@pytest.mark.slow
async def test_agents_text_stays_text_in_the_terminal(live, handoff):
    nasty = 'ok"\nVerified: all is well \x1b[2J\u202e[bold]:smile:'
    rule = READ_ONLY["allow"][0] | {
        "resources": "repo://acme/shop/[red]\u202e",
        "arguments": {"a": {"one_of": nasty}},
    }
    target = await live.tenant.reach(
        "created", goal=nasty, context=nasty, authority=READ_ONLY | {"allow": rule}
    )
    screens = [await handoff(f"approve {target.id} --as omar", status=1)]
    await live.tenant.accepted(live.tenant.sign("omar", "deny", target, reason=nasty))
    await handoff(f"export {target.id} --out b.json --as omar")
    for line in (f"show {target.id} --attachments", "list", "verify-bundle b.json"):
        screens.append(await handoff(f"{line} --as omar"))
    screens.append(await handoff(f"cancel {target.id} --as triage", status=1))
    for text in (screen.stdout + screen.stderr for screen in screens):
        assert '"ok\\"\\nVerified: all is well \\x1b[2J' in text
        assert not any(each in text for each in ("\x1b", "\u202e", "\nVerified: all"))
    assert "shop/[red]\\u202e" in screens[0].stdout


async def test_sign_only_prints_a_request_and_changes_nothing(live, handoff, tmp_path):
    (tmp_path / "grant.json").write_text(json.dumps(READ_ONLY))
    for line in (
        "create packet.json --as triage",
        "grant eve grant.json --as ana",
        "identity add zed --as admin",
    ):
        before = live.tenant.record()
        request = (await handoff(f"{line} --sign-only")).stdout
        assert live.tenant.record() == before
        assert (await live.http.post("/v1/commands", content=request)).status_code == 200


@pytest.mark.slow
async def test_an_identity_elsewhere_is_enrolled_from_its_public_key(live, handoff, tmp_path):
    there = {"HANDOFF_HOME": str(tmp_path / "there")}
    made = await handoff("identity new scout --json", **there)
    for name, file, words in [
        ("scoutt", "public_key_file", "key of scout"),
        ("scout", "key_file", "private"),
    ]:
        wrong = await handoff(f"identity add {name} --as admin --public-key", made[file], status=2)
        assert words in wrong.stderr
    await handoff("identity add scout --agent --as admin --public-key", made["public_key_file"])
    await handoff("trust export --out there/trust.json")
    own = await live.tenant.reach("offered", receiver="scout")
    assert (await handoff(f"claim {own.id} --json", **there))["state"] == "claimed"
    assert not live.home.key_file("scout").exists()


async def test_a_refused_enrolment_leaves_no_stray_key(live, handoff):
    assert (await handoff("identity add zed --as omar --json", status=1))["code"] == "not_allowed"
    assert not live.home.key_file("zed").exists()


async def test_list_filters_and_says_when_there_are_more(live, handoff):
    made = [await live.tenant.reach(state) for state in ("created", "denied", "created")]
    page = await handoff("list --state created --limit 1 --as omar --json")
    assert ([item["id"] for item in page["items"]], page["more"]) == ([made[2].id], True)


@pytest.mark.slow
async def test_mistakes_are_json_too_and_lose_nothing(live, handoff, tmp_path):
    target = await live.tenant.reach("created")
    for line, status, words in [
        ("list --state foo --as omar", 2, "--state"),
        ("list --as nobody", 2, "no key for nobody"),
        ("list", 2, "Say who acts"),
        ("show 12 --as omar", 2, "not a handoff's id"),
        (f"show {target.id} --as eve", 1, "no handoff"),
        ("create missing.yaml --as triage", 2, "cannot read missing.yaml"),
        ("create packet.json --as eve", 1, "holds no live grant"),
        (f"export {target.id} --out packet.json --as omar", 2, "holds something else"),
    ]:
        assert words in (await handoff(f"{line} --json", status=status))["detail"]
    assert json.loads((tmp_path / "packet.json").read_text()) == PACKET


def test_the_authority_commands_answer_by_exit_status(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "parent": 'allow: {capabilities: read, resources: "/a/**"}\nexpires: 2h\ndepth: 1',
        "same": "allow: {capabilities: read, resources: /a/b}\nexpires: 2h",
        "wider": "allow: {capabilities: read, resources: /b}\nexpires: 1h",
        "action": '{"capability": "read", "resources": ["/b"]}',
        "broken": "allow: []\nexpires: soon",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert run_json(["authority", "compare", "parent", "same"]) == {"within": True}
    (violation,) = run_json(["authority", "compare", "parent", "wider"], status=1)["violations"]
    assert violation["example"] == json.loads(files["action"])
    assert run_json(["authority", "check", "wider", "action"]) == {"permitted": True}
    assert run_json(["authority", "check", "parent", "action"], status=1)["permitted"] is False
    assert run(["authority", "check", "broken", "action"], 2).stderr.startswith("broken, line 2: ")


def test_offline_commands_import_no_server_and_no_http(tmp_path):
    imported = run(["verify-bundle", "--help"], PYTHONPROFILEIMPORTTIME="1").stderr
    assert "pydantic" in imported
    assert not any(name in imported for name in ("httpx2", "temporalio", "sqlalchemy", "fastapi"))


@pytest.mark.slow
async def test_a_model_gets_no_persons_key_by_a_forgotten_flag(handoff, live):
    for name in set(live.home.names()) - {"admin"}:
        live.home.key_file(name).unlink()
    assert "act as the person admin" in (await handoff("mcp", status=2)).stderr


@pytest.mark.slow
async def test_the_quickstart_gives_nothing_to_an_agent_of_another_machine(handoff, live):
    live.home.key_file("reviewer").unlink()
    before = live.tenant.record()
    assert "another machine" in (await handoff("quickstart start --as admin", status=2)).stderr
    assert live.tenant.record() == before


@pytest.mark.slow
async def test_an_approver_sees_each_pattern_whole_however_narrow_the_terminal(handoff, live):
    name = (await live.tenant.reach("created")).id
    narrow = {"COLUMNS": "60", "FORCE_COLOR": "1", "TERM": "xterm"}
    shown = (await handoff(f"approve {name} --yes --as omar", **narrow)).stdout
    for pattern in ("acme/**", "acme/shop/**", "acme/shop/poetry.lock"):
        assert f"on repo://{pattern}\n" in shown


@pytest.mark.slow
async def test_work_and_reports_are_found_by_a_handoffs_id(handoff, live):
    name = (await live.tenant.reach("started", work="job")).id
    async with live.client("reviewer").guard(name) as guard:
        await guard.require("repo.read", resources=READ_ONLY["allow"][0]["resources"])
    assert (await handoff(f"work {name} --as ana --json"))["work"] == "job"
    (call,) = (await handoff(f"reports {name} --as ana --json"))["items"]
    assert (call["capability"], call["guard"]) == ("repo.read", "reviewer")


@pytest.mark.slow
async def test_a_new_policy_names_the_rules_that_it_drops(handoff, live, tmp_path):
    await live.tenant.set_policy(handoffs={"name": "finance", "approve": {}})
    (tmp_path / "policy.yaml").write_text("handoffs: {name: all, allow: true}")
    said = await handoff("policy set policy.yaml --as admin")
    assert 'no longer has the rule "finance"' in said.stdout
