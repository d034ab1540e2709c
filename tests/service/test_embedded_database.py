"""`handoff up` on a Temporal database that its `temporal` program cannot use."""

import asyncio
import json
import shutil
import sqlite3
import tarfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from handoff_workbench.client import Client
from handoff_workbench.client._local.home import Home
from handoff_workbench.ledger import Ledger
from handoff_workbench.scenarios.participants import new_participants
from handoff_workbench.service import embedded as module
from handoff_workbench.service.errors import CannotRun
from handoff_workbench.service.settings import Settings
from handoff_workbench.service.temporal_database import OldDatabases, set_aside_if_unusable
from handoff_workbench.service.temporal_server import DATABASE, temporal_server

from ..live import eventually

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "stored/v1_home"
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
        made_by_an_older_server,
        overwritten(0),
        overwritten(40 * 4096),
        lambda file: file.write_bytes(b""),
    ],
    ids=["older", "not a database", "damaged", "empty"],
)
async def test_an_unusable_file_is_kept_aside_as_it_was(made, temporal_binary, tmp_path, change):
    folder = shutil.copytree(made, tmp_path / "service")
    change(file := folder / DATABASE)
    before = file.read_bytes()
    await set_aside_if_unusable(temporal_binary, folder)
    assert [each.read_bytes() for each in kept(folder)] == [before]
    assert not list(folder.glob(f"{DATABASE}*"))


async def test_a_file_with_more_than_is_needed_stays(made, temporal_binary, tmp_path):
    folder = shutil.copytree(made, tmp_path / "service")
    sql("ALTER TABLE executions ADD COLUMN of_a_newer_server TEXT")(folder / DATABASE)
    sql("CREATE TABLE of_a_backup_tool (id)")(folder / DATABASE)
    await set_aside_if_unusable(temporal_binary, folder)
    assert (kept(folder), (folder / DATABASE).exists()) == ([], True)


async def test_a_file_that_another_server_has_open_is_not_moved(made, temporal_binary, tmp_path):
    folder = shutil.copytree(made, tmp_path / "service")
    async with temporal_server(temporal_binary, folder, ui=False):
        (folder / "temporal.pid").unlink()  # as if someone had started it by hand
        made_by_an_older_server(folder / DATABASE)
        with pytest.raises(CannotRun, match="another program has it open"):
            await set_aside_if_unusable(temporal_binary, folder)
    assert kept(folder) == []


async def test_a_released_home_keeps_its_file_and_a_copy_goes_with_an_erasure(tmp_path):
    with tarfile.open(RELEASED / "home.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    home, folder = Home(tmp_path), tmp_path / "service"
    handoffs = json.loads((RELEASED / "handoffs.json").read_text())
    (copy := folder / "temporal-old-1").mkdir()
    shutil.copy(folder / DATABASE, copy)  # that release put attachments in histories
    async with up(home) as stack, Client("admin", home=home.path) as admin:
        await stack.old_databases.delete_erased()
        assert kept(folder) == [copy / DATABASE]
        await admin.revoke(handoffs["created"], "Done")
        await admin.erase(handoffs["created"], "Asked for")
        await eventually(lambda: asyncio.to_thread(lambda: not copy.exists()))


async def test_an_archive_of_a_copy_is_left_alone(tmp_path):
    (archive := tmp_path / "temporal-old-1.tar").write_text("the user's")
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        await OldDatabases(tmp_path, ledger).delete_erased()
    assert archive.exists()


async def test_up_replaces_an_older_file_and_keeps_it_if_it_has_nothing_to_erase(
    tmp_path, monkeypatch
):
    home, folder = Home(tmp_path / "home"), tmp_path / "home/service"
    async with up(home) as stack, new_participants(home) as people:
        sent = await people.triage.delegate(**WORK, context="private")
        made_by_an_older_server(folder / DATABASE)
        (first := stack.child.server).process.kill()
        await people.approve(sent)
        # The new server answers before it says that it has started.
        await eventually(lambda: asyncio.to_thread(lambda: stack.child.server is not first))
        (old,) = kept(folder)
        assert sent.id.encode() in old.read_bytes()

        await sent.refresh()
        await sent.cancel("Done")
        async with Client("admin", home=home.path) as admin:
            await admin.erase(sent.id, "Asked for")
        await stack.old_databases.delete_erased()
        assert kept(folder) == [old]  # it may have the user's own workflows

        monkeypatch.setattr(module, "_RESTARTS_A_MINUTE", 0)
        stack.child.server.process.kill()
        with pytest.raises(CannotRun, match="Temporal stopped"):
            await stack.child.serving
