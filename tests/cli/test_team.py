"""`handoff team`, and the grant that it drafts."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from handoff_workbench.client import Authority, InvalidInput
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.authority import Action, AuthorityDraft
from handoff_workbench.core.authority.check import permits
from handoff_workbench.integrations.teams.config.drafting import draft_grant
from handoff_workbench.integrations.teams.config.file import TeamFile

from ..programs import run

READ = {"capabilities": "orders.read", "resources": "shop://acme/orders/*"}
REFUND = {"capabilities": "payments.refund", "max_amount": "50 USD"}


def route(to, allow=READ, sender="desk", remote=False, **limits):
    authority = {"allow": allow, "expires": "1h"} | limits
    return {"from": sender, "to": to, "goal": "Help", "authority": authority, "remote": remote}


def drafted(*routes, **tools):
    file = TeamFile.read({"handoffs": routes, "tools": tools})
    wanted = {(each.sender, each.receiver): each.wanted() for each in file.handoffs}
    draft = draft_grant(file, wanted, now())
    return draft.authority, "\n".join(draft.notes)


def write(*routes, **tools):
    Path("team.json").write_text(json.dumps({"handoffs": routes, "tools": tools}))


def test_the_draft_has_the_routes_rules_and_room_for_twenty_handoffs():
    authority, _ = drafted(
        route("orders", READ | {"resources": "shop://acme/orders/7"}, budget={"tokens": 300}),
        route("refunds", [READ, REFUND], budget={"money": "50 USD", "tokens": 100}, depth=1),
        route("clerk", sender="refunds", budget={"tokens": 10}),
    )
    budget = {"money": "1050 USD", "tokens": 6300}
    assert authority == AuthorityDraft.of(
        {"allow": [READ, REFUND], "budget": budget, "depth": 2, "expires": "30d"}
    )


def test_the_draft_outlasts_a_long_route():
    assert drafted(route("orders", expires="45d"))[0].expires == timedelta(days=75)


def test_a_counter_that_one_route_lacks_is_left_out():
    authority, notes = drafted(route("orders", budget={"calls": 5}), route("refunds"))
    assert authority.budget is None
    assert "Left out: a limit on calls" in notes


def test_a_deny_is_kept_unless_another_route_needs_the_capability():
    wide = route("orders", READ | {"capabilities": "orders.*"}, deny=["orders.drop", "orders.read"])
    authority, notes = drafted(wide, route("refunds"))
    assert authority.deny == ("orders.drop",)
    assert "Left out: the deny of orders.read" in notes


def test_a_tool_that_no_route_permits_is_covered_below_its_fixed_folder():
    authority, notes = drafted(
        route("orders"),
        find={"capability": "crm.read", "resources": "crm://acme/people/{name}"},
        look={"capability": "orders.read", "resources": "shop://acme/archive/{order}"},
    )
    assert permits(authority, Action(capability="crm.read", resources="crm://acme/people/ana"))
    assert not permits(authority, Action(capability="crm.read", resources="crm://acme/deals/1"))
    assert not permits(
        authority, Action(capability="orders.read", resources="shop://acme/archive/1")
    )
    assert notes == "No route permits find, so it is covered as a tool of desk."


@pytest.mark.parametrize(
    ("binding", "why"),
    [
        ({"amount": "{dollars} USD"}, "it spends money"),
        ({"recipients": "{to}"}, "its arguments choose its recipients"),
        ({"data": "{kind}"}, "its arguments choose its data"),
        ({"resources": "{path}"}, "not below a fixed host"),
        ({"resources": "https://{host}/page"}, "not below a fixed host"),
        ({"resources": "file:///{path}"}, "not below a fixed host"),
        ({"capability": "orders.drop"}, "a route denies orders.drop"),
    ],
)
def test_a_tool_whose_limits_a_person_must_choose_is_left_out(binding, why):
    orders = route("orders", deny="orders.drop")
    authority, notes = drafted(orders, risky={"capability": "other.use"} | binding)
    assert authority == drafted(orders)[0]
    assert notes.startswith("Left out: risky, since")
    assert why in notes


@pytest.mark.parametrize(
    ("second", "why"),
    [
        (route("clerk", sender="orders"), "orders holds depth 0"),
        (route("desk", sender="orders"), "A transfer back to the sender needs no route"),
        (route("refunds", budget={"money": "5 EUR"}), "budgets in EUR and USD"),
    ],
)
def test_routes_that_no_grant_could_cover_are_an_error(second, why):
    with pytest.raises(InvalidInput, match=why):
        drafted(route("orders", budget={"money": "5 USD"}), second)


def test_the_command_imports_no_framework():
    code = "import sys, handoff_workbench.cli.commands.team; print(*sys.modules)"
    loaded = set(run(f"{sys.executable} -c '{code}'").stdout.split())
    assert not loaded & {"agents", "google.adk", "langchain_core", "pydantic_ai", "genai_prices"}


async def test_one_run_enrols_the_local_agents_and_a_second_gives_no_other_grant(live, handoff):
    admin = live.client("admin")
    template = {"allow": READ | {"resources": "shop://{shop}/orders/*"}, "expires": "1h"}
    parameters = {"shop": {"example": "other"}}
    await admin.set_template({"name": "look", "parameters": parameters, "authority": template})
    choice = {"name": "look", "with": {"shop": "acme"}}
    templated = {"from": "desk", "to": "orders", "goal": "Look", "template": choice}
    refund = route("refunds", REFUND, remote=True, budget={"money": "50 USD"})
    write(templated, refund, route("group:finance", [], remote=True))

    said = (await handoff("team team.json --as admin", typed="y\n")).stdout
    assert "Agents to enrol: desk, orders\n" in said
    assert "on shop://acme/orders/*" in said
    assert "refunds is remote" in said
    created = await live.client("desk").delegate(to="orders", goal="Look", template=choice)
    assert created.state == "created"

    again = await handoff("team team.json --as admin --json")
    (grant,) = await admin.grants("desk")
    assert (again["enrolled"], again["granted"], again["grant"]["id"]) == ([], False, grant.id)


@pytest.mark.parametrize(
    ("options", "typed", "why"),
    [
        ("--as admin", "n\n", "Nothing changed"),
        ("--as admin", "", "pass --yes"),
        ("--as ana -y", "", "only an admin"),
    ],
)
async def test_nothing_changes_unless_an_admin_confirms(live, handoff, options, typed, why):
    write(route("orders"))
    assert why in (await handoff(f"team team.json {options}", typed=typed, status=1)).stderr
    assert await live.client("admin").identities("desk") == []
    assert "desk" not in live.home.names()


async def test_a_written_draft_is_not_granted_or_overwritten(live, handoff):
    orders = route("orders", [READ, REFUND], budget={"money": "50 USD"})
    write(orders)
    done = await handoff("team team.json --out grant.yaml --yes --as admin --json")
    assert done["enrolled"] == ["desk", "orders"]
    assert await live.client("admin").grants("desk") == []
    assert dict(Authority.load("grant.yaml")) == dict(drafted(orders)[0])
    again = await handoff("team team.json --out grant.yaml --yes --as admin", status=2)
    assert "may hold your edits" in again.stderr


async def test_a_grant_that_no_longer_covers_the_file_is_reported_with_the_fix(live, handoff):
    write(route("orders"))
    old = (await handoff("team team.json --yes --as admin --json"))["grant"]["id"]
    write(route("orders"), find={"capability": "crm.read"})
    assert "desk could crm.read" in (await handoff("team team.json --as admin")).stdout

    write(route("orders"), route("mailer", {"capabilities": "mail.send"}))
    said = (await handoff("team team.json --yes --as admin", status=1)).stderr
    assert "mailer could mail.send" in said
    await handoff(said.split("`handoff ")[1].partition("`")[0], "--as", "admin")
    new = await handoff("team team.json --yes --as admin --json")
    assert new["enrolled"] == ["mailer"]
    assert [each.id for each in await live.client("admin").grants("desk")] == [new["grant"]["id"]]
    assert new["grant"]["id"] != old


async def test_a_grant_with_too_little_left_is_to_be_topped_up(live, handoff):
    write(route("orders", budget={"calls": 1}))
    await handoff("team team.json --yes --as admin")
    write(route("orders", budget={"calls": 100}))
    assert "handoff top-up" in (await handoff("team team.json --as admin", status=1)).stderr


async def test_a_bad_file_is_an_error_that_says_what_is_wrong(handoff):
    write(route("orders") | {"goal": None})
    assert "handoffs[0].goal" in (await handoff("team team.json --as admin", status=2)).stderr
    write(route("ana"))
    assert "ana is a person" in (await handoff("team team.json --as admin", status=2)).stderr
