"""What an approver is told: which limits bind, and what a revision changed in the context."""

import re

import pytest
from playwright.async_api import expect

from handoff_workbench.cli.render.descriptions import action_rows, note_rows
from handoff_workbench.client import Refused
from handoff_workbench.core.protocol.packet import OBSERVED
from handoff_workbench.web.builder.form import packet_fields
from handoff_workbench.web.pages.transitions import as_shown

from ..core.test_changes import IBAN, OTHER
from ..tenant import CONVERSATION, READ_ONLY, paying
from .looks import inspect
from .people import text_of

COUNTED = (
    "binds model requests made through a framework adapter or reported with meter,"
    " and tools whose bindings count it"
)
TERMS = {
    "authority": READ_ONLY | {"budget": {"money": "1 USD", "calls": 5, "tokens": 100}},
    "constraints": ["Stay under 5000 EUR"],
    "criteria": ["It is short"],
}


async def revised(live, old, new, **terms):
    handoff = await live.do(live.tenant.sign_create(context=old, **terms))
    handoff = await live.do(live.tenant.sign("pia", "request_changes", handoff))
    revision = terms | {"goal": handoff.packet.goal, "context": new}
    return await live.do(live.tenant.sign("triage", "revise", handoff, revision))


async def test_an_observed_run_is_not_shown_as_limited(live, person):
    handoff = await live.do(live.tenant.sign_create(constraints=[OBSERVED]))
    omar = await person("omar")
    for path in (f"/handoffs/{handoff.id}/request", f"/review?id={handoff.id}"):
        page = await omar.reads(path)
        assert "may use any tool" in page
        assert "NOT ENFORCED" in page
        assert "These limits bind" not in page
        assert re.search(r"Can spend\s*Any amount", page)


async def test_an_approver_is_told_that_redirects_are_not_checked(live, person):
    tenant, omar = live.tenant, await person("omar")
    rule = {"capabilities": ["web.fetch", "files.read"], "resources": "**"}
    grant = await tenant.grant("admin", "eve", {"allow": rule, "expires": "2h", "depth": 1})
    for capability, resource, is_told in (
        ("web.fetch", "https://docs.example/**", True),
        ("web.fetch", "**", False),
        ("files.read", "/repo/**", False),
    ):
        authority = {"allow": {"capabilities": capability, "resources": resource}, "expires": "1h"}
        handoff = await live.do(tenant.sign_create("eve", parent=grant, authority=authority))
        page = await omar.reads(f"/handoffs/{handoff.id}/request")
        for shown in (page, str(note_rows(handoff.packet))):
            assert ("where it redirects" in shown) == is_told


async def test_an_approver_is_told_what_a_command_and_a_tree_reach(live, person):
    tenant, omar = live.tenant, await person("omar")
    await tenant.set_policy(actions={"name": "all", "approve": {}})
    rule = {"capabilities": "shell.run", "resources": ["$ pytest **", "/repo/**"]}
    grant = await tenant.grant("admin", "eve", {"allow": rule, "expires": "2h", "depth": 1})
    for resource, note in (("$ pytest **", "whatever its program does"), ("/repo/**", None)):
        authority = {"allow": rule | {"resources": resource}, "expires": "1h"}
        handoff = await live.do(tenant.sign_create("eve", parent=grant, authority=authority))
        page = await omar.reads(f"/handoffs/{handoff.id}/request")
        assert ("whatever its program does" in page) == bool(note)
        assert ("whatever its program does" in str(note_rows(handoff.packet))) == bool(note)
    notes = {"/repo/**": "everything below", "$ pytest **": "too long", "$ pytest '**'": None}
    for resource, note in notes.items():
        asking = tenant.sign_reserve(grant, capability="shell.run", resources=[resource])
        action = await tenant.accepted(asking)
        for shown in (await omar.reads(f"/actions/{action.id}"), str(action_rows(action, {}))):
            assert [it for it in notes.values() if it and it in shown] == [note] * bool(note)


async def test_what_nothing_enforces_is_marked_and_what_binds_is_not(live, person):
    omar, ana = await person("omar"), await person("ana")
    terms = {
        "facts": [{"claim": "It is paid", "source": "crm/1", "status": "verified"}],
        "output_schema": {"type": "string", "format": "email"},
    }
    handoff = await live.do(live.tenant.sign_create(**TERMS, **terms))
    page = await omar.reads(f"/handoffs/{handoff.id}/request")
    for said in (
        f"5 calls. In all it may use 100 tokens. This {COUNTED}.",
        f"1.00 USD 5 calls 100 tokens {COUNTED}",
        "Stay under 5000 EUR Not enforced",
        "It is short Not enforced: the verifier judges",
        "(verified, from crm/1) Not checked: stated by the sender",
        'except for the keyword "format"',
        "behind a guard or the gateway",
    ):
        assert said in page
    assert (await ana.reads(f"/handoffs/{handoff.id}")).count(COUNTED) == 1
    assert COUNTED in await ana.reads(f"/build?revise={handoff.id}")


