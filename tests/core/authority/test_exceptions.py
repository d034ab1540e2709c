"""An exception to what is allowed is either enforced as written, or refused."""

import pytest

from handoff_workbench.core.authoring.documents import read_document
from handoff_workbench.core.authority import Action, AuthorityDraft
from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.core.policy import Policy
from handoff_workbench.core.policy.evaluation import PolicyInput, evaluate

WIDE = "{capabilities: pay.*, max_amount: 500 USD}"


def read(text):
    return read_document(AuthorityDraft, f"{text}\nexpires: 1h", "file")


def beside_wide(rule):
    return f"allow: [{WIDE}, {rule}]\nbudget: {{money: 900 USD}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("allow: {capabilities: '*'}\ndeny: payments", r"list payments\.\* too"),
        ("allow: {capabilities: crm.*, data: customer.*}\ndeny: customer.ssn", "only capabilities"),
        ("allow: {capabilities: fs.*}\ndeny: /srv/secret", "only capabilities"),
        ("allow: {capabilities: fs.read}\ndeny: C:\\payroll.txt", "only capabilities"),
        ("allow: {capabilities: mail.send}\ndeny: ceo@acme.example", "only capabilities"),
        ("allow: {capabilities: a, resources: [docs/**, '!docs/pay/**']}", "exclude nothing"),
        ("allow: {capabilities: [pay.*, '!pay.wire']}", "exclude nothing"),
        ("allow: {capabilities: a, recipients: ['*', '!ceo@acme.example']}", "exclude nothing"),
        (beside_wide("{capabilities: pay.wire, max_amount: 5 USD}"), "bind nothing"),
        (beside_wide("{capabilities: pay.wire, arguments: {n: {max: 1}}}"), "bind nothing"),
        ("allow: []\nbudget: {calls per day: 5}", "a rate in the policy"),
        ("allow: []\nbudget: {calls/hour: 5}", "a rate in the policy"),
        ("allow: {capabilities: a, arguments: {n: {one_of: [9,99, 19,99]}}}", "split this number"),
        ("allow: {capabilities: a, arguments: {n: {not_one_of: [b]}}}", "unknown key; use"),
        ("allow: {capabilities: a, except_resources: b}", "unknown key; use"),
        ("allow: []\ndisallow: a", "unknown key; use"),
    ],
)
def test_an_exception_that_would_have_no_effect_is_refused(text, message):
    with pytest.raises(InvalidInput, match=f"line [12].*{message}"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "allow: {capabilities: '*'}\ndeny: [shell, shell.*, delete_file, repo.delete]",
        "allow: {capabilities: customer.*, data: customer.*}\ndeny: customer.delete",
        beside_wide("{capabilities: pay.wire, max_amount: 900 USD}"),
        beside_wide("{capabilities: pay.wire, recipients: a@acme.example, max_amount: 5 USD}"),
    ],
)
def test_an_effective_exception_is_accepted(text):
    assert read(text).allow


def decision(capability, rules=2, **rule):
    policy = Policy.of({"version": 1, "actions": {"name": "r", **rule}})
    action = Action(capability=capability, data="health.notes")
    return evaluate(policy, PolicyInput.action(action, None), rules)


@pytest.mark.parametrize(
    "when",
    [
        {"capability": "payments"},
        {"capability": "payments_refund"},
        {"capability": "Payments:refund"},
        {"capability": "payments/refund"},
        {"data": "health"},
    ],
)
def test_a_policy_restricts_the_names_that_it_means(when):
    assert decision("payments.refund", when=when, deny="Ask legal").denial
    assert decision("payments.refund", when=when, approve={"count": 2}).needs
    assert not decision("payments.refund", when=when, allow=True).rules
    assert not decision("payments.refund", 1, when=when, deny="Ask legal").denial


def test_a_policy_does_not_restrict_a_name_that_only_begins_alike():
    assert not decision("payroll.read", when={"capability": "pay"}, deny="Ask legal").denial


@pytest.mark.parametrize(
    ("allowed", "deny", "named", "restricted"),
    [
        ("pay.*", "pay.wire", "pay.wire", False),
        ("pay.*", "pay.wire_out", "pay.wire_out", False),
        ("pay.*", "pay.wire", "pay", True),
        ("pay.wire", "pay", "pay", True),
    ],
)
def test_a_handoff_avoids_a_rule_only_by_denying_all_that_it_means(
    allowed, deny, named, restricted
):
    scope = read(f"allow: {{capabilities: {allowed}}}\ndeny: {deny}")
    rule = {"name": "r", "when": {"capability": named}, "deny": "Ask legal"}
    policy_input = PolicyInput.handoff("triage", "reviewer", None, "delegation", scope)
    assert (
        bool(evaluate(Policy.of({"version": 1, "handoffs": rule}), policy_input).denial)
        == restricted
    )
