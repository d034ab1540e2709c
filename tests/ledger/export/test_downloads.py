"""Exports that the service streams: whole, or not at all."""

import asyncio
import json
import stat
from datetime import UTC, datetime, timedelta

import pytest

from handoff_workbench.api import exporting
from handoff_workbench.api.routes import evidence
from handoff_workbench.client import BlockingClient, InvalidInput, Refused, Unreachable
from handoff_workbench.core.base import limits
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.ledger import LedgerError
from handoff_workbench.ledger.export import bundle, steps

from ...dishonest import revoked_tree
from ...live import eventually


@pytest.fixture(autouse=True)
def _every_export_is_large(monkeypatch):
    monkeypatch.setattr(steps, "PAGE", 3)
    monkeypatch.setattr(steps, "STEP_BYTES", 4096)
    monkeypatch.setattr(exporting, "CHUNK_BYTES", 4096)


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "exports").mkdir()
    return made


def names_in(folder):
    return [each.name for each in folder.iterdir()]


async def test_python_streams_a_period_to_a_file_that_an_audit_takes(live, folder):
    top, child, *_ = await revoked_tree(live.tenant)
    client, file = live.client("audrey"), folder / "day.json"
    assert await client.export(since="1d", full=True, out=file) == str(file)
    checked = check_export(read_bundle(file.read_bytes()), live.tenant.trust)
    assert set(checked.statements) == {top.id, child.id}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (await client.audit(bundle=file, replay=True)).size >= checked.checkpoint.size

    def blocking():
        with BlockingClient("audrey", url=live.service.url, home=live.home.path) as it:
            it.get(top.id).export(tree=True, out=file)

    await asyncio.to_thread(blocking)
    assert set(json.loads(file.read_bytes())["trees"]) == {top.id, child.id}


async def test_python_takes_the_periods_that_the_command_line_takes(live):
    handoff, client = await live.tenant.reach("created"), live.client("audrey")
    day = handoff.created_at.date().isoformat()
    for period in (
        {"since": "1d"},
        {"since": "2 hours ago"},
        {"since": timedelta(hours=1)},
        {"since": day, "until": day},
        {"until": datetime.now(UTC) + timedelta(hours=1)},
    ):
        assert json.loads(await client.export(**period))["subjects"] == [handoff.id], period
    with pytest.raises(Refused, match="no handoff that you can see"):
        await client.export(until="1d")
    with pytest.raises(InvalidInput, match=r"^since: "):
        await client.export(since="lately")


@pytest.mark.parametrize("is_dropped", [True, False])
async def test_a_download_that_breaks_off_leaves_the_earlier_file(
    live, folder, monkeypatch, is_dropped
):
    def breaking(*arguments, **named):
        for piece in bundle.write_bundle(*arguments, **named):
            if b'"log"' in piece and is_dropped:
                raise LedgerError("the database went away")
            if b'"seal"' in piece:  # as a proxy may end it
                return
            yield piece

    handoff, file = await live.tenant.reach("verified"), folder / "bundle.json"
    file.write_text("earlier")
    monkeypatch.setattr(evidence, "write_bundle", breaking)
    for out in (file, folder / "new.json", None):
        with pytest.raises(Unreachable, match="broke off" if is_dropped else "not a whole bundle"):
            await live.client("audrey").export(handoff.id, out=out)
    assert (names_in(folder), file.read_text()) == (["bundle.json"], "earlier")


async def test_one_identity_has_only_a_few_large_exports_at_once(live, monkeypatch):
    def endless(*_, **__):
        while True:
            yield b" " * 4096

    handoff = await live.tenant.reach("verified")
    monkeypatch.setattr(limits, "EXPORTS_EACH", 1)

    async def status(name):
        return (await live.get(name, "/v1/export", link=handoff.id)).status_code

    async def is_served():
        return await status("audrey") == 200

    monkeypatch.setattr(evidence, "write_bundle", endless)
    asking = {"params": {"link": handoff.id}, "headers": await live.bearer("audrey")}
    async with live.http.stream("GET", "/v1/export", **asking):
        monkeypatch.setattr(evidence, "write_bundle", bundle.write_bundle)
        assert (await status("audrey"), await status("ana")) == (429, 200)
    await eventually(is_served)
