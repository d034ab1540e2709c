"""`handoff up` on a Temporal database that its `temporal` program cannot use."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from handoff_workbench.client import Client
from handoff_workbench.client._local.home import Home
from handoff_workbench.scenarios.participants import new_participants
from handoff_workbench.service import embedded as module
from handoff_workbench.service.errors import CannotRun
from handoff_workbench.service.settings import Settings
from handoff_workbench.service.temporal_database import set_aside_if_unusable
from handoff_workbench.service.temporal_server import DATABASE

from ..live import eventually

pytestmark = pytest.mark.slow

AUTHORITY = {"allow": {"capabilities": "repo.read"}, "expires": "20m"}
WORK = {"to": "reviewer", "goal": "Review", "authority": AUTHORITY}


def sql(statement):
    def change(file):
        with closing(sqlite3.connect(file)) as db:
            db.execute(statement)

    return change


def overwritten(at):
    def change(file):
        with file.open("r+b") as it:
            it.seek(at)
            it.write(b"\xff" * 8192)

    return change


# Server 1.31 needs this table to start any workflow, and the development server never adds it.
made_by_an_older_server = sql("DROP TABLE current_chasm_executions")


def kept(folder):
    return sorted(folder.glob(f"temporal-old-*/{DATABASE}"))


@asynccontextmanager
async def up(home):
    async with module.embedded(home, Settings.model_construct(port=0), "admin", ui=False) as stack:
        stack.child.serving = asyncio.create_task(stack.serve_forever())
        try:
            yield stack
        finally:
            stack.child.serving.cancel()
            await asyncio.wait([stack.child.serving])


@pytest.fixture(scope="module")
async def made(temporal_binary, tmp_path_factory):
    """A folder with a sound database."""
    child = module.ChildTemporal(temporal_binary, folder := tmp_path_factory.mktemp("made"), False)
    await child.start()
    await child.aclose()
    sql("PRAGMA wal_checkpoint(TRUNCATE)")(folder / DATABASE)
    return folder


@pytest.mark.parametrize(
    "change",
    [
        sql("ALTER TABLE executions ADD COLUMN of_a_newer_server TEXT"),
        overwritten(0),
        overwritten(40 * 4096),
        lambda file: file.write_bytes(b""),
    ],
    ids=["newer", "not a database", "damaged", "empty"],
)
async def test_an_unusable_file_is_kept_aside_as_it_was(made, temporal_binary, tmp_path, change):
    folder = shutil.copytree(made, tmp_path / "service")
    change(file := folder / DATABASE)
    before = file.read_bytes()
    await set_aside_if_unusable(temporal_binary, folder)
    assert [each.read_bytes() for each in kept(folder)] == [before]
    assert not list(folder.glob(f"{DATABASE}*"))


async def test_another_version_with_the_same_tables_keeps_the_file(made, temporal_binary, tmp_path):
    folder = shutil.copytree(made, tmp_path / "service")
    (folder / "temporal-schema.json").write_text(json.dumps({"version": "older", "schema": ""}))
    await set_aside_if_unusable(temporal_binary, folder)
    assert (kept(folder), (folder / DATABASE).exists()) == ([], True)


async def test_up_replaces_an_older_file_while_running_and_an_erasure_deletes_it(
    tmp_path, monkeypatch
):
    home, folder = Home(tmp_path / "home"), tmp_path / "home/service"
    async with up(home) as stack, new_participants(home) as people:
        sent = await people.triage.delegate(**WORK, context="private")
        made_by_an_older_server(folder / DATABASE)
        stack.child.server.process.kill()
        await people.approve(sent)
        (old,) = kept(folder)
        assert sent.id.encode() in old.read_bytes()

        async def erase(handoff):
            await handoff.refresh()
            await handoff.cancel("Done")
            async with Client("admin", home=home.path) as admin:
                await admin.erase(handoff.id, "Asked for")

        await erase(await people.triage.delegate(**WORK, context="later"))
        await stack.old_databases.delete_erased()
        assert kept(folder) == [old]
        await erase(sent)
        await eventually(lambda: asyncio.to_thread(lambda: not old.parent.exists()))

        monkeypatch.setattr(module, "_RESTARTS_A_MINUTE", 0)
        stack.child.server.process.kill()
        with pytest.raises(CannotRun, match="Temporal stopped"):
            await stack.child.serving
