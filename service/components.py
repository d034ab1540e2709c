"""Start the API and the worker from the dependencies that they share."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from urllib.parse import quote, unquote, urlsplit

from temporalio.client import Client
from temporalio.service import RPCError, ServiceClient
from temporalio.worker import Worker

from ..activities import OpaClient
from ..activities.delivery import MailServer, NotificationSender
from ..api import Service, build_app
from ..api.admission import Admission
from ..api.rate import RateLimit
from ..core.identity.service_keys import Keyring
from ..ledger import Ledger
from ..monitoring.open_files import file_limit
from ..web import Site, web_app
from ..web.auth.oidc import Provider
from ..worker import Dispatcher, Reconciler, Sequencer, build_notifier, build_worker, upgrading
from ..worker.heartbeat import count_workers
from .readiness import Readiness
from .serving import http_server, url_of
from .settings import Settings, revealed
from .temporal_health import TemporalWatch

LEDGER_TIMEOUT = 12  # seconds: longer than a frozen process holds a lock, under an activity's 30

_log = logging.getLogger(__name__)
_PAUSE = 3  # seconds


@dataclass(frozen=True)
class Dependencies:
    settings: Settings
    ledger: Ledger
    tenant: str
    keyring: Keyring
    temporal: Client
    temporal_ui: str | None = None

    @cached_property
    def readiness(self) -> Readiness:
        queue = self.settings.task_queue
        return Readiness(self.ledger, self.tenant, self.keyring, self.temporal, queue)


@asynccontextmanager
async def relaying_wakeups(settings: Settings, ledger: Ledger) -> AsyncIterator[None]:
    if (address := revealed(settings.database_url)) is None:
        yield
        return
    from ..ledger.db.relay import relaying  # needs the postgres extra

    async with relaying(address, ledger.wakeups, ledger.shared_counts):
        yield


@asynccontextmanager
async def running_worker(deps: Dependencies, **options: int) -> AsyncIterator[None]:
    settings, temporal, ledger, keyring = deps.settings, deps.temporal, deps.ledger, deps.keyring
    queue = settings.task_queue
    reconciler = Reconciler(temporal, queue, ledger, settings.reconcile_every)
    watch = TemporalWatch(temporal, queue, reconciler.outage_ended)
    sender = NotificationSender(ledger, mail_server(settings))
    async with (
        aclosing(_opa_client(settings)) as opa,
        upgrading(temporal, queue, ledger),
        _polling(temporal, lambda it: build_worker(it, queue, ledger, keyring, opa, **options)),
        _polling(temporal, lambda it: build_notifier(it, queue, sender)),
    ):
        dispatcher = Dispatcher(temporal, queue, ledger, web_ui_url(settings))
        loops = [dispatcher.run, dispatcher.keep_tidy, Sequencer(ledger, keyring).run]
        loops += [watch.run, reconciler.run]
        running = [asyncio.create_task(_restart_on_error(each)) for each in loops]
        try:
            await _until_seen(temporal, queue)
            yield
        finally:
            for each in running:
                each.cancel()


@asynccontextmanager
async def _polling(temporal: Client, build: Callable[[Client], Worker]) -> AsyncIterator[None]:
    """Run a worker. The SDK ends one whose namespace or rights are gone, so then build another."""
    stopping, unused = asyncio.Event(), [build(temporal)]

    async def poll() -> None:
        while not stopping.is_set():
            try:
                async with unused.pop() if unused else build(await _reconnected(temporal)):
                    await stopping.wait()
            except Exception as error:
                cause = str(error).partition("Stack backtrace")[0].strip()
                _log.warning("A Temporal worker stopped and will restart: %s", cause)
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), _PAUSE)

    polling = asyncio.create_task(poll())
    try:
        yield
    finally:
        stopping.set()
        await polling


async def _reconnected(temporal: Client) -> Client:
    """Open another connection, since a worker that fails to start stays registered with its own."""
    config = temporal.config()
    config["service_client"] = await ServiceClient.connect(temporal.service_client.config)
    return Client(**config)


async def _until_seen(temporal: Client, task_queue: str) -> None:
    """Wait for the first heartbeat, so that a worker is ready once it says that it is running."""
    with suppress(TimeoutError, RPCError):
        async with asyncio.timeout(_PAUSE):
            while not await count_workers(temporal, task_queue):  # noqa: ASYNC110
                await asyncio.sleep(0.01)


async def _restart_on_error(loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await loop()
        except Exception:
            _log.exception("%s failed and will restart.", loop.__qualname__)
            await asyncio.sleep(_PAUSE)


@asynccontextmanager
async def running_api(deps: Dependencies, listener: socket.socket) -> AsyncIterator[str]:
    """Run the API and the web UI, and yield the API's URL."""
    settings, port = deps.settings, listener.getsockname()[1]
    service = Service(
        ledger=deps.ledger,
        temporal=deps.temporal,
        task_queue=settings.task_queue,
        keyring=deps.keyring,
        opa=_opa_client(settings),
        rate=RateLimit(settings.rate_limit, deps.ledger.shared_counts),
        outcome_wait=settings.outcome_wait,
        origin=web_ui_url(settings, port),
    )
    url = url_of(listener)
    async with AsyncExitStack() as web_ui:
        app = await web_ui.enter_async_context(web_app(_site(deps, service, url)))
        proxies = settings.trusted_proxies.split(",") if settings.public_url else []
        # Otherwise one caller's share of the requests could hold every connection.
        most_requests = min(settings.max_requests, file_limit())
        server = http_server(Admission(app, service, most_requests), listener, proxies)
        async with aclosing(service.opa), server:
            scrubbing = asyncio.create_task(_restart_on_error(deps.ledger.keep_scrubbing))
            try:
                yield url
            finally:
                scrubbing.cancel()
                await web_ui.aclose()  # first: a sandbox's participants need the API to stop
                service.close()


