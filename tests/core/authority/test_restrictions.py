"""A deny, a counter, a policy rule or a fact's age is either enforced as written, or refused."""

from datetime import timedelta

import pytest

from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.authoring.documents import read_document
from handoff_workbench.core.authoring.drafts import PacketDraft
from handoff_workbench.core.authority import Action, Authority, AuthorityDraft, compare
from handoff_workbench.core.authority.templates import TemplateDraft
from handoff_workbench.core.base.encoding import canonical
from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.core.rules.actions import evaluate_action, needs_the_service

from ...tenant import READ_ONLY, batch_of, paying
from .test_authority import authority, permitted

REPO = {"capabilities": "repo.*"}


@pytest.mark.parametrize(
    ("deny", "capability"),
    [
        ("REPO.DELETE", "repo.delete"),
        ("repo.Delete", "repo.delete"),
        ("repo.delete", "repo.DELETE"),
        ("Repo.Admin.*", "repo.admin.invite"),
        ("repo.force-push", "repo.force_push"),
        ("repo.forcePush", "repo.force_push"),
    ],
)
@pytest.mark.parametrize("allowed", ["repo.*", "*"])
def test_a_deny_applies_in_any_spelling_and_a_child_cannot_drop_it(deny, capability, allowed):
    parent = authority({"capabilities": allowed}, deny=deny, depth=1)
    assert not permitted(parent, capability=capability)
    assert permitted(parent, capability="repo.read")
    for asked in ("repo.*", capability):
        assert compare(parent, authority({"capabilities": asked}))
    assert not compare(parent, authority(REPO, deny=deny.lower()))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("deny: [delete]", "did you mean repo.delete?"),
        ("deny: [repo]", r"did you mean repo.\*"),
        ("deny: [repos.delete]", "did you mean repo.delete?"),
        ("deny: [rpeo.delete]", "did you mean repo.delete?"),
        ("deny: [repo_delete]", "did you mean repo.delete?"),
        ("deny: ['repo:delete']", "did you mean repo.delete?"),
        ("deny: repo.delete;repo.push", "write several as a list"),
        ("deny: repo.\u201cdelete\u201d", "holds quotes"),
        ("deny: repo.d\u0435lete", "look-alike"),
        ("budget: {'calls, 5 emails': 10}", "give each its own total"),
        ("budget: {5 emails: 10}", "give each its own total"),
        ("budget: {max_calls: 10}", "did you mean calls?"),
    ],
)
def test_a_limit_that_would_have_no_effect_is_refused_with_its_line(line, message):
    lines = ["allow: {capabilities: repo.*}", line, "expires: 1h"]
    nested = "".join(f"\n  {each}" for each in lines)
    for model, text, number in [
        (AuthorityDraft, "\n".join(lines), 2),
        (PacketDraft, f"to: eve\ngoal: Tidy up\nauthority:{nested}", 5),
        (TemplateDraft, f"name: tidy\nauthority:{nested}", 4),
    ]:
        with pytest.raises(InvalidInput, match=f"line {number}.*{message}"):
            read_document(model, text, "file")


def test_ordinary_denies_and_counters_pass():
    budget = {"input tokens": 5, "gpt-4-tokens": 5, "s3_puts": 5, "tool_calls": 5}
    made = authority(REPO, deny=["billing.delete", "reports.delete", "repo.push"], budget=budget)
    assert (len(made.deny), made.counters) == (3, budget)
    assert authority({"capabilities": "read_file"}, deny="delete_file").deny == ("delete_file",)


@pytest.mark.parametrize("values", ["[1,000, 2,000]", "[1,500, 2,500]", "[1,000]"])
def test_a_list_is_not_split_within_a_number(values):
    text = "expires: 1h\nallow: {capabilities: pay, arguments: {n: {one_of: %s}}}"
    with pytest.raises(InvalidInput, match=r"line 2.*split this number"):
        read_document(AuthorityDraft, text % values, "file")
    (rule,) = read_document(AuthorityDraft, text % "[100,200]", "file").allow
    assert rule.arguments["n"].one_of == (100, 200)


