"""The commands for grants, trees, the policy, templates and actions."""

import asyncio
import json
import re

import pytest

from handoff_workbench.client import Binding

from ..programs import code_blocks, run
from ..tenant import paying

pytestmark = pytest.mark.slow

POLICY, TEMPLATE, PACKET = (
    code for kind, code in code_blocks("docs/how-to/write-a-policy.md") if kind == "yaml"
)


async def test_a_tree_shows_owners_and_budgets_and_goals_only_to_those_who_may_read_them(
    live, handoff
):
    tenant = live.tenant
    grant = await tenant.funded(100)
    top = await tenant.started(grant, "reviewer", paying(50, 1))
    first = await tenant.started(top, "eve", paying(20))
    second = await tenant.accepted(
        tenant.sign_create("reviewer", parent=top, receiver="eve", authority=paying(5))
    )
    await tenant.accepted(tenant.sign_reserve(first, amount="7.50 USD"))
    drawn = (await handoff(f"show {top.id} --tree --as triage")).stdout
    assert [re.split(r" {2,}", line.strip()) for line in drawn.splitlines()[2:]] == [
        [
            f"└─ {grant.id}",
            "live",
            "triage",
            "ana grants triage",
            "100.00 USD: 50.00 delegated, 50.00 left",
        ],
        [
            f"└─ {top.id}",
            "started",
            "reviewer",
            "triage > reviewer",
            "50.00 USD: 25.00 delegated, 25.00 left",
            '"Review the lockfile"',
        ],
        [
            f"├─ {first.id}",
            "started",
            "eve",
            "reviewer > eve",
            "20.00 USD: 7.50 unsettled, 12.50 left",
        ],
        [f"└─ {second.id}", "created", "reviewer", "reviewer > eve", "5.00 USD: 5.00 left"],
    ]
    assert second.id not in (await handoff(f"show {first.id} --tree --as eve")).stdout
    await handoff(f"show {top.id} --tree --as eve", status=1)
    await handoff(f"revoke {first.id} -m Enough --as triage")
    assert (await tenant.get(first.id)).state == "revoked"


async def test_grants_are_renewed_topped_up_and_listed_with_what_is_left(live, handoff):
    grant = await live.tenant.funded(100, calls=10)
    await live.tenant.accepted(live.tenant.sign_reserve(grant, amount="30 USD"))
    await handoff(f"top-up {grant.id} 50 USD calls=5 --as ana")
    listed = (await handoff("grants --expiring 25h --as triage")).stdout
    assert re.search(rf"{grant.id} .* \(soon\) +14 of 15 calls, 120.00 of 150.00 USD", listed)
    assert "is shortened" in (await handoff(f"renew {grant.id} 30d --as ana")).stderr
    assert grant.id not in (await handoff("grants --expiring 25h --as triage")).stdout
    await handoff(f"revoke {grant.id} -m Done --as ana")
    assert "ana revoked it at" in (await handoff(f"show {grant.id} --as triage")).stdout


