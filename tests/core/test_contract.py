"""What a packet passes down, the forms that it is read in, and the freshness of its facts."""

import json
from datetime import timedelta

import pytest

from handoff_workbench.client import InvalidInput
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.authoring.documents import read_document
from handoff_workbench.core.authoring.drafts import PacketDraft

from ..tenant import paying

TRACE = "00-" + "ab" * 16 + "-" + "cd" * 8 + "-01"
PAID = {"capability": "pay", "key": "1042"}
SUPPLIER = {"claim": "Acme is approved", "source": "eve/acme", "revision": 7}
FLAT = {
    "schemaVersion": "1.0",
    "runId": "run_12",
    "from": "triage",
    "to": "reviewer",
    "goal": "Check the lockfile",
    "facts": [{"claim": "It has 40 packages", "sourceRef": "scan_3"}],
    "artifacts": ["poetry.lock"],
    "allowedActions": ["repo.read"],
    "deniedActions": ["repo.push"],
    "budget": {"turns": 4},
    "returnWhen": ["checked"],
}


def test_the_flat_form_reads_as_the_nested_one_and_asks_for_what_it_lacks():
    nested = {
        "run": "run_12",
        "sender": "triage",
        "receiver": "reviewer",
        "goal": "Check the lockfile",
        "facts": {"claim": "It has 40 packages", "source": "scan_3"},
        "artifacts": {"reference": "poetry.lock"},
        "authority": {
            "allow": {"capabilities": "repo.read"},
            "deny": "repo.push",
            "budget": {"turns": 4},
            "expires": "2h",
        },
        "return_when": "checked",
    }
    assert read_document(PacketDraft, json.dumps(FLAT), "f", expires="2h") == PacketDraft.of(nested)
    for change, words in [
        ({}, "expires: is required; add it, as in 2h, or pass --expires"),
        ({"schemaVersion": "2.0"}, "line 2: schemaVersion: this release reads version 1"),
        ({"authority": nested["authority"]}, "says the same as authority"),
        ({"deniedActions": ["a b"]}, "line 20: denied_actions"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            read_document(PacketDraft, json.dumps(FLAT | change, indent=1), "f")


async def test_goal_constraints_side_effects_work_and_trace_pass_down_unchanged(tenant):
    first = {
        "constraints": "Under 50 USD",
        "completed": PAID,
        "trace": TRACE,
        "authority": paying(50, 2),
    }
    top = await tenant.reach("started", parent=await tenant.funded(100), goal="Buy chairs", **first)
    terms = {"parent": top, "receiver": "eve", "authority": paying(1), "goal": "Get a quote"}
    child = await tenant.accepted(tenant.sign_create("reviewer", constraints="In Lisbon", **terms))
    packet = child.packet
    assert (packet.user_goal, packet.constraints) == ("Buy chairs", ("Under 50 USD", "In Lisbon"))
    assert (packet.completed, packet.trace.id) == (top.packet.completed, "ab" * 16)
    assert packet.trace.traceparent != TRACE

    for change in [
        {"user_goal": "Buy a boat"},
        {"user_goal": None},
        {"constraints": ("In Lisbon",)},
        {"completed": ()},
        {"trace": None},
        {"trace": packet.trace.replace(traceparent=TRACE.replace("ab", "ef"))},
    ]:
        revision = tenant.sign("reviewer", "revise", child, terms, packet=packet.replace(**change))
        await tenant.refused(revision, "alters_work")
    await tenant.refused(tenant.sign_create("reviewer", work="other", **terms), "alters_work")


async def test_a_rerun_with_another_trace_and_newly_read_facts_is_the_same_handoff(tenant):
    def run(name, trace):
        return tenant.sign_create(
            key="k", run=name, trace=trace, facts=SUPPLIER | {"read_at": now()}
        )

    await tenant.accepted(run("first", TRACE))
    assert (await tenant.send(run("second", None)))[0].repeat


async def test_only_an_enrolled_person_settles_a_dispute(tenant):
    for arbiter, code in [("eve", "not_allowed"), ("zed", "unknown_identity")]:
        await tenant.refused(tenant.sign_create(arbiter=arbiter), code)
    await tenant.accepted(tenant.sign_create(arbiter="audrey"))


def changing(tenant, revision, by="eve", source="eve/acme"):
    return tenant.signers[by].command("report_change", source=source, revision=revision)


@pytest.mark.on_both_databases
async def test_a_changed_source_holds_a_handoff_up_until_it_is_revised(tenant):
    await tenant.accepted(changing(tenant, "7"))
    steps = {
        "created": ("omar", "approve"),
        "claimed": ("reviewer", "accept"),
        "accepted": ("reviewer", "start"),
    }
    waiting = {state: await tenant.reach(state, facts=SUPPLIER) for state in (*steps, "started")}
    await tenant.refused(changing(tenant, "8", by="triage"), "not_allowed")
    await tenant.accepted(changing(tenant, "8"))
    for state, (by, verb) in steps.items():
        refusal = await tenant.refused(tenant.sign(by, verb, waiting[state]), "stale_fact")
        assert 'is from revision "7", and "eve/acme" is at revision "8"' in refusal.detail
    await tenant.refused(tenant.sign_create(facts=SUPPLIER), "stale_fact")
    await tenant.accepted(tenant.sign("reviewer", "complete", waiting["started"]))

    read_again = {"facts": SUPPLIER | {"revision": 8}}
    revised = await tenant.accepted(tenant.sign("triage", "revise", waiting["created"], read_again))
    assert (await tenant.accepted(tenant.sign("omar", "approve", revised))).state == "offered"


async def test_a_fact_with_no_revision_is_stale_after_any_change_and_any_fact_with_age(tenant):
    unnumbered = await tenant.reach("created", facts=SUPPLIER | {"revision": None})
    aging = await tenant.reach(
        "created", facts={"claim": "In stock", "read_at": now(), "max_age": "5m"}
    )
    await tenant.accepted(changing(tenant, "8", by="admin"))
    await tenant.refused(tenant.sign("omar", "approve", unnumbered), "stale_fact")
    await tenant.reach("offered", facts=SUPPLIER | {"revision": None})
    tenant.ahead = timedelta(minutes=6)
    await tenant.refused(tenant.sign("omar", "approve", aging), "stale_fact")