@pytest.mark.parametrize("limit", ["{min: 1.000}", "{one_of: [1.000]}"])
def test_a_dot_that_may_group_digits_is_refused_in_a_limit_and_kept_in_a_context(limit):
    text = "to: eve\ngoal: Pay\ncontext: {rate: 1.000}\nauthority:\n  expires: 1h\n  allow: "
    draft = read_document(PacketDraft, text + "[]", "file")
    assert canonical(draft.context) == b'{"rate":1}'
    with pytest.raises(InvalidInput, match=r"line 6.*may mean 1 or 1000"):
        read_document(PacketDraft, text + f"{{capabilities: pay, arguments: {{n: {limit}}}}}", "f")


def test_values_without_their_brackets_are_not_taken_for_one():
    with pytest.raises(InvalidInput, match="may be several values"):
        authority({"arguments": {"env": {"one_of": "staging, test"}}})
    listed = authority({"arguments": {"name": {"one_of": ["Doe, Jo"]}}})
    assert permitted(listed, arguments={"name": "Doe, Jo"})


async def test_the_service_refuses_such_a_limit_from_a_client_that_makes_no_draft(tenant):
    signed = READ_ONLY | {"expires": now() + timedelta(minutes=5), "budget": {"calls, 5 emails": 1}}
    terms = {"holder": "eve", "authority": Authority.of(signed)}
    await tenant.refused(tenant.signers["admin"].command("grant", terms=terms), "malformed")
    create = batch_of(tenant.sign_create(key="k")).first
    packet = create.packet.replace(authority=Authority.of(signed))
    again = tenant.signers["triage"].command(
        "create", key="k", handoff=create.handoff, packet=packet
    )
    await tenant.refused(again, "malformed")


@pytest.mark.parametrize("counted", ["emails", "Email"])
async def test_a_counter_in_another_spelling_does_not_slip_past_its_budget(tenant, counted):
    grant = await tenant.funded(10, Emails=1)
    refusal = await tenant.refused(tenant.sign_reserve(grant, counts={counted: 5}), "unbound")
    assert '"Emails"' in refusal.detail
    link, policy = grant.delegation, await tenant.stored("policy")
    decision = evaluate_action(Action(capability="read"), link, policy, now())
    assert needs_the_service({counted: 5}, link, policy, decision)
    await tenant.accepted(tenant.sign_reserve(grant, counts={"Emails": 1, "pages": 3}))


async def test_a_policy_restricts_in_any_spelling_and_allows_only_the_exact_one(tenant):
    await tenant.set_policy(
        handoffs={"name": "reading", "when": {"capability": "REPO.read"}, "allow": True},
        actions={"name": "no paying", "when": {"capability": "Pay"}, "deny": "Not today"},
    )
    assert (await tenant.accepted(tenant.sign_create())).state == "created"
    await tenant.refused(tenant.sign_reserve(await tenant.funded(10)), "denied")
    await tenant.set_policy(handoffs={"name": "no", "when": {"capability": "PAY"}, "deny": "Never"})
    await tenant.refused(
        tenant.sign_create(parent=await tenant.funded(9), authority=paying(1)), "denied"
    )


async def test_a_clock_that_runs_ahead_hides_no_change_of_a_facts_source(tenant):
    fact = {"claim": "In stock", "source": "eve/stock", "read_at": now() + timedelta(minutes=2)}
    created = await tenant.reach("created", facts=fact)
    await tenant.accepted(
        tenant.signers["eve"].command("report_change", source="eve/stock", revision="2")
    )
    await tenant.refused(tenant.sign("omar", "approve", created), "stale_fact")
    one_more = {"facts": [fact, {"claim": "It is raining", "source": "eve/sky"}]}
    await tenant.refused(tenant.sign("triage", "revise", created, one_more), "stale_fact")
    read_again = {"facts": fact | {"read_at": now() + timedelta(minutes=2)}}
    revised = await tenant.accepted(tenant.sign("triage", "revise", created, read_again))
    await tenant.accepted(tenant.sign("omar", "approve", revised))


async def test_a_clock_that_runs_ahead_gives_a_fact_no_longer_life(tenant):
    fact = {"claim": "In stock", "read_at": now() + timedelta(minutes=2), "max_age": "1m"}
    created = await tenant.reach("created", facts=fact)
    tenant.ahead = timedelta(seconds=90)
    await tenant.refused(tenant.sign("omar", "approve", created), "stale_fact")
