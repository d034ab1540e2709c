"""What an SRE sees of a handoff in the real Temporal UI."""

import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from handoff_workbench.ledger.db import dialects
from handoff_workbench.service.temporal_server import temporal_server

from ..live import eventually, serving
from ..tenant import PATH
from ..workflows.steps import finish

pytestmark = pytest.mark.slow


async def test_it_shows_who_sent_what_how_it_ended_and_why_it_waits(
    temporal_binary, tmp_path, chromium, monkeypatch
):
    monkeypatch.setattr(dialects, "BUSY_SECONDS", 0.2)
    async with (
        temporal_server(temporal_binary, tmp_path, ui=True) as server,
        serving(server.address, tmp_path / "ledger.db") as service,
        service.tenant(tmp_path / "home") as live,
        await chromium.new_context(viewport={"width": 1400, "height": 2400}) as browser,
    ):
        await browser.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        tenant, page = live.tenant, await browser.new_page()
        handoff = await finish(live, await live.do(tenant.sign_create()), PATH[:1])
        await live.signal(tenant.sign("eve", "claim", handoff))
        await eventually(lambda: tenant.refusals(handoff.id))

        async def shows(tab, *texts):
            await page.goto(f"{server.ui}/namespaces/default/workflows/{handoff.id}")
            await page.get_by_role("tab", name=tab).click()
            for text in texts:
                await expect(page.locator("body")).to_contain_text(text, timeout=30_000)

        async def details_show(*texts):
            await shows("User Metadata")
            for text in texts:
                await expect(page.frame_locator("iframe").last.locator("body")).to_contain_text(
                    text
                )

        with closing(sqlite3.connect(tenant.path)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            await live.signal(tenant.sign("reviewer", "claim", handoff))
            await eventually(lambda: is_retrying(live.workflow(handoff)))
            await shows("Timeline", "claim by reviewer", "deadline to complete")
            await shows("Pending Activities", "the ledger cannot be used")
            await details_show("Retrying claim by reviewer", "Waiting for reviewer to claim")
        await finish(live, await live.reaches(handoff, "claimed"), PATH[2:])
        await live.workflow(handoff).result()
        await shows("Event History", "approve by omar", "claim by eve")
        await details_show("claim by eve: refused, wrong_receiver", "verify by triage: verified")


async def is_retrying(workflow):
    pending = (await workflow.describe()).raw_description.pending_activities
    return any(each.attempt > 1 for each in pending)
