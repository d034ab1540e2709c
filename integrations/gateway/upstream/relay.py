"""Pass on to the agent what an upstream sends by itself: notifications, and its own requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from mcp import Client as McpClient
from mcp import MCPError, types
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged, event_from_wire
from pydantic import BaseModel

from ....client._transport.clock import awake_timeout
from ....core.base.errors import HandoffError
from ....core.redaction.filter import redact_known
from ..agent import ALL_FEATURES, AgentClient, Features
from ..credentials import redact_message
from ..exchanges import CURRENT, Exchange, Question, is_modern
from ..permissions import ELICITATION, SAMPLING

M = TypeVar("M", bound=BaseModel)

_ANSWER_SECONDS = 600
# Anything else in `_meta` would be input to the tool that no binding checks.
_FORWARDED_META = ("traceparent", "tracestate")
_PASSED_ON = (types.LoggingMessageNotification, types.ElicitCompleteNotification)


class Relay:
    def __init__(
        self, name: str, agent: AgentClient | None, secrets: set[str], outdated: Callable[[], None]
    ) -> None:
        """`outdated` is called when the upstream's tools have changed."""
        self._name, self._agent, self._secrets, self._outdated = name, agent, secrets, outdated
        self._running: list[Exchange] = []

    @property
    def features(self) -> Features:
        return self._agent.features if self._agent else ALL_FEATURES

    def client_options(self) -> dict[str, Any]:
        """Return the options of the SDK's client. Roots are left out: they would widen a server."""
        it = self.features
        return {
            "message_handler": self._notified,
            "sampling_callback": it.sampling and self._sample,
            "sampling_capabilities": it.sampling,
            "elicitation_callback": it.elicitation and self._elicit,
            "elicitation_capabilities": it.elicitation,
        }

    @contextmanager
    def forwarding(self, client: McpClient) -> Iterator[Any]:
        """Note that the current request is at the upstream, and yield the `_meta` to send."""
        if (exchange := CURRENT.get()) is None or self._agent is None:
            yield None
            return
        given = dict(exchange.context.meta or {})
        meta = {key: given[key] for key in _FORWARDED_META if key in given}
        if is_modern(client.protocol_version) and (level := self._agent.level_for(exchange)):
            meta[types.LOG_LEVEL_META_KEY] = level
        self._running.append(exchange)
        try:
            yield meta or None
        finally:
            self._running.remove(exchange)

    def progress_callback(self) -> Any:
        """Return a callback for the current request. The SDK drops progress that is not wanted."""
        if (exchange := CURRENT.get()) is None:
            return None
        return lambda done, total, text: exchange.progress(
            done, total, redact_known(text, self._secrets)
        )

    async def publish(self, event: ServerEvent) -> None:
        if self._agent:
            await self._agent.publish(event)

    def _exchange(self) -> Exchange | None:
        """Return the request that a message belongs to. Over stdio, assume the latest one."""
        current = CURRENT.get()
        return current if current in self._running else next(reversed(self._running), None)

    async def _notified(self, message: types.ServerNotification | Exception) -> None:
        if isinstance(message, Exception) or self._agent is None:
            return
        message = redact_message(message, self._secrets)
        if event := event_from_wire(message.method, dict(message.params or {})):
            if isinstance(event, ToolsListChanged):
                self._outdated()
            await self.publish(event)
        elif isinstance(message, _PASSED_ON):
            await self._agent.notify(message, self._exchange())

    async def _sample(self, _: object, params: types.CreateMessageRequestParams) -> Any:
        kind = types.CreateMessageResultWithTools if params.tools else types.CreateMessageResult
        return await self._ask(SAMPLING, types.CreateMessageRequest(params=params), kind)

    async def _elicit(self, _: object, params: types.ElicitRequestParams) -> Any:
        return await self._ask(ELICITATION, types.ElicitRequest(params=params), types.ElicitResult)

    async def _ask(self, capability: str, question: Question, kind: type[M]) -> M | types.ErrorData:
        # Never pass on the client's own code: -32602 would look as if the tool had not run.
        refused = partial(types.ErrorData, code=types.INVALID_REQUEST)
        if (exchange := self._exchange()) is None or self._agent is None:
            return refused(message="The gateway relays this only during a request.")
        ask = partial(exchange.ask, redact_message(question, self._secrets), kind)
        try:
            async with awake_timeout(_ANSWER_SECONDS):
                return await self._agent.permissions.run(capability, self._name, ask)
        except (HandoffError, MCPError) as error:
            return refused(message=str(error))
        except (TimeoutError, ValueError):
            return refused(message="The client gave no valid answer.")
