"""A handle on one action, for approving, denying or settling it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core.authority.refusals import Refused
from ..core.state.action import ActionRecord, ActionState
from ..core.views.replies import ActionAttachments
from . import commands
from ._transport.connection import Connection
from ._transport.records import content_of
from ._transport.signer import CommandDraft
from .errors import Unreachable
from .lookups import next_state


class Action:
    """One tool call that a guard has recorded with the service. `status` is as last read."""

    def __init__(self, connection: Connection, status: ActionRecord) -> None:
        self._connection = connection
        self.status = status

    def __repr__(self) -> str:
        return f"<Action {self.id} {self.status.terms.capability} {self.state}>"

    @property
    def id(self) -> str:
        """The action's id."""
        return self.status.id

    @property
    def state(self) -> ActionState:
        """The action's state when it was last read."""
        return self.status.state

    async def refresh(self) -> None:
        """Read `status` from the service again."""
        self.status = await self._connection.get(ActionRecord, f"/v1/actions/{self.id}")

    async def wait(self, *, timeout: float | None = None) -> None:
        """Wait until the action is not awaiting approval, or raise `TimeoutError` at `timeout`."""
        async with asyncio.timeout(timeout):
            if self.state is ActionState.WAITING:
                self.status = await next_state(self._connection, self.status)

    async def arguments(self) -> dict[str, Any]:
        """Return the call's arguments, checked against the digest that an approval covers."""
        found = (await self._attachments()).arguments
        arguments: dict[str, Any] = content_of(found, self.status.terms.arguments, "arguments")
        return arguments

    async def result(self) -> Any:
        """Return the recorded result, or None if there is none."""
        if self.status.result is None:
            return None
        return content_of((await self._attachments()).result, self.status.result, "result")

    async def approve(self, *, key: str | None = None) -> None:
        """Approve one run of exactly `status.terms`, which include the arguments' digest."""
        await self._send(commands.approve_action(self.status, key))

    async def deny(self, reason: str, *, key: str | None = None) -> None:
        """As an approver, deny the action, so that the tool does not run."""
        await self._send(commands.action_step(self.status, "deny_action", key=key, reason=reason))

    async def settle(
        self,
        *,
        done: bool,
        result: Any = None,
        used: Mapping[str, Any] | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> None:
        """Record whether the action happened.

        If it is `done`, a retry of the call gets `result`, and `used` can report less than was
        reserved. If not, its budget is released and it may run again.
        """
        await self._send(commands.settle(self.status, done, result, used, reason, key))

    async def _attachments(self) -> ActionAttachments:
        return await self._connection.get(ActionAttachments, f"/v1/actions/{self.id}/attachments")

    async def _send(self, draft: CommandDraft) -> None:
        reply = await self._connection.apply(self._connection.signer.sign(draft))
        if reply.action:
            self.status = reply.action
        else:
            with suppress(Refused, Unreachable):  # a failed read must not hide that it applied
                await self.refresh()
