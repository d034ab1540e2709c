"""The running parts: the API and the worker, and what they both stand on."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass

import uvicorn
from temporalio.client import Client
from temporalio.service import GrpcCompression, PayloadLimitsConfig, RPCError

from ...activities import Engine
from ...api import Service, build_app
from ...api.rate import RateLimit
from ...core.service_keys import Keyring
from ...core.text import visible
from ...ledger import Ledger
from ...worker import Follower, Sequencer, build_worker, register_search_attributes
from ...workflows import DATA_CONVERTER
from .errors import CannotRun
from .settings import Settings
from .temporal_server import LOOPBACK


@dataclass(frozen=True)
class Footing:
    settings: Settings
    ledger: Ledger
    keyring: Keyring
    temporal: Client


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


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=1024)
    except OSError as error:
        why = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used by you"
        raise CannotRun(f"Port {port} {why}. Choose another with --port, or 0 for any.") from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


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
    """Yields the API's address once it answers."""
    settings = footing.settings
    service = Service(
        ledger=footing.ledger,
        temporal=footing.temporal,
        task_queue=settings.task_queue,
        keyring=footing.keyring,
        engine=_engine(settings),
        rate=RateLimit(settings.rate_limit),
        patience=settings.patience,
    )
    config = uvicorn.Config(
        build_app(service),
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    finally:
        service.close()
        server.should_exit = True
        await serving
        await service.engine.aclose()


def _engine(settings: Settings) -> Engine:
    url, token = settings.opa_url, settings.opa_token
    secret = token.get_secret_value() if token else None
    return Engine(str(url) if url else None, settings.opa_timeout, secret)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals are for the whole process, which stops its parts in order
