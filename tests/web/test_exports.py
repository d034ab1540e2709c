"""The files and snippets, used as the page says."""

import asyncio
import html
import json
import re

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from handoff_workbench.api import exporting
from handoff_workbench.core.base import limits
from handoff_workbench.core.base.model import digest_of
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.protocol.packet import Packet
from handoff_workbench.ledger.export import steps

from ..api.test_openapi import validate
from ..dishonest import revoked_tree
from ..programs import environment, run_json

pytestmark = pytest.mark.slow


async def snippet_of(reader, path, name):
    page = await reader.page(f"{path}/exports")
    return html.unescape(re.search(rf'<pre id="snippet-{name}"[^>]*>(.*?)</pre>', page, re.S)[1])


async def test_the_mcp_set_up_lets_the_receiver_read_its_offer(live, person):
    handoff = await live.tenant.reach("offered")
    setup = json.loads(await snippet_of(await person("ana"), f"/handoffs/{handoff.id}", "mcp"))
    server = setup["mcpServers"]["handoff"]
    async with McpClient(
        StdioServerParameters(**server | {"env": environment(**server["env"])})
    ) as mcp:
        offers = await mcp.call_tool("list_offers")
    (offer,) = offers.structured_content["offers"]
    assert offer["id"] == handoff.id
    assert "Review the lockfile" in offer["brief"]


async def test_the_files_are_the_record(live, person, tmp_path):
    ana, handoff = await person("ana"), await live.tenant.reach("verified", context="private words")
    files = {}
    for name in ("packet", "events", "receipt", "bundle", "trust", "openapi"):
        text = await ana.page(f"/handoffs/{handoff.id}/exports/{name}.json")
        assert "private words" not in text
        (tmp_path / name).write_text(text)
        files[name] = json.loads(text)
    report = await asyncio.to_thread(
        run_json, ["verify-bundle", "bundle", "--trust", "trust"], cwd=tmp_path
    )
    receipt, events = report["receipts"][handoff.id], files["events"]
    assert files["receipt"] == files["bundle"]["receipts"][handoff.id]
    assert digest_of(Packet.of(files["packet"])) == receipt["digest"]
    assert [*(each["previous"] for each in events[1:]), receipt["head"]] == [
        it["hash"] for it in events
    ]
    reading = files["openapi"]["paths"]["/v1/handoffs/{handoff}"]["get"]
    media = reading["responses"]["200"]["content"]["application/json"]
    validate(files["openapi"], media["schema"], media["example"])
    assert media["example"] == (await live.get("ana", f"/v1/handoffs/{handoff.id}")).json()


async def test_the_web_ui_streams_a_bundle_that_is_too_large_to_check_there(
    live, person, monkeypatch
):
    top, *_ = await revoked_tree(live.tenant)
    ana = await person("ana")
    monkeypatch.setattr(steps, "STEP_BYTES", 4096)
    monkeypatch.setattr(exporting, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(limits, "EXPORT_BYTES", 10_000)
    text = await ana.page(f"/handoffs/{top.id}/exports/tree.json")
    assert top.id in check_export(read_bundle(text), live.tenant.trust).statements
    assert "too large to check here" in await ana.page(f"/handoffs/{top.id}/checks", 413)
