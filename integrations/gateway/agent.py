"""An agent's MCP client: what it supports, and the notifications that it gets between requests."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

from mcp import types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification

from .backlog import Backlog
from .exchanges import Context, Exchange, is_modern
from .permissions import ELICITATION, RESOURCES, SAMPLING, Permissions

_LEVELS = get_args(types.LoggingLevel)


@dataclass(frozen=True)
class Features:
    """What an upstream is told of the client, so that it behaves as it would with no gateway."""

    handshake: bool = False
    """Whether the client speaks a revision before 2026-07-28."""
    sampling: types.SamplingCapability | None = None
    elicitation: types.ElicitationCapability | None = None


# With no agent, an upstream should list every tool that it has for some client. The handshake
# comes first, because an older server logs a long error when it is asked for a newer revision.
ALL_FEATURES = Features(True, types.SamplingCapability(), types.ElicitationCapability())


@dataclass
class _Session:
    session: ServerSession
    uris: set[str] = field(default_factory=set)
    backlog: Backlog = field(default_factory=Backlog)

    async def send(self, notice: types.ServerNotification) -> None:
        await self.backlog.send(notice.method, partial(self.session.send_notification, notice))


class AgentClient:
    def __init__(
        self, permissions: Permissions, unsubscribe: Callable[[str], Awaitable[None]]
    ) -> None:
        self.permissions, self.features, self._unsubscribe = permissions, Features(), unsubscribe
        self.log_level: types.LoggingLevel = "debug"
        self._bus, self._sessions = InMemorySubscriptionBus(), dict[object, _Session]()
        self.listen = ListenHandler(self._bus)
        self.listening: list[str] = []
        """The resources of each open `subscriptions/listen` request."""

    def note(self, capabilities: types.ClientCapabilities | None, version: str) -> None:
        """Add a client's features. Several clients may share a token, so none is ever removed."""
        had, has = self.features, capabilities or types.ClientCapabilities()
        sampling, elicitation = map(self.permissions.offers, (SAMPLING, ELICITATION))
        self.features = Features(
            had.handshake or not is_modern(version),
            had.sampling or (has.sampling if sampling else None),
            had.elicitation or (has.elicitation if elicitation else None),
        )

    def subscriptions(self, context: Context) -> set[str]:
        """Return the resources that a request's session subscribes to, and remember the session."""
        connection = context.session._connection  # noqa: SLF001 - a handler has no other way to it
        if connection not in self._sessions:
            self._sessions[connection] = _Session(context.session)
            connection.exit_stack.push_async_callback(self._forget, connection)
        return self._sessions[connection].uris

    async def release(self, uris: Iterable[str]) -> None:
        """End the upstreams' subscription to each of these that the client no longer has."""
        for uri in uris:
            wanted = (self.listening, *(it.uris for it in self._sessions.values()))
            if not any(uri in each for each in wanted):
                await self._unsubscribe(uri)

    async def _forget(self, connection: object) -> None:
        await self.release(self._sessions.pop(connection).uris)

    async def publish(self, event: ServerEvent) -> None:
        sessions = list(self._sessions.values())
        if isinstance(event, ResourceUpdated):
            await self.permissions.confirm()
            if not self.permissions.permits(RESOURCES, event.uri):
                return
            sessions = [it for it in sessions if event.uri.startswith(tuple(it.uris))]
        await self._bus.publish(event)
        await _send(event_to_notification(event, {}), sessions)

    async def notify(self, notice: types.ServerNotification, exchange: Exchange | None) -> None:
        """Send a notification with the request that it belongs to, or else to every session."""
        if isinstance(notice, types.LoggingMessageNotification):
            least = self.level_for(exchange)
            if least is None or _LEVELS.index(notice.params.level) < _LEVELS.index(least):
                return
        await (exchange.notify(notice) if exchange else _send(notice, [*self._sessions.values()]))

    def level_for(self, exchange: Exchange | None) -> types.LoggingLevel | None:
        """Return the lowest level of log message that the client wants, if it wants any."""
        if exchange is None or not is_modern(exchange.context.protocol_version):
            return self.log_level
        level = dict(exchange.context.meta or {}).get(types.LOG_LEVEL_META_KEY)
        return next((each for each in _LEVELS if each == level), None)


async def _send(notification: types.ServerNotification, sessions: list[_Session]) -> None:
    """Send to all at once, so that a session which has stopped reading delays no other."""
    await asyncio.gather(*(each.send(notification) for each in sessions))
