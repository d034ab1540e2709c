"""Fake external servers that receive notices: a webhook receiver and a mail server."""

import asyncio
import email.policy
from contextlib import AsyncExitStack

from aiosmtpd.smtp import SMTP
from starlette.requests import Request
from starlette.responses import Response

from handoff_workbench.service.serving import http_server, listen
from handoff_workbench.service.temporal_server import free_ports

from .live import eventually


def free_port():
    return free_ports((0,))[0]


class Outside:
    """A fake server that keeps its port while it is down."""

    def __init__(self):
        self.port, self.got, self._running = free_port(), [], AsyncExitStack()

    async def down(self):
        await self._running.aclose()

    async def has(self, count):
        async def enough():
            return len(self.got) >= count

        await eventually(enough)
        return self.got[count - 1]


class Receiver(Outside):
    status, headers, hangs = 204, None, None

    def url(self, path="/hook"):
        return f"http://127.0.0.1:{self.port}{path}"

    async def up(self):
        listener = self._running.enter_context(listen(self.port))
        await self._running.enter_async_context(http_server(self._answer, listener))

    async def _answer(self, scope, receive, send):
        request = Request(scope, receive)
        request.sent = await request.body()
        self.got.append(request)
        if self.hangs:
            await self.hangs.wait()
        await Response(None, self.status, self.headers)(scope, receive, send)


class MailServer(Outside):
    async def up(self, **options):
        loop = asyncio.get_running_loop()
        server = await loop.create_server(
            lambda: SMTP(self, hostname="localhost", **options),
            "127.0.0.1",
            self.port,
        )
        self._running.callback(server.close)

    async def handle_DATA(self, server, session, envelope):  # noqa: N802 - aiosmtpd's name
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients, mail.raw = envelope.rcpt_tos, envelope.content
        self.got.append(mail)
        return "250 OK"
