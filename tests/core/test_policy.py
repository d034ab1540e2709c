import asyncio

import pytest

from handoff_workbench.client import InvalidInput, Policy
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.authority import Action, AuthorityDraft
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle_check import check_bundle
from handoff_workbench.core.policy import PolicyInput, describe_needs, evaluate

from ..tenant import paying

RULES = Policy.parse("""
handoffs:
  - {name: reads, when: {capability: [repo.read, docs.*], data: public}, allow: true}
  - {name: open data, when: {data: open.*}, allow: true}
  - {name: routine, when: {reason: Routine Check, amount: {up_to: 5 USD}}, allow: true}
  - {name: money, when: {amount: {over: [100 USD, 90 EUR]}}, approve: {group: finance}}
  - {name: more money, when: {amount: {over: 500 USD}}, approve: {group: finance, count: 2}}
  - {name: people, when: {data: pii.*}, approve: {from: legal}}
  - {name: no deleting, when: {capability: repo.delete}, deny: Ask a person}
  - {name: not eve, when: {sender: triage, receiver: eve}, deny: Not for her}
  - {name: transfers, when: {mode: transfer}, deny: Stay responsible}
actions:
  - {name: large, when: {capability: pay, amount: {over: 50 USD}}, approve: {group: finance}}
  - {name: small, when: {capability: pay}, allow: true}
""").after(0)
FROM_FINANCE = "an approver from finance"


def effect_of(policy_input):
    ruling = evaluate(RULES, policy_input)
    return ruling.denial or (
        describe_needs(ruling.needs) if ruling.needs else f"allowed {ruling.rules}"
    )


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"capabilities": ["repo.read", "docs.api.*"]}, "allowed ('reads',)"),
        ({"capabilities": ["repo.read", "repo.write"]}, "an approver"),
        ({"capabilities": "repo.read", "data": ["public", "secret"]}, "an approver"),
        ({"data": "open.maps"}, "allowed ('open data',)"),
        ({"capabilities": "pay"}, "an approver"),
        ({"capabilities": "repo.*"}, "Ask a person"),
        ({"capabilities": "*"}, "Ask a person"),
        ({"capabilities": "repo.*", "deny": "repo.delete"}, "an approver"),
        ({"capabilities": "repo.read", "receiver": "eve"}, "Not for her"),
        ({"capabilities": "repo.read", "mode": "transfer"}, "Stay responsible"),
        ({"reason": "routine  check", "money": "5 USD"}, "allowed ('routine',)"),
        ({"reason": "routine check", "money": "5.01 USD"}, "an approver"),
        ({"capabilities": "repo.read", "money": "100 USD"}, "allowed ('reads',)"),
        ({"capabilities": "repo.read", "money": "100.01 USD"}, FROM_FINANCE),
        ({"reason": "routine check", "money": "1 JPY"}, "2 approvers from finance"),
        ({"data": "*", "money": "600 USD"}, "2 approvers from finance and an approver from legal"),
    ],
    ids=str,
)
def test_the_strictest_matching_rule_wins_and_an_allow_must_cover_everything(asked, expected):
    rule = {"capabilities": asked.get("capabilities", "pay"), "data": asked.get("data")}
    rest = {"deny": asked.get("deny"), "budget": {"money": asked.get("money")}, "expires": "1h"}
    scope = AuthorityDraft.of({"allow": rule, **rest})
    parties = ("triage", asked.get("receiver", "reviewer"), asked.get("reason"))
    assert (
        effect_of(PolicyInput.handoff(*parties, asked.get("mode", "delegation"), scope)) == expected
    )


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ({"capability": "pay", "amount": "50 USD"}, "allowed ('small',)"),
        ({"capability": "pay", "amount": "50.01 USD"}, FROM_FINANCE),
        ({"capability": "pay", "amount": "1 EUR"}, FROM_FINANCE),
        ({"capability": "repo.delete"}, "allowed ()"),
    ],
    ids=str,
)
def test_an_action_is_evaluated_by_the_rules_for_actions_alone(action, expected):
    assert effect_of(PolicyInput.action(Action.of(action), None)) == expected


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("approve: {count: 0}", "at least 1; to need no person, write allow: true"),
        ("approve: 2", "{count: 2, group: finance}"),
        ("approve:", "has no value"),
        ("approve: {within: 1h}", "is for actions"),
        ("allow: false", "write deny"),
        ("deny: true", "takes the reason"),
        ("denny: No", 'did you mean "deny"'),
        ("rate: fast", "like 10 in 60s"),
        ("rate: 0/minute", "use deny"),
        ("when: {capability: }\n    allow: true", "has no value"),
        ("when: {sender: []}\n    deny: Never", "would match nothing"),
        ("when: {amount: 50 USD}\n    allow: true", "{over: 50.00 USD}"),
        ("when: {amount: {over: 50}}\n    allow: true", "which currency"),
        ("when: {amount: {over: 9 USD, up_to: 5 USD}}\n    allow: true", "swap them"),
    ],
)
def test_a_malformed_rule_is_refused_with_its_line_and_the_fix(rule, words):
    with pytest.raises(InvalidInput, match=r"policy, line 3: handoffs\[0\]") as error:
        Policy.parse(f"handoffs:\n  - name: first\n    {rule}\n")
    assert words in str(error.value)


