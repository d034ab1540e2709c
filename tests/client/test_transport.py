"""The client's HTTP transport, against small servers of the test's own."""

import asyncio
import socket
import ssl
import threading
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from handoff_workbench.client import Unreachable
from handoff_workbench.client.connection import Connection
from handoff_workbench.client.transport import DirectTransport
from handoff_workbench.core.replies import Health

BODY = b'{"status":"ok"}'
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 15\r\n\r\n" + BODY
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@asynccontextmanager
async def answering(*parts, then_close=False, tls=None):
    """Gives its address, and for each connection the requests that came on it."""
    connections, handlers = [], []

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        connections.append(requests := [])
        try:
            while not (then_close and requests):
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                for part in parts:
                    writer.write(part)
                    await writer.drain()
                    await asyncio.sleep(0)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        port = server.sockets[0].getsockname()[1]
        yield (f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"), connections
        await asyncio.wait_for(asyncio.gather(*handlers), 30)  # so no socket was left open


def direct(timeout=30):
    return httpx2.AsyncClient(transport=DirectTransport(None), timeout=timeout)


@pytest.mark.parametrize(
    ("parts", "then_close", "sockets"),
    [
        ([OK], False, 1),
        ([bytes([each]) for each in OK], False, 1),
        ([b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", OK], False, 1),
        ([CHUNKED, b"f\r\n" + BODY + b"\r\n", b"0\r\nLink: </a>\r\n\r\n"], False, 1),
        ([b"HTTP/1.0 200 OK\r\n\r\n", BODY], True, 3),
        ([OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")], False, 3),
        ([OK + OK.replace(b"ok", b"no")], False, 3),
    ],
)
async def test_each_request_gets_its_own_whole_answer(parts, then_close, sockets):
    async with answering(*parts, then_close=then_close) as (url, connections), direct() as http:
        for _ in range(3):
            response = await http.get(url)
            assert (response.status_code, response.content) == (200, BODY)
            assert "link" not in response.headers
        assert len(connections) == sockets


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        OK[:20],
        OK[:-1],
        CHUNKED + b"2\r\nab\r\n",
        b"SSH-2.0\r\n",
        OK[:17] + b"A: b\r\n" * 10**5,
    ],
    ids=["nothing", "half a head", "half a body", "no last chunk", "not HTTP", "endless head"],
)
async def test_an_answer_that_is_cut_short_or_malformed_is_an_error(answer):
    async with answering(answer, then_close=True) as (url, _), direct() as http:
        with pytest.raises(httpx2.TransportError):
            await http.get(url)


async def test_a_large_answer_is_not_buffered_ahead_of_its_reader():
    size = 20 * 2**20
    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size
    async with answering(head, b"x" * size) as (url, connections), direct() as http:
        async with http.stream("GET", url) as response:
            await asyncio.sleep(0.2)
            chunks = [len(each) async for each in response.aiter_raw()]
        assert sum(chunks) == size
        assert max(chunks) < 2 * 2**20
        assert len((await http.get(url)).content) == size
        assert len(connections) == 1


async def test_silence_and_cancelling_give_up_the_connection():
    async with answering(OK[:-1]) as (url, connections), direct() as http:
        with pytest.raises(httpx2.ReadTimeout):
            await http.get(url, timeout=httpx2.Timeout(0.05, connect=30))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(http.get(url), 0.3)
        async with http.stream("GET", url) as response:
            assert response.status_code == 200
        assert list(map(len, connections)) == [1, 1, 1]


async def test_a_connection_that_closed_while_the_loop_was_blocked_is_not_used():
    may_close, closed = threading.Event(), threading.Event()

    def serve(listener):
        for _ in range(2):
            with listener.accept()[0] as peer:
                peer.recv(10_000)
                peer.sendall(OK)
                may_close.wait(30)
            closed.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        serving = asyncio.create_task(asyncio.to_thread(serve, listener))
        async with direct() as http:
            for _ in range(2):
                response = await http.get(f"http://127.0.0.1:{listener.getsockname()[1]}")
                assert response.content == BODY
                may_close.set()
                closed.wait(30)
        await serving


async def test_a_line_break_in_a_header_is_not_sent():
    async with answering(OK) as (url, connections), direct() as http:
        with pytest.raises(httpx2.LocalProtocolError):
            await http.get(url, headers={"Authorization": "Bearer a\r\nOther: b"})
        assert connections == []


async def health(url):
    connection = Connection(url, signer=None, timeout=0)
    try:
        return (await connection.ask(Health, "/healthz")).status
    finally:
        await connection.aclose()


async def test_a_certificate_must_be_trusted_and_name_the_host(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "server.pem").write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    async with answering(OK, tls=tls) as (url, _):
        with pytest.raises(Unreachable, match="is not trusted"):
            await health(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert await health(url) == "ok"
        with pytest.raises(Unreachable, match="is not trusted"):
            await health(url.replace("localhost", "127.0.0.1"))


async def test_a_proxy_from_the_environment_is_used_except_for_loopback(monkeypatch):
    async with answering(OK) as (proxy, proxied), answering(OK) as (url, reached):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert await health(url) == "ok"
        assert (len(proxied), len(reached)) == (0, 1)
        # The same server, by a spelling of its address that does not count as loopback.
        other = url.replace("127.0.0.1", "127.1")
        assert await health(other) == "ok"
        assert (len(proxied), len(reached)) == (1, 1)
