"""A revoked run's statement: in the browser, the command line and both clients."""

import asyncio
import json

import pytest

from handoff_workbench.api.routes import evidence
from handoff_workbench.client import BlockingClient, NotVerified
from handoff_workbench.core.crypto.envelope import PayloadType, sign

from ...dishonest import revoked_tree
from ...programs import run, run_json
from ...tenant import SERVICE, paying
from ...typescript.node import said
from ..looks import inspect

pytestmark = pytest.mark.slow


async def test_a_principal_reads_checks_and_saves_what_a_revoked_run_did(
    live, browser_of, tmp_path
):
    top, child, done, unknown = await revoked_tree(live.tenant)
    ana = await browser_of("ana")
    ana.by_keyboard = True
    await ana.go(f"/handoffs/{top.id}")
    await ana.sees("It ended unverified", role="heading")
    await ana.sees("1 action, for 5.00 USD")
    assert "5.00 USD" in await ana.page.locator(".amount").all_inner_texts()
    await ana.sees("13.50 USD of 50.00 USD, and 3.00 USD still held")
    await ana.sees("1 request, with 0 tokens, for 1.50 USD")
    await ana.sees("It is not a receipt")
    await ana.press("Check the record")
    await ana.sees("All 14 checks hold. The work itself was not verified.")
    await inspect(ana, "statement")

    await ana.press("Exports", role="link")
    for name in ("Statement", "Bundle with its tree", "Trust file"):
        async with ana.page.expect_download() as saving:
            await ana.press(name, role="link")
        file = await saving.value
        await file.save_as(tmp_path / file.suggested_filename)
    command = await ana.page.locator("#how-to-check code").inner_text()
    await ana.go(f"/handoffs/{child.id}/exports")  # its parent has ended, so it has a set-up
    await ana.sees("First, start a service", role="heading")
    await ana.expand("TypeScript")
    await inspect(ana, "exports-ended")
    report = (await asyncio.to_thread(run, command, cwd=tmp_path)).stdout
    assert report.startswith(
        "The record of 2 handoffs and grants is authentic. The work of 2 was NOT"
    )
    assert all(it in report for it in (done.id, unknown.id, f"Statement of {child.id}"))
    assert "what lies below" not in report
    saved, tree = (
        json.loads((tmp_path / f"{top.id}.{it}.json").read_text()) for it in ("statement", "tree")
    )
    assert saved["payload"] == tree["statements"][top.id]["payload"]


async def test_no_file_is_offered_that_would_be_refused(live, person):
    tenant = live.tenant
    await tenant.register(tenant.enrolment("admin", tenant.new_signer("vera"), "person"))
    grant = await tenant.funded(100)
    parent = await tenant.started(grant, "reviewer", paying(50, 1), verifier="vera")
    await tenant.started(parent, "eve", paying(20))
    link = await live.client("admin", url=(it := await person()).origin).sign_in_link("vera")
    await it.join(link)
    page = await it.page(f"/handoffs/{parent.id}/exports")
    assert ("save-bundle" in page, "save-tree" in page) == (True, False)
    assert "such as ana" in page
    await it.page(f"/handoffs/{parent.id}/exports/tree.json", 403)


async def test_show_and_the_clients_give_it_and_never_a_receipt(live, monkeypatch):
    top, _, done, _ = await revoked_tree(live.tenant)
    handoff = await live.client("triage").get(top.id)
    statement = await handoff.statement()
    assert (statement.ending, statement.done.listed[0].action) == ("revoked", done.id)

    def blocking():
        with BlockingClient("triage", url=live.service.url, home=live.home.path) as client:
            return client.get(top.id).statement()

    assert await asyncio.to_thread(blocking) == statement
    show = ["show", top.id, "--as=triage"]
    assert (await asyncio.to_thread(run_json, show, **live.settings))[
        "statement"
    ] == statement.plain()
    shown = (await asyncio.to_thread(run, show, **live.settings)).stdout
    assert "It is not a receipt: no result was verified." in shown
    assert f'{done.id} pay "bo@acme.example" 5.00 USD' in shown

    bundle = await live.tenant.export(top, tree=True)
    as_receipt = await live.tenant.sealed(bundle.replace(receipts=bundle.statements))
    code = """
    const trust = hw.readTrust(given.trust), check = (it) => hw.checkBundle(it, trust);
    const { id, receipt, verifier } = await check(given.bundle);
    say([id, receipt, verifier, await failure(() => check(given.as_receipt))]);
    """
    given = {"bundle": bundle.plain(), "as_receipt": as_receipt.plain()}
    *found, failure = await said(code, given | {"trust": live.tenant.trust.text()})
    assert (found, failure[0]) == ([top.id, None, None], "NotVerified")

    lie = sign(PayloadType.STATEMENT, statement.replace(ended_by="omar"), SERVICE.key)
    monkeypatch.setattr(evidence, "write_statement", lambda *_, **__: iter([lie.text().encode()]))
    with pytest.raises(NotVerified, match="does not match the events"):
        await handoff.statement()
