"""Listen on a port, serve HTTP, and run until a signal stops the process."""

import asyncio
import errno
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.loops.auto import auto_loop_factory

from ..monitoring.logs import CountingHandler
from ..monitoring.open_files import file_limit, raise_file_limit
from .connections import Connections
from .errors import CannotRun
from .temporal_server import LOOPBACK

R = TypeVar("R")


def listen(port: int, host: str = LOOPBACK, setting: str = "--port, or 0 for any") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=":" in host
        )
    except (OSError, ValueError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        why = "is in use" if in_use else "cannot be used by you"
        raise CannotRun(f"Port {port} {why}. Choose another with {setting}.") from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


@asynccontextmanager
async def http_server(
    app: ASGIApp, listener: socket.socket, proxies: Sequence[str] = (), lifespan: bool = False
) -> AsyncIterator[None]:
    """Serve `app`. Each scope has the event `stopping`, at which an endless stream should end."""
    stopping = asyncio.Event()
    connections = Connections(file_limit() * 3 // 4)  # the rest is for the ledger and Temporal
    config = uvicorn.Config(
        lambda scope, receive, send: app({**scope, "stopping": stopping}, receive, send),
        http=connections.protocol(),
        interface="asgi3",
        lifespan="on" if lifespan else "off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=list(proxies),
        timeout_graceful_shutdown=5,
    )
    server = _Server(config, connections)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        stopping.set()
        server.should_exit = True
        await serving


def run_until_stopped(
    work: Coroutine[Any, Any, R], quiet_clients: bool = True, is_service: bool = False
) -> R | None:
    """Run `work`. Ctrl-C or SIGTERM cancels it only once, so that its clean-up can finish."""

    async def run() -> R | None:
        task = asyncio.ensure_future(work)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            with suppress(AttributeError, NotImplementedError):  # Windows has only Ctrl-C
                number, loop = getattr(signal, name), task.get_loop()
                if name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
                    loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            return await task
        return None

    form, handler = "%(asctime)s %(levelname)s %(message)s", CountingHandler(sys.stderr)
    logging.basicConfig(level=logging.WARNING, format=form, handlers=[handler])
    if quiet_clients:  # clients in this process are scripted, and their warnings are expected
        logging.getLogger("handoff_workbench.client").setLevel(logging.ERROR)
    if is_service:  # other commands start the user's programs, which would inherit the limit
        raise_file_limit()
    with asyncio.Runner(loop_factory=auto_loop_factory() if is_service else None) as runner:
        return runner.run(run())


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, connections: Connections) -> None:
        super().__init__(config)
        self._connections = connections

    async def on_tick(self, counter: int) -> bool:
        self._connections.close_overdue()
        return await super().on_tick(counter)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process handles signals itself, to stop its components in order