async def test_the_documented_policy_is_set_shown_and_explained(live, handoff, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    mistake = (await handoff("policy set policy.yaml --as admin", status=2)).stderr
    assert mistake.startswith(
        "policy.yaml, line 7: handoffs[1].approve: asks for 2 approvers from finance"
    )
    await handoff("identity add fay --role approver --group finance --as admin")
    await handoff("identity amend omar --add-group finance --as admin")
    assert (await handoff("policy set policy.yaml --as admin --json"))["version"] == 2
    (tmp_path / "shown.yaml").write_text((await handoff("policy show --as eve")).stdout)
    assert "Nothing changed" in (await handoff("policy set shown.yaml --as admin")).stdout

    (tmp_path / "large.json").write_text(
        json.dumps({"to": "eve", "goal": "Pay", "authority": paying(2000)})
    )
    assert [
        re.split(r" {2,}", line.strip())
        for line in (await handoff("policy explain large.json --as triage")).stdout.splitlines()
    ] == [
        ['Needs 2 approvers from finance, by the rule "two for large budgets" of policy 2.'],
        ['"reading needs nobody"', "allow", "does not match: it does not cover the capability pay"],
        ['"two for large budgets"', "2 approvers from finance", "matches, and decides"],
        ['"health data stays with people"', "deny", "does not match: no data is health.*"],
    ]
    (tmp_path / "refund.yaml").write_text("{capability: payments.refund, amount: 51 USD}")
    offline = ["policy", "explain", "refund.yaml", "--policy", "policy.yaml"]
    said = await asyncio.to_thread(
        run, offline, HANDOFF_URL="", HANDOFF_HOME=str(tmp_path / "none")
    )
    assert said.stdout.startswith("Needs an approver from finance within 30m")


async def test_a_packet_starts_from_the_documented_template(live, handoff, tmp_path):
    (tmp_path / "template.yaml").write_text(TEMPLATE)
    (tmp_path / "packet.yaml").write_text(PACKET)
    await handoff("template set template.yaml --as admin")
    created = await handoff("create packet.yaml --key k --as triage --json")
    assert created["packet"]["authority"]["allow"][0]["resources"] == ["repo://acme/shop/**"]

    shown = (await handoff("template show code-review --as eve")).stdout
    (tmp_path / "template.yaml").write_text(shown.replace("default: 40", "default: 9"))
    await handoff("template set template.yaml --as admin")
    assert re.search("code-review +2 ", (await handoff("template list --as eve")).stdout)
    assert (await handoff("create packet.yaml --key k --as triage --json"))["id"] == created["id"]
    sent = await live.client("triage").get(created["id"])
    await sent.revise(goal="Only the goal changes")
    assert sent.packet.plain() == created["packet"] | {"goal": "Only the goal changes"}
    revised = await handoff(f"revise {sent.id} packet.yaml --as triage --json")
    assert revised["packet"]["authority"]["budget"] == {"calls": 9}


async def test_actions_are_listed_denied_and_settled_with_their_text_as_text(
    live, handoff, tmp_path
):
    tenant, nasty = live.tenant, "ok\nApproved \x1b[2J\u202e"
    grant = await tenant.funded(100)
    reserved = await tenant.accepted(tenant.sign_reserve(grant, amount="9 USD"))
    await tenant.set_policy(actions={"name": "all", "approve": {}})
    odd = {"capability": "read", "resources": "shop://acme/\u202e", "arguments": {nasty: nasty}}
    waiting = await tenant.accepted(tenant.sign_reserve(grant, **odd))
    screens = [
        await handoff("actions --state waiting --as omar"),
        await handoff(f"approve {waiting.id} --as omar", typed="n\n", status=1),
        await handoff(f"deny {waiting.id} --as omar -m", nasty),
    ]
    assert reserved.id not in screens[0].stdout
    assert not any(re.search("[\x1b\u202e]|^Approved", each.stdout, re.M) for each in screens)
    await handoff(f"show {waiting.id} --as eve", status=1)

    (tmp_path / "result.yaml").write_text("id: re_1")
    await handoff(f"settle {reserved.id} --as ana", status=2)
    await handoff(f"settle {reserved.id} --done --result result.yaml --as ana --used", "4 USD")
    shown = await handoff(f"show {reserved.id} --as triage --json")
    assert (shown["spent"]["money"], shown["attachments"]["result"]) == (400, {"id": "re_1"})


async def test_a_revoked_identity_reads_nothing_more_not_even_on_an_open_stream(live, handoff):
    headers = await live.bearer("audrey")
    async with live.http.stream("GET", "/v1/events", headers=headers) as stream:
        await handoff("revoke audrey -m Left --as admin")
        await live.tenant.reach("created")
        assert b"data:" not in await stream.aread()
    assert (await live.http.get("/v1/handoffs", headers=headers)).json()["code"] == "revoked"
    await handoff("identity add audrey --role auditor --as admin", status=1)
    assert "audrey is revoked" in (await handoff("list --as audrey", status=1)).stderr


def test_the_documented_binding_can_be_read():
    (text,) = (code for kind, code in code_blocks("docs/how-to/guard-tools.md") if kind == "yaml")
    assert Binding.parse(text).call({"to": "a@x.example", "body": "Hi"}).action.recipients