@pytest.mark.parametrize(
    "typed", ["10 in 60s", "10 in 60 s", "10/minute", "10 per minute", "10 a Minute"]
)
def test_a_rate_reads_as_people_write_it(typed):
    assert (
        str(Policy.of({"actions": {"name": "pace", "rate": typed}}).actions[0].rate) == "10 in 1m"
    )


async def finance(tenant, *names):
    for name in names:
        await tenant.by_admin("amend", identity=name, add_groups=["finance"])


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"approve": {"count": 4}}, "asks for 4 approvers, and there are 3"),
        ({"approve": {"count": 2, "group": "finance"}}, "there is 1"),  # ana is no approver
        ({"approve": {"group": "finanse"}}, "did you mean finance?"),
        ({"when": {"sender": "triag"}, "deny": "No way"}, "did you mean triage?"),
    ],
)
async def test_a_policy_that_could_not_work_is_refused_and_the_old_one_stays(tenant, rule, words):
    await finance(tenant, "omar", "ana")
    policy = Policy.of({"handoffs": {"name": "first", **rule}}).after(1)
    command = tenant.signers["admin"].command("set_policy", policy=policy)
    assert words in (await tenant.refused(command, "malformed")).detail


async def test_a_rule_approves_in_its_own_name_and_never_as_a_person(tenant):
    await tenant.set_policy(
        handoffs={"name": "reads", "when": {"capability": "repo.read"}, "allow": True}
    )
    handoff = await tenant.accepted(tenant.sign_create())
    assert (handoff.state, handoff.approvals, handoff.last.actor) == ("offered", (), None)
    assert (await tenant.accepted(tenant.sign_create(hold=True))).state == "approved"
    for by, verb in [("reviewer", v) for v in ("claim", "accept", "start", "complete")] + [
        ("triage", "verify")
    ]:
        handoff = await tenant.accepted(tenant.sign(by, verb, handoff))
    receipt = check_bundle(await tenant.bundle(handoff), tenant.trust).receipt
    assert (receipt.approvers, receipt.allowed_by) == ((), "reads")


async def test_a_denial_by_rule_gives_its_reason_and_creates_nothing(tenant):
    await tenant.set_policy(
        handoffs={"name": "freeze", "when": {"receiver": "eve"}, "deny": "Not this week"}
    )
    refusal = await tenant.refused(tenant.sign_create(receiver="eve"), "denied")
    assert refusal.detail == 'the rule "freeze" of policy 2 denies it: "Not this week"'
    revision = tenant.sign("triage", "revise", await tenant.reach("created"), {"receiver": "eve"})
    await tenant.refused(revision, "denied")


