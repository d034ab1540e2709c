"""HTTP/1.1 straight on asyncio, with llhttp as the parser.

httpx's own transport takes more CPU for a request than signing the command in it. This one sends
bodies that are in memory to one origin, and knows no proxies.
"""

import asyncio
import re
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import httptools
import httpx2

from ..core.hosts import LOOPBACK_HOSTS

_KEEP_ALIVE = 4  # seconds; the service closes an idle connection after 5
_HEAD_BYTES = 100_000
_UNREAD_BYTES = 2**20
_LINE_BREAK = re.compile(rb"[\0\r\n]")


class DirectTransport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._open: set[_Socket] = set()
        self._idle: deque[_Socket] = deque()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        message, timeouts = _head_of(request) + request.content, request.extensions["timeout"]
        it = self._reusable() or await self._connect(request.url, timeouts["connect"])
        reply = it.send(message, timeouts["read"])
        try:
            while not reply.status:
                await reply.progress()
        except BaseException:
            it.close()
            raise
        return httpx2.Response(reply.status, headers=reply.headers, stream=reply)

    async def aclose(self) -> None:
        for each in list(self._open):
            each.close()
        await asyncio.sleep(0)  # asyncio closes sockets in its next turn

    def _reusable(self) -> "_Socket | None":
        while self._idle and time.monotonic() > self._idle[0].idle_since + _KEEP_ALIVE:
            self._idle.popleft().close()
        while self._idle:
            if (it := self._idle.pop()).is_usable():
                return it
            it.close()
        return None

    async def _connect(self, url: httpx2.URL, seconds: float) -> "_Socket":
        host = url.raw_host.decode()
        try:
            async with asyncio.timeout(seconds):
                _, it = await asyncio.get_running_loop().create_connection(
                    lambda: _Socket(self._open, self._idle),
                    host,
                    url.port or (443 if self._tls else 80),
                    ssl=self._tls,
                    happy_eyeballs_delay=None if host in LOOPBACK_HOSTS else 0.25,
                )
        except TimeoutError:
            raise httpx2.ConnectTimeout("") from None
        except (ssl.SSLError, socket.gaierror) as error:
            raise httpx2.ConnectError(str(error)) from None
        except OSError as error:
            raise httpx2.ConnectError("All connection attempts failed") from error
        return it


class _Socket(asyncio.Protocol):
    """One connection, which carries one request at a time."""

    def __init__(self, open_: set["_Socket"], idle: deque["_Socket"]) -> None:
        self._open, self._idle = open_, idle
        self._reply: _Reply | None = None
        self.loop = asyncio.get_running_loop()
        self.idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._open.add(self)

    def data_received(self, data: bytes) -> None:
        if self._reply:
            self._reply.feed(data)
        else:  # it must not pass for the answer to the next request
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._open.discard(self)
        if self._reply:
            self._reply.end(error)

    def send(self, message: bytes, silence: float) -> "_Reply":
        self._reply = _Reply(self, silence)
        self.transport.write(message)
        return self._reply

    def release(self) -> None:
        self._reply, self.idle_since = None, time.monotonic()
        self._idle.append(self)

    def close(self) -> None:
        if self._reply:
            self._reply.end(ConnectionAbortedError("the connection was closed"))
        if self in self._open:
            self._open.discard(self)
            with suppress(RuntimeError):  # its loop has closed
                self.transport.abort()

    def is_usable(self) -> bool:
        if self.loop is not asyncio.get_running_loop() or self.transport.is_closing():
            return False
        # A loop that was blocked has not yet seen that the other side closed.
        descriptor = self.transport.get_extra_info("socket").fileno()
        if not hasattr(select, "poll"):
            return not select.select([descriptor], [], [], 0)[0]
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        return not poll.poll(0)


class _Reply(httpx2.AsyncByteStream):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, source: _Socket, silence: float) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self._source, self._silence = source, silence
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self._received = 0
        self._is_complete = self._keeps_alive = False
        self._error: httpx2.TransportError | None = None
        self._changed = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._body or not self._is_complete:
            if not self._body:
                await self.progress()
                continue
            chunk, self._body = bytes(self._body), bytearray()
            if len(chunk) > _UNREAD_BYTES and not self._source.transport.is_closing():
                self._source.transport.resume_reading()
            yield chunk

    async def aclose(self) -> None:
        self._parser = None  # it refers back to this
        is_drained = self._is_complete and not self._body and not self._error
        if is_drained and self._keeps_alive and not self._source.transport.get_write_buffer_size():
            self._source.release()
        else:
            self._source.close()

    async def progress(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        timer = self._source.loop.call_later(self._silence, self._fail, httpx2.ReadTimeout(""))
        try:
            await self._changed.wait()
        finally:
            timer.cancel()

    def feed(self, data: bytes) -> None:
        if self._error or self._parser is None:
            return
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(httpx2.RemoteProtocolError("what it sent is not HTTP"))
        if not self.status and self._received > _HEAD_BYTES:
            self._fail(httpx2.RemoteProtocolError("its headers are too long"))
        if len(self._body) > _UNREAD_BYTES:
            self._source.transport.pause_reading()
        self._changed.set()

    def end(self, error: Exception | None) -> None:
        names = {name.lower() for name, _ in self.headers}
        is_framed = names & {b"content-length", b"transfer-encoding"}
        if self.status and not (error or self._error or is_framed):
            self._is_complete = True
        self._fail(httpx2.ReadError(str(error or "it closed the connection before it answered")))

    def _fail(self, error: httpx2.TransportError) -> None:
        self._error = self._error or error
        self._changed.set()

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise httpx2.RemoteProtocolError("a second answer")  # which stops the parser
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else it is a trailer
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self.status, self._keeps_alive = status, self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._is_complete = bool(self.status)


def _head_of(request: httpx2.Request) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += [b"%b: %b" % each for each in request.headers.raw]
    if _LINE_BREAK.search(b"".join(lines)):
        raise httpx2.LocalProtocolError("a header holds a line break")
    return b"\r\n".join([*lines, b"", b""])