async def test_an_earlier_context_is_shown_only_to_those_who_send_approve_or_oversee(live, person):
    parties = {"receiver": "omar", "verifier": "eve"}
    handoff = await revised(live, {"iban": IBAN}, {"iban": OTHER}, **parties)
    path, change = f"/handoffs/{handoff.id}/request", f'from "{IBAN}" to "{OTHER}"'
    assert f"the context's item iban {change}" in await (await person("pia")).reads(path)
    for name in ("pia", "triage", "ana", "audrey"):
        changes = await (await live.client(name).get(handoff.id)).changes()
        assert {"key": "context.iban", "removed": [IBAN], "added": [OTHER]} in [
            it.plain() for it in changes
        ]

    handoff = await live.do(live.tenant.sign("pia", "approve", handoff))
    await live.do(live.tenant.sign("omar", "claim", handoff))
    page = await (await person("omar")).reads(path)
    assert (OTHER in page, IBAN in page, "is not shown: only its" in page) == (True, False, True)
    for name in ("omar", "eve"):
        changes = await (await live.client(name).get(handoff.id)).changes()
        assert IBAN not in str(changes)
        assert "is not shown" in changes[-1].note


async def test_only_a_context_is_served_by_its_digest_and_an_erased_one_says_so(live, person):
    done = await live.tenant.reach("verified", context="private words")
    ana = live.client("ana")
    with pytest.raises(Refused, match="no revision names"):
        await ana._connection.get(dict, f"/v1/handoffs/{done.id}/contexts/{done.output}")

    handoff = await revised(live, IBAN, OTHER)
    await (await ana.get(handoff.id)).cancel()
    await live.client("admin").erase(handoff.id, "Asked for")
    assert "erased" in (await (await ana.get(handoff.id)).changes())[-1].note
    page = await (await person("ana")).reads(f"/handoffs/{handoff.id}/request")
    assert "is not shown: an admin has erased" in page


async def test_the_builder_previews_the_change_to_a_context(live, person):
    handoff, ana = await live.do(live.tenant.sign_create(context=IBAN)), await person("ana")
    typed = packet_fields(handoff.packet, OTHER) | {"revise": handoff.id}
    shown = as_shown((await live.client("ana").get(handoff.id)).status)
    preview = await ana.http.post("/build/preview", data=typed | {"shown": shown})
    assert f'the context from "{IBAN}" to "{OTHER}"' in text_of(preview.text)


@pytest.mark.slow
async def test_one_changed_digit_is_marked_even_in_a_long_text(live, browser_of):
    def context(iban, **more):
        mail = "Please pay as agreed.\n" * 300
        return {"payee": {"iban": iban}, "mail": f"{mail}Our account: {iban}\n{mail}", **more}

    handoff = await revised(live, context(IBAN), context(OTHER, urgent=True), **TERMS)
    omar = await browser_of("omar")
    await omar.go(f"/handoffs/{handoff.id}/request")
    marked = omar.page.locator(".changes ins", has_text=OTHER).locator(".changed")
    await expect(marked).to_have_text(["8", "8"])
    await expect(omar.page.locator(".changes")).to_contain_text(f"Our account: {IBAN}")
    await inspect(omar, "request-context-changed")


async def test_an_approver_is_told_of_later_messages_and_a_revision_keeps_them(live, person):
    omar, ana = await person("omar"), await person("ana")
    handoff = await live.do(live.tenant.sign_create(bounds={"idle": "2h"}, **CONVERSATION))
    typed = packet_fields(handoff.packet, None) | {"revise": handoff.id, "goal": "Find a seat"}
    await ana.do(f"/build?revise={handoff.id}", **typed)
    page = await omar.reads(f"/handoffs/{handoff.id}/request")
    for said in ("Find a seat", "also gets the user's later messages", "silent for 2h"):
        assert said in page


async def test_a_paused_handoff_shows_its_wait_and_its_exact_model_use(live, person):
    tenant = live.tenant
    terms = paying(1, tokens=10)
    running = await tenant.started(await tenant.funded(5), "reviewer", terms, **CONVERSATION)
    await live.do(tenant.sign_meter(running, 25, "0.00012375 USD"))
    for by, verb, fields in (("triage", "relay", {}), ("reviewer", "pause", {"for_user": True})):
        await live.do(tenant.sign(by, verb, running, **fields))
    page = await (await person("ana")).reads(f"/handoffs/{running.id}")
    for said in ("the user's next message", "0.00012375 spent 0.99987625 left", "15 excess"):
        assert said in page
