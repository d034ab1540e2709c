import re

import pytest

from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.integrations.teams.config.file import TeamFile
from handoff_workbench.integrations.teams.config.prices import Usage, cost_of

from ..programs import code_blocks
from ..tenant import READ_ONLY, paying

ROUTE = {"from": "triage", "to": "billing-desk", "goal": "Settle it", "authority": READ_ONLY}


def test_the_file_in_the_docs_reads(tmp_path):
    (text,) = (
        code for kind, code in code_blocks("docs/how-to/agent-frameworks.md") if kind == "yaml"
    )
    (tmp_path / "team.yaml").write_text(text)
    route = TeamFile.read(tmp_path / "team.yaml").route("support", "Refunder")
    assert (route.mode, route.share) == ("transfer", ("request", "find_order"))


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        ([], "handoffs"),
        ([ROUTE, ROUTE | {"to": "billing_desk"}], "handoffs[1]: is a second handoff"),
        ([ROUTE | {"context": "all"}], "context: comes from the conversation"),
        ([ROUTE | {"labels": {"customer": "material"}}], "is not listed under share"),
        ([ROUTE | {"until": "handed_back", "remote": True}], "does not go with until"),
        ([ROUTE | {"shares": "user"}], "share"),
        ([{key: it for key, it in ROUTE.items() if key != "from"}], "is required"),
    ],
)
def test_a_mistake_is_named(routes, words):
    with pytest.raises(InvalidInput, match=re.escape(words)):
        TeamFile.read({"handoffs": routes})


def test_a_binding_without_the_amount_that_a_route_limits_is_refused():
    routes, pay = [ROUTE | {"authority": paying(50)}], {"capability": "pay"}
    with pytest.raises(InvalidInput, match=r"tools\.refund: has no amount"):
        TeamFile.read({"handoffs": routes, "tools": {"refund": pay}})
    tools = {"cancel": pay, "refund": pay | {"amount": "{dollars} USD"}}
    assert TeamFile.read({"handoffs": routes, "tools": tools}).tools.keys() == tools.keys()


def priced(**price):
    return TeamFile.read({"handoffs": ROUTE, "prices": {"ours": price}}).prices


def test_a_stated_price_is_exact_and_counts_cached_input_apart():
    prices = priced(input="0.15 eur", output="0.60EUR", cached="0.075 EUR")
    assert cost_of(Usage(1000, 10, cache_read=400), "ours", None, prices) == "0.000126 EUR"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (0.15, "is not a price"),
        ("0,15 USD", "is not a price"),
        ("-1 USD", "is not a price"),
        ("0.15 EUR", "more than one currency"),
    ],
)
def test_a_mistake_in_a_price_is_named(given, words):
    with pytest.raises(InvalidInput, match=words):
        priced(input=given, output="0.60 USD")