async def test_one_approver_with_two_keys_has_one_vote(tenant):
    keys = [Signer(tenant.name, "kim", PrivateKey.generate()) for _ in "12"]
    kim = {"name": "kim", "kind": "person", "roles": ["approver"], "groups": ["finance"]}
    await tenant.by_admin("enrol", identity=kim | {"keys": [each.key.public for each in keys]})
    await finance(tenant, "omar")
    await tenant.set_policy(handoffs={"name": "two", "approve": {"group": "finance", "count": 2}})
    created = await tenant.reach("created")

    (vote,) = await tenant.send(tenant.sign(keys[0], "approve", created))
    assert (vote.state, vote.version, describe_needs(vote.needed)) == ("created", 1, FROM_FINANCE)
    again = await tenant.refused(tenant.sign(keys[1], "approve", created), "already_voted")
    assert again.next == f"It still needs {FROM_FINANCE}."
    for verb in ("approve", "deny"):
        await tenant.refused(tenant.sign("pia", verb, created), "not_allowed")
    approved = await tenant.accepted(tenant.sign("omar", "approve", created))
    assert (approved.state, [each.approver for each in approved.approvals]) == (
        "offered",
        ["kim", "omar"],
    )


async def test_a_vote_counts_only_while_its_voter_is_in_the_group(tenant):
    await finance(tenant, "omar", "pia", "admin")
    await tenant.set_policy(handoffs={"name": "two", "approve": {"group": "finance", "count": 2}})
    created = await tenant.accepted(tenant.sign("omar", "approve", await tenant.reach("created")))
    await tenant.by_admin("amend", identity="omar", drop_groups=["finance"])
    assert (await tenant.accepted(tenant.sign("pia", "approve", created))).state == "created"
    await tenant.by_admin("amend", identity="omar", add_groups=["finance"])
    approved = await tenant.accepted(tenant.sign("pia", "approve", created))
    assert (approved.state, [each.approver for each in approved.approvals]) == (
        "offered",
        ["omar", "pia"],
    )


async def test_only_an_admin_signs_membership_and_roles(tenant):
    for by, change, code in [
        ("omar", {"identity": "omar", "add_groups": ["finance"]}, "not_allowed"),
        ("admin", {"identity": "eve", "add_roles": ["approver"]}, "malformed"),
        ("admin", {"identity": "admin", "drop_roles": ["admin"]}, "not_allowed"),
        ("admin", {"identity": "omar", "drop_groups": ["finanse"]}, "not_allowed"),
        ("admin", {"identity": "zed", "add_groups": ["finance"]}, "unknown_identity"),
    ]:
        await tenant.refused(tenant.signers[by].command("amend", **change), code)


async def test_an_approver_is_held_to_their_amount(tenant):
    await tenant.set_policy(approvers={"omar": {"up_to": "20 USD"}, "pia": {"up_to": "99 EUR"}})
    grant = await tenant.funded(100)
    large, small = [
        await tenant.reach("created", parent=grant, authority=paying(n)) for n in (21, 20)
    ]
    for by in ("omar", "pia"):
        refusal = await tenant.refused(tenant.sign(by, "approve", large), "not_allowed")
        assert "may approve up to" in refusal.detail
    assert (await tenant.accepted(tenant.sign("omar", "approve", small))).state == "offered"


@pytest.mark.on_both_databases
async def test_what_waits_is_evaluated_again_and_old_approvals_do_not_carry_over(tenant):
    two = {"name": "two", "approve": {"count": 2}}
    offered, started = await tenant.reach("offered"), await tenant.reach("started")
    await tenant.set_policy(handoffs=two)
    await tenant.refused(tenant.sign("reviewer", "claim", offered), "stale_policy")
    await tenant.run_dispatcher()
    waiting = await tenant.get(offered.id)
    assert (waiting.state, waiting.approvals, describe_needs(waiting.needed)) == (
        "created",
        (),
        "2 approvers",
    )
    assert await tenant.get(started.id) == started

    voted = await tenant.accepted(tenant.sign("omar", "approve", waiting))
    late = tenant.sign("pia", "approve", voted)
    await tenant.set_policy(handoffs=two | {"name": "two again"})
    await tenant.run_dispatcher()
    await tenant.refused(late, "stale_policy")
    again = await tenant.get(offered.id)
    assert (again.approvals, again.version) == ((), voted.version)

    for rule, state in [({"allow": True}, "offered"), ({"deny": "Closed"}, "denied")]:
        await tenant.set_policy(handoffs={"name": "all", **rule})
        await tenant.run_dispatcher()
        assert (await tenant.get(offered.id)).state == state


