"""One request of an agent, and what the upstream sends it meanwhile: progress, logs, questions."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel

from .backlog import Backlog

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Context = ServerRequestContext[Any, Any]
Question = types.CreateMessageRequest | types.ElicitRequest

CURRENT: ContextVar["Exchange | None"] = ContextVar("exchange", default=None)
_MAX_PAUSED = 32
_KEY = "question"


def is_modern(version: str) -> bool:
    """Return whether this revision has no sessions, and no requests from the server."""
    return version in MODERN_PROTOCOL_VERSIONS


def session_of(context: Context) -> str:
    """Return the id of a request's session, which is empty over stdio and if it has none."""
    return str(context.request.headers.get("Mcp-Session-Id", "")) if context.request else ""


class Exchange:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.questions = asyncio.Queue[tuple[Question, asyncio.Future[Any]]]()
        self.ended = asyncio.get_running_loop().create_future()
        self._backlog = Backlog()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        token = CURRENT.set(self)
        try:
            result = await work()
            await self._backlog.flush()  # the result must not overtake a notification
            return result
        finally:
            self.ended.set_result(None)
            CURRENT.reset(token)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self._backlog.send(
            "notifications/progress",
            lambda: self.context.session.report_progress(progress, total, message),
        )

    async def notify(self, notification: types.ServerNotification) -> None:
        await self._backlog.send(
            notification.method,
            lambda: self.context.session.send_notification(notification, self.context.request_id),
        )

    async def ask(self, question: Question, kind: type[M]) -> M:
        """Put a question to the agent's client. Give up if its request ends first."""
        answer: asyncio.Future[Any]
        if is_modern(self.context.protocol_version):
            answer = asyncio.Future()
            self.questions.put_nowait((question, answer))
        else:
            related = ServerMessageMetadata(related_request_id=self.context.request_id)
            sending = self.context.session.send_request(question, kind, metadata=related)
            answer = asyncio.create_task(sending)
        try:
            await asyncio.wait([answer, self.ended], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done() or answer.result() is None:
                raise MCPError(types.INVALID_REQUEST, "The client did not answer.")
            return kind.model_validate(answer.result().model_dump(by_alias=True))
        finally:
            answer.cancel()


class PausedRequests:
    """Requests whose client must answer a question, on a revision where it does so by a retry.

    The upstream's call stays open meanwhile, so the guard sees a single call.
    """

    def __init__(self) -> None:
        self._paused: dict[str, tuple[Exchange, asyncio.Task[Any], asyncio.Future[Any]]] = {}

    def close(self) -> None:
        for _, task, _ in self._paused.values():
            task.cancel()

    async def serve(
        self, context: Context, params: Any, work: Callable[[], Coroutine[Any, Any, T]]
    ) -> T | types.InputRequiredResult:
        if params.request_state is None:
            exchange = Exchange(context)
            return await self._outcome(exchange, asyncio.create_task(exchange.run(work)))
        if params.request_state not in self._paused:
            raise MCPError(types.INVALID_PARAMS, "This requestState is unknown, or was used.")
        exchange, task, answer = self._paused.pop(params.request_state)
        exchange.context = context
        if not answer.done():
            answer.set_result((params.input_responses or {}).get(_KEY))
        return await self._outcome(exchange, task)

    async def _outcome(
        self, exchange: Exchange, task: asyncio.Task[T]
    ) -> T | types.InputRequiredResult:
        asking = asyncio.create_task(exchange.questions.get())
        try:
            await asyncio.wait([task, asking], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            asking.cancel()
        if task.done():
            return task.result()
        (question, answer), state = asking.result(), secrets.token_urlsafe(16)
        self._paused[state] = (exchange, task, answer)
        if len(self._paused) > _MAX_PAUSED:
            self._paused.pop(next(iter(self._paused)))[1].cancel()
        return types.InputRequiredResult(input_requests={_KEY: question}, request_state=state)
