"""Upgrade from the release under load, by the runbook's steps, and account for its handoffs."""

import asyncio
import io
import signal
import subprocess
import tarfile
import traceback
from collections import Counter
from contextlib import suppress

from sqlalchemy import select

from handoff_workbench.client import Client, NotVerified
from handoff_workbench.client._local.home import Home
from handoff_workbench.core.identity.service_keys import Keyring
from handoff_workbench.ledger.db import tables
from handoff_workbench.service.bootstrap import ServiceFiles

from ...invariants import FINAL, check_invariants, one_moment
from ...programs import ROOT, lacking
from ...servers import postgresql_program
from ..cluster import Process, at_once, python
from . import agents
from .load import checked

RELEASE = "9d70a9a"


def unpack_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        lacking(f"The upgrade needs a clone with commit {RELEASE}: {archive.stderr.decode()}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "release" / "handoff_workbench", filter="data")
    return folder / "release"


class Upgrade:
    """Its handoffs are in the tenant that the release's `handoff init` made."""

    def __init__(self, cluster, release):
        self._cluster, self._release, self._home = cluster, release, Home(cluster.folder / "home")
        self._bank = cluster.folder / agents.BANK

    async def run(self, injector):
        cluster = self._cluster
        self._bank.touch()
        old_clients = self._agents("begin", self._release)
        while not (cluster.folder / agents.READY).exists():
            if not old_clients.is_running:
                await old_clients.succeeded()
            await asyncio.sleep(0.1)
        self._open = Counter(each.state for each in self._handoffs() if each.state not in FINAL)
        assert self._open.keys() == set(agents.STATES), self._open

        dump = [postgresql_program("pg_dump"), "-Fc", "--file=ledger.dump", cluster.database]
        await self._spawn(dump, "operator").succeeded()
        async with injector.hitting("upgrade", [each.relay for each in cluster.apis]):
            for each in cluster.workers:
                each.send(signal.SIGTERM)
            await at_once(*(each.exited() for each in cluster.workers))
            await cluster.run("migrate")
            await at_once(self._replace_apis(), *map(cluster.launch, cluster.workers))
            await old_clients.end()
        self._new_clients = self._agents("finish")

    async def account(self, timeout):
        with suppress(TimeoutError):
            await asyncio.wait_for(self._new_clients.succeeded(), timeout)
        await self._new_clients.end()
        handoffs, database = self._handoffs(), self._cluster.database
        paid = Counter(line.split()[0] for line in self._bank.read_text().splitlines())
        done = Counter(each.link for each in self._rows(tables.actions) if each.state == "done")
        verified = {each.id for each in handoffs if each.state == "verified"}
        keyring, tenant = Keyring(ServiceFiles(self._home).find_key), self._home.trust().tenant
        return {
            "handoffs": len(handoffs),
            "handoffs_that_paid": len(paid),
            "lost": (paid - done).total() + len(verified - paid.keys()) + await self._audit_fails(),
            "duplicated": (done - paid).total() + self._repeated_payments(),
            "overspent": sum(n * agents.PAYMENT > agents.BUDGET for n in paid.values()),
            "stuck": len(handoffs) - len(verified) - 1,  # the one that had lapsed is cancelled
            "open_before": self._open,
            "endings": Counter(each.state for each in handoffs),
            "payments": paid.total(),
            "invariants": await checked(check_invariants, database, tenant, keyring),
        }

    async def _replace_apis(self):
        for api in self._cluster.apis:  # one at a time, so old and new serve side by side
            api.send(signal.SIGTERM)
            await api.exited()
            await self._cluster.launch(api)

    async def _audit_fails(self):
        """Check the log against every acknowledgement that the old and the new clients kept."""
        kept = sorted((self._home.path / "acknowledgements").iterdir())
        async with Client("admin", url=self._cluster.url, home=self._home.path) as admin:
            try:
                await admin.audit(acknowledgements=kept)
            except NotVerified:
                traceback.print_exc()
                return True
        return False

    def _repeated_payments(self):
        lines = self._bank.read_text().splitlines()
        return len(lines) - len(set(lines))

    def _handoffs(self):
        return self._rows(tables.handoffs, "id", "state")

    def _rows(self, table, *columns):
        wanted = select(*table.c[columns]) if columns else select(table)
        with one_moment(self._cluster.database) as db:
            return db.execute(wanted.where(table.c.tenant == self._home.trust().tenant)).all()

    def _agents(self, phase, release=None):
        command = python(agents.__file__, phase, self._cluster.url, release=release)
        return self._spawn(command, f"upgrade-{phase}")

    def _spawn(self, command, name):
        folder = self._cluster.folder
        return Process(self._cluster.stack, command, folder / f"{name}.log", cwd=folder).spawn()
