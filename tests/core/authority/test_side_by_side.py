import pytest

from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.authority import AuthorityDraft
from handoff_workbench.core.authority.check import permits
from handoff_workbench.core.authority.display import refused_examples, side_by_side

NOW = now()
READ = {"capabilities": "read", "resources": "shop://acme/**"}
PAY = {"capabilities": "pay", "max_amount": "5 USD", "arguments": {"days": {"max": 7}}}
HELD = {"allow": [READ, PAY], "budget": {"money": "9 USD"}, "expires": "2h", "depth": 1}


@pytest.mark.parametrize(
    ("changes", "relation", "facets"),
    [
        ({}, "narrowed", []),
        ({"allow": [PAY]}, "narrowed", ["capabilities", "resources"]),
        ({"deny": "pay"}, "narrowed", ["capabilities"]),
        ({"allow": [READ | {"resources": "shop://acme/a"}, PAY]}, "narrowed", ["resources"]),
        ({"allow": [READ, PAY | {"max_amount": "1 USD"}]}, "narrowed", ["amount"]),
        ({"allow": [READ, PAY | {"arguments": {"days": {"max": 3}}}]}, "narrowed", ["arguments"]),
        ({"budget": {"money": "9 USD", "calls": 3}}, "narrowed", ["budget"]),
        ({"allow": [READ]}, "narrowed", ["capabilities", "arguments", "amount"]),
        (
            {"allow": [READ, PAY | {"capabilities": "*", "arguments": {}}]},
            "exceeded",
            ["capabilities", "arguments"],
        ),
        ({"expires": "1h"}, "narrowed", ["expires"]),
        ({"allow": [READ, PAY | {"arguments": {}}]}, "exceeded", ["arguments"]),
        ({"allow": [READ, PAY | {"resources": "shop://acme/a"}]}, "exceeded", ["resources"]),
        (
            {"allow": [READ, PAY, {"capabilities": "x", "data": "y"}]},
            "exceeded",
            ["capabilities", "data"],
        ),
        ({"budget": {"money": "10 USD"}, "expires": "3h"}, "exceeded", ["budget", "expires"]),
    ],
)
def test_each_facet_is_narrowed_equal_or_exceeded(changes, relation, facets):
    parent, child = (AuthorityDraft.of(it).at(NOW) for it in (HELD, HELD | {"depth": 0} | changes))
    differing = {
        it.facet: it.relation for it in side_by_side(parent, child) if it.relation != "equal"
    }
    assert differing == dict.fromkeys(facets, relation) | {"depth": "narrowed"}
    for action, _ in refused_examples(parent, child, NOW):
        assert (permits(parent, action), permits(child, action)) == (True, False)


def test_a_condition_on_part_of_a_pattern_narrows_the_arguments():
    rules = (
        {"capabilities": "repo.*"},
        {"capabilities": "repo.read", "arguments": PAY["arguments"]},
    )
    parent, child = (AuthorityDraft.of(HELD | {"allow": it}).at(NOW) for it in rules)
    assert {it.facet: it.relation for it in side_by_side(parent, child)}["arguments"] == "narrowed"
