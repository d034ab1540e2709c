"""The running parts: the API and the worker, and what they both stand on."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from temporalio.client import Client
from temporalio.service import GrpcCompression, PayloadLimitsConfig, RPCError

from ...activities import Engine
from ...api import Service, build_app
from ...api.rate import RateLimit
from ...core.service_keys import Keyring
from ...core.text import visible
from ...ledger import Ledger
from ...web import Site, with_pages
from ...worker import Follower, Sequencer, build_worker, register_search_attributes
from ...workflows import DATA_CONVERTER
from .errors import CannotRun
from .founding import TENANT
from .serving import http_server, url_of
from .settings import Settings


@dataclass(frozen=True)
class Footing:
    settings: Settings
    ledger: Ledger
    keyring: Keyring
    temporal: Client
    temporal_ui: str | None = None
    tenant: str = TENANT


async def connect(address: str, settings: Settings) -> Client:
    try:
        temporal = await Client.connect(
            address,
            namespace=settings.temporal_namespace,
            data_converter=DATA_CONVERTER,
            payload_limits=PayloadLimitsConfig(payloads_warn_size=0),  # we keep to our own
            grpc_compression=GrpcCompression.NONE,  # signatures and keys do not compress
        )
        await register_search_attributes(temporal)
    except (RuntimeError, ValueError, RPCError) as error:
        raise CannotRun(
            f"Cannot use Temporal at {visible(address)}: {visible(str(error))[:200]}\n"
            "Check HANDOFF_TEMPORAL_ADDRESS and HANDOFF_TEMPORAL_NAMESPACE."
        ) from None
    return temporal


@asynccontextmanager
async def running_worker(footing: Footing, **options: int) -> AsyncIterator[None]:
    queue = footing.settings.task_queue
    async with (
        aclosing(_engine(footing.settings)) as engine,
        build_worker(footing.temporal, queue, footing.ledger, footing.keyring, engine, **options),
    ):
        loops = (
            Follower(footing.temporal, queue, footing.ledger),
            Sequencer(footing.ledger, footing.keyring),
        )
        running = [asyncio.create_task(each.run()) for each in loops]
        try:
            yield
        finally:
            for each in running:
                each.cancel()


@asynccontextmanager
async def running_api(footing: Footing, listener: socket.socket) -> AsyncIterator[str]:
    """With the pages. Yields the API's address once it answers."""
    settings, port = footing.settings, listener.getsockname()[1]
    service = Service(
        ledger=footing.ledger,
        temporal=footing.temporal,
        task_queue=settings.task_queue,
        keyring=footing.keyring,
        engine=_engine(settings),
        rate=RateLimit(settings.rate_limit),
        patience=settings.patience,
        origin=pages_at(settings, port),
    )
    url = url_of(listener)
    async with AsyncExitStack() as pages:
        app = await pages.enter_async_context(with_pages(_site(footing, service, url)))
        behind_a_proxy = settings.public_url is not None  # which then says who asks
        async with aclosing(service.engine), http_server(app, listener, behind_a_proxy):
            try:
                yield url
            finally:
                await pages.aclose()  # first, since a sandbox's cast needs the API in order to stop
                service.close()


def pages_at(settings: Settings, port: int) -> str:
    """By name, since no browser makes a passkey for an IP address."""
    return settings.public_url or f"http://localhost:{port}".removesuffix(":80")


def _site(footing: Footing, service: Service, url: str) -> Site:
    settings = footing.settings
    ui = footing.temporal_ui or str(settings.temporal_ui or "").rstrip("/")
    workflows = f"{ui}/namespaces/{quote(settings.temporal_namespace)}/workflows"
    usual_life = timedelta(minutes=30) if settings.public_demo else timedelta(hours=4)
    return Site(
        service=service,
        api=build_app(service),
        api_url=url,
        tenant=footing.tenant,
        workflows_url=workflows if ui and not settings.public_demo else None,
        is_public_demo=settings.public_demo,
        most_sandboxes=settings.sandboxes,
        sandbox_life=settings.sandbox_life or usual_life,
    )


def _engine(settings: Settings) -> Engine:
    url, token = settings.opa_url, settings.opa_token
    secret = token.get_secret_value() if token else None
    return Engine(str(url) if url else None, settings.opa_timeout, secret)
