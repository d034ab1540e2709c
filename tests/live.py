"""The real service in the test's process: a Temporal server, the worker and the API."""

import asyncio
import secrets
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace

import httpx2
from temporalio.client import Client as TemporalClient

from handoff_workbench.api.tenants import bootstrap_tenant
from handoff_workbench.client import Client
from handoff_workbench.client._local.files import write_file
from handoff_workbench.client._local.home import Home
from handoff_workbench.client._local.key_files import write_key
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.ledger import Ledger
from handoff_workbench.service.components import Dependencies, running_api, running_worker
from handoff_workbench.service.serving import listen
from handoff_workbench.service.settings import Settings
from handoff_workbench.service.temporal_client import connect

from .tenant import KEYRING, SERVICE, Tenant, batch_of


@asynccontextmanager
async def serving(address, place, own_queue=False, **settings):
    queue = {"task_queue": secrets.token_hex(4)} if own_queue else {}
    settings = Settings.model_construct(**{"reconcile_every": 0} | queue | settings)
    with closing(Ledger(place)) as ledger:
        deps = Dependencies(settings, ledger, "nobody", KEYRING, await connect(address, settings))
        async with Service(deps, place, address).running() as service:
            yield service


class Service:
    def __init__(self, deps, path, address):
        self.deps, self.path, self.address = deps, path, address
        self.url = self.outside = None
        self._worker = AsyncExitStack()

    async def start_worker(self, **options):
        await self._worker.enter_async_context(running_worker(self.deps, **options))

    async def stop_worker(self):
        await self._worker.aclose()
        await asyncio.sleep(0.5)  # or a task may still go to its last poll, and wait out a timeout

    @asynccontextmanager
    async def running(self):
        self.outside = await TemporalClient.connect(self.address)  # as anyone else would connect
        await self.start_worker()
        try:
            async with self.another_api() as self.url:
                yield self
        finally:
            await self.stop_worker()

    @asynccontextmanager
    async def tenant(self, home):
        live = Live(self, await Tenant.bootstrap(self.deps.ledger, self.path), home)
        async with live.stack:
            yield live
        await asyncio.to_thread(live.tenant.check)

    @asynccontextmanager
    async def another_api(self, port=0, temporal=None, tenant=None, **settings):
        deps = replace(
            self.deps,
            settings=self.deps.settings.model_copy(update=settings),
            temporal=temporal or self.deps.temporal,
            tenant=tenant or self.deps.tenant,
        )
        with listen(port) as listener:
            async with running_api(deps, listener) as url:
                yield url


class Live:
    """One test's tenant on the running service."""

    def __init__(self, service, tenant, folder):
        self.service, self.tenant, self.home = service, tenant, Home(folder)
        self.stack = AsyncExitStack()
        tenant.shares_ledger = True
        self.http = httpx2.AsyncClient(base_url=service.url, timeout=30)
        self.stack.push_async_callback(self.http.aclose)
        write_file(self.home.trust_file, tenant.trust.text())
        for name, signer in tenant.signers.items():
            write_key(self.home.key_file(name), name, signer.key)

    def client(self, name, **options):
        client = Client(name, **({"url": self.service.url, "home": self.home.path} | options))
        self.stack.push_async_callback(client.close)
        return client

    @property
    def settings(self):
        """Return the environment with which another process uses this tenant."""
        return {"HANDOFF_URL": self.service.url, "HANDOFF_HOME": str(self.home.path)}

    async def web_ui(self, **settings):
        """Start another API and return its origin. Its sandboxes use this tenant's service keys."""
        serving = self.service.another_api(tenant=self.tenant.name, **settings)
        return (await self.stack.enter_async_context(serving)).replace("127.0.0.1", "localhost")

    async def bare_tenant(self):
        """Create another tenant with only its admin, in a home of its own."""
        tenant = Tenant(self.tenant.ledger, self.tenant.path)
        tenant.home = Home(self.home.path / tenant.name)
        admin = Signer(tenant.name, "admin", tenant.home.ensure_key("admin"))
        write_file(
            tenant.home.trust_file,
            (await bootstrap_tenant(tenant.ledger, admin, SERVICE.public)).text(),
        )
        self.stack.callback(tenant.check)
        return tenant

    async def post(self, *commands, url=""):
        return await self.http.post(f"{url}/v1/commands", content=Request(commands=commands).text())

    async def do(self, command):
        response = await self.post(command)
        assert response.status_code == 200, response.text
        return await self.tenant.get(response.json()["outcomes"][0]["subject"])

    async def bearer(self, name):
        return {"Authorization": f"Bearer {await self.client(name).token()}"}

    async def get(self, name, path, **query):
        return await self.http.get(path, params=query, headers=await self.bearer(name))

    async def signal(self, *commands, name=None):
        """Send the commands straight to Temporal, bypassing the API."""
        batch = batch_of(*commands)
        return await self.service.outside.start_workflow(
            "Handoff",
            id=batch.first.routing_key,
            task_queue=self.service.deps.settings.task_queue,
            start_signal=name or batch.verbs,
            start_signal_args=[batch.request.plain()],
        )

    def workflow(self, handoff):
        return self.service.outside.get_workflow_handle(handoff.id)

    async def reaches(self, handoff, state):
        async def reached():
            now = await self.tenant.get(handoff.id)
            return now if now and now.state == state else None

        return await eventually(reached)


async def eventually(probe):
    async with asyncio.timeout(60):
        while not (result := await probe()):  # noqa: ASYNC110 - we watch another process
            await asyncio.sleep(0.03)
    return result
