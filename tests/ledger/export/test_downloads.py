"""Exports that the service streams: whole, or not at all."""

import asyncio
import json
import stat
import threading
from datetime import UTC, datetime, timedelta

import httpx2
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
    assert (await client.audit(bundle=str(file), replay=True)).size >= checked.checkpoint.size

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


async def test_nothing_is_on_disk_by_name_until_the_download_is_whole(live, folder, monkeypatch):
    def watched(*arguments, **named):
        for piece in bundle.write_bundle(*arguments, **named):
            yield piece
            if b'"seal"' in piece:
                seen.extend(it.stat().st_size for it in folder.rglob("*") if it.is_file())

    handoff, seen = await live.tenant.reach("verified"), []
    monkeypatch.setattr(evidence, "write_bundle", watched)
    await live.client("audrey").export(handoff.id, full=True, out=folder / "bundle.json")
    assert set(seen) == {0}  # which is all that a killed process would leave


async def test_a_reply_begins_while_a_long_selection_is_being_made(live, folder, monkeypatch):
    def slow(*arguments, **named):
        while not has_begun.is_set():
            yield b""
        yield from bundle.write_bundle(*arguments, **named)

    handoff, has_begun = await live.tenant.reach("verified"), threading.Event()
    monkeypatch.setattr(evidence, "write_bundle", slow)
    monkeypatch.setattr(exporting, "_LONGEST_START", 0)
    monkeypatch.setattr(exporting, "_LONGEST_SILENCE", 0)
    asking = {"params": {"link": handoff.id}, "headers": await live.bearer("audrey")}
    async with live.http.stream("GET", "/v1/export", **asking) as response:
        has_begun.set()
        text = await response.aread()
    assert text.startswith(b" ")
    (file := folder / "bundle.json").write_bytes(text)
    checked = check_export(read_bundle(text), live.tenant.trust)
    assert (await live.client("audrey").audit(bundle=file)).size >= checked.checkpoint.size


async def test_a_folder_is_refused_before_anything_is_downloaded(live, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(InvalidInput, match=r"cannot write \.: Is a directory"):
        await live.client("audrey").export(since="1d", out=".")


async def test_text_that_is_too_large_for_memory_is_refused(live, folder, monkeypatch):
    handoff, client = await live.tenant.reach("verified"), live.client("audrey")
    monkeypatch.setattr(limits, "EXPORT_TEXT_BYTES", 16 * limits.KIB)
    with pytest.raises(InvalidInput, match=r"16 KiB.*`out=`"):
        await client.export(handoff.id)
    await client.export(handoff.id, out=folder / "bundle.json")


def endless(*_, **__):
    while True:
        yield b" " * 4096


@pytest.mark.parametrize("loss", ["identity", "key", "role"])
async def test_a_download_ends_when_its_reader_loses_access(live, monkeypatch, loss):
    tenant, handoff = live.tenant, await live.tenant.reach("created")
    monkeypatch.setattr(evidence, "write_bundle", endless)
    asking = {"params": {"link": handoff.id}, "headers": await live.bearer("audrey")}
    async with live.http.stream("GET", "/v1/export", **asking) as response:
        if loss == "role":
            await tenant.by_admin("amend", identity="audrey", drop_roles=["auditor"])
        else:
            which = {"public_key": tenant.signers["audrey"].key.public.id} if loss == "key" else {}
            await tenant.register(tenant.sign_revoke("admin", "audrey", **which))
        with pytest.raises(httpx2.RemoteProtocolError):
            await anext(response.aiter_bytes(32 * limits.MIB))  # more than the sockets hold


async def test_a_reader_that_stalls_gives_up_its_place(live, monkeypatch):
    handoff = await live.tenant.reach("verified")
    monkeypatch.setattr(limits, "EXPORTS_EACH", 1)
    monkeypatch.setattr(exporting, "_STALL_SECONDS", 0.2)
    monkeypatch.setattr(steps, "STEP_BYTES", limits.MIB)

    async def is_served():
        async with live.http.stream("GET", "/v1/export", **asking) as response:
            return response.status_code == 200

    monkeypatch.setattr(evidence, "write_bundle", endless)
    asking = {"params": {"link": handoff.id}, "headers": await live.bearer("audrey")}
    async with live.http.stream("GET", "/v1/export", **asking):
        monkeypatch.setattr(evidence, "write_bundle", bundle.write_bundle)
        monkeypatch.setattr(steps, "STEP_BYTES", 1024)
        await eventually(is_served)


async def test_identities_take_turns_however_many_exports_each_has(tenant):
    exports, order = exporting.Exports(), []

    async def export(name):
        def work(_):
            yield b" " * 4096  # the first step does not wait
            for _ in range(5):
                order.append(name)
                yield b" " * 4096

        async for _ in exports.run(tenant.ledger, readers[name], work):
            if not order:
                await everyone.wait()

    names = [*["admin"] * 6, "ana"]
    readers = {name: await tenant.reader(name) for name in set(names)}
    everyone = asyncio.Barrier(len(names))
    await asyncio.gather(*map(export, names))
    assert order[:15].count("ana") == 5


async def test_one_identity_has_only_a_few_large_exports_at_once(live, monkeypatch):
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