def web_ui_url(settings: Settings, port: int | None = None) -> str:
    """Return the web UI's URL. It has a host name because passkeys do not work for an IP."""
    return settings.public_url or f"http://localhost:{port or settings.port}".removesuffix(":80")


def _site(deps: Dependencies, service: Service, url: str) -> Site:
    settings = deps.settings
    ui = deps.temporal_ui or str(settings.temporal_ui or "").rstrip("/")
    ui = ui.replace("//127.0.0.1:", "//localhost:")  # or the browser would not send our cookie
    workflows = f"{ui}/namespaces/{quote(settings.temporal_namespace)}/workflows"
    usual_life = timedelta(minutes=30) if settings.public_demo else timedelta(hours=4)
    api = build_app(service)
    api.state.find_faults = deps.readiness.faults
    return Site(
        service=service,
        api=api,
        api_url=url,
        tenant=deps.tenant,
        provider=oidc_provider(settings),
        workflows_url=workflows if ui and not settings.public_demo else None,
        temporal_origin="://".join(urlsplit(ui)[:2]) if ui else None,
        is_public_demo=settings.public_demo,
        max_sandboxes=settings.max_sandboxes,
        sandbox_life=settings.sandbox_life or usual_life,
    )


def _opa_client(settings: Settings) -> OpaClient:
    url = str(settings.opa_url) if settings.opa_url else None
    return OpaClient(url, settings.opa_timeout, revealed(settings.opa_token))


def mail_server(settings: Settings) -> MailServer | None:
    if not (settings.smtp_url and settings.mail_from):
        return None
    url = urlsplit(settings.smtp_url.get_secret_value())
    tls_first = url.scheme == "smtps"
    port = url.port or (465 if tls_first else 587)
    user, password = (unquote(each or "") for each in (url.username, url.password))
    return MailServer(settings.mail_from, url.hostname or "", port, tls_first, user, password)


def oidc_provider(settings: Settings) -> Provider | None:
    if not (settings.oidc_issuer and settings.oidc_client_id):
        return None
    return Provider(
        settings.oidc_issuer,
        settings.oidc_client_id,
        revealed(settings.oidc_client_secret),
        settings.oidc_scopes,
        settings.oidc_groups_claim,
    )