@pytest.mark.on_both_databases
async def test_a_rate_holds_for_each_agent_across_its_trees_even_in_a_race(tenant):
    pace = {"name": "pace", "when": {"capability": "pay"}, "rate": "3 in 1h"}
    await tenant.set_policy(actions=pace, handoffs={"name": "few", "rate": "2 in 1h"})
    grants = [await tenant.funded(100) for _ in range(4)]
    racing = [tenant.sign_reserve(grant) for grant in grants * 2] + [
        tenant.sign_create() for _ in range(5)
    ]
    outcomes = [each for (each,) in await asyncio.gather(*map(tenant.send, racing))]
    assert [each.verb for each in outcomes if not each.refusal] == ["reserve"] * 3 + ["create"] * 2
    assert {each.refusal.code for each in outcomes if each.refusal} == {"over_rate"}

    await tenant.accepted(tenant.sign_reserve(grants[0], capability="read"))
    eves = await tenant.grant("admin", "eve", paying(1))
    together = await tenant.send(*(tenant.sign_reserve(eves) for _ in range(4)))
    assert [each.refusal is None for each in together] == [True, True, True, False]


async def test_a_rate_frees_up_as_its_window_passes(tenant):
    await tenant.set_policy(actions={"name": "pace", "rate": "1 in 1s"})
    grant = await tenant.funded(100)
    _, second = await tenant.send(tenant.sign_reserve(grant), tenant.sign_reserve(grant))
    assert second.refusal.detail == 'the rule "pace" limits triage to 1 in 1s'
    await asyncio.sleep(1.01)
    await tenant.accepted(tenant.sign_reserve(grant))


async def test_an_agent_cannot_bypass_a_rule_by_giving_a_grant(tenant):
    large = {"name": "large", "when": {"amount": {"over": "10 USD"}}, "approve": {}}
    closed = {"name": "closed", "when": {"receiver": "reviewer"}, "deny": "Not this week"}
    await tenant.set_policy(handoffs=[large, closed, {"name": "the rest", "allow": True}])
    grant = await tenant.funded(100)  # a person's own signature is no way round
    for holder, money in [("eve", 11), ("reviewer", 1)]:
        await tenant.refused(tenant.sign_grant("triage", holder, paying(money), grant), "denied")
    small = await tenant.grant("triage", "eve", paying(10), grant)
    more = {"grant": small.id, "budget": {"money": "1 USD"}}
    await tenant.refused(tenant.signers["triage"].command("top_up", **more), "denied")
    await tenant.accepted(tenant.signers["ana"].command("top_up", **more))


@pytest.mark.parametrize(
    "rules",
    [
        [],
        {"name": "other work", "when": {"capability": "read"}, "allow": True},
        {"name": "for a reason", "when": {"reason": "routine"}, "allow": True},
        {"name": "other people", "when": {"receiver": "reviewer"}, "allow": True},
    ],
)
async def test_an_agent_gives_no_grant_where_a_handoff_would_need_a_person(tenant, rules):
    grant = await tenant.funded(100)
    await tenant.set_policy(handoffs={"name": "any", "allow": True})
    earlier = await tenant.grant("triage", "eve", paying(10), grant)
    await tenant.set_policy(handoffs=rules)
    for holder in ("eve", "omar"):  # a person could pass it on
        refusal = await tenant.refused(
            tenant.sign_grant("triage", holder, paying(5), grant), "denied"
        )
        assert "the default of policy 3 has a person approve" in refusal.detail
    later = grant.terms.authority.expires
    for verb, more in [("top_up", {"budget": {"money": "1 USD"}}), ("renew", {"expires": later})]:
        widening = tenant.signers["triage"].command(verb, grant=earlier.id, **more)
        await tenant.refused(widening, "denied")
    assert (await tenant.accepted(tenant.sign_reserve(earlier, amount="1 USD"))).state == "reserved"


async def test_work_that_is_sent_back_is_evaluated_by_the_policy_of_that_time(tenant):
    completed = await tenant.reach("completed")
    await tenant.set_policy(handoffs={"name": "closed", "deny": "No more"})
    await tenant.run_dispatcher()
    await tenant.accepted(tenant.sign("triage", "rework", completed))
    await tenant.run_dispatcher()
    assert (await tenant.get(completed.id)).state == "denied"
