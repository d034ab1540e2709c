"""A handle on one action, for those who approve it or settle it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core.authority.refusals import Refused
from ..core.base.model import digest_of
from ..core.crypto.attachments import Attachment
from ..core.redaction.filter import redacted
from ..core.state.action import ActionRecord, ActionState
from ..core.views.replies import ActionAttachments
from ._transport.connection import Connection
from ._transport.remote import content_of
from .errors import Unreachable
from .values import result_json


class Action:
    """An action as it was when last read."""

    def __init__(self, connection: Connection, status: ActionRecord) -> None:
        self._connection = connection
        self.status = status

    def __repr__(self) -> str:
        return f"<Action {self.id} {self.status.terms.capability} {self.state}>"

    @property
    def id(self) -> str:
        return self.status.id

    @property
    def state(self) -> ActionState:
        return self.status.state

    async def refresh(self) -> None:
        self.status = await self._connection.get(ActionRecord, f"/v1/actions/{self.id}")

    async def wait(self, *, timeout: float | None = None) -> None:
        """Wait while it waits for approval. Raises `TimeoutError` after `timeout` seconds."""
        path, waiting = f"/v1/actions/{self.id}", ActionState.WAITING
        async with asyncio.timeout(timeout):
            while self.state is waiting:
                self.status = await self._connection.get(ActionRecord, path, unless=waiting)

    async def arguments(self) -> dict[str, Any]:
        """The call's exact arguments, checked against the digest that an approval covers."""
        found = (await self._attachments()).arguments
        arguments: dict[str, Any] = content_of(found, self.status.terms.arguments, "arguments")
        return arguments

    async def result(self) -> Any:
        """The recorded result, or None."""
        if self.status.result is None:
            return None
        return content_of((await self._attachments()).result, self.status.result, "result")

    async def approve(self, *, key: str | None = None) -> None:
        """Approve exactly `status.terms` with those arguments, to be run once."""
        seen = {"digest": digest_of(self.status.terms), "policy": self.status.ruling.policy}
        await self._step("approve_action", key, **seen)

    async def deny(self, reason: str, *, key: str | None = None) -> None:
        await self._step("deny_action", key, reason=reason)

    async def settle(
        self,
        *,
        done: bool,
        result: Any = None,
        used: Mapping[str, Any] | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> None:
        """Say what became of it. If it was not done, its budget returns and it may run again.

        If it was, a retry of the call gets `result`. `used` is for less than was reserved.
        """
        kept = (
            (Attachment.salted(redacted(result_json(result))),)
            if done or result is not None
            else ()
        )
        await self._step(
            "settle",
            key,
            *kept,
            outcome="done" if done else "not_done",
            result=kept[0].digest if kept else None,
            used=used,
            reason=reason,
        )

    async def _attachments(self) -> ActionAttachments:
        return await self._connection.get(ActionAttachments, f"/v1/actions/{self.id}/attachments")

    async def _step(
        self, verb: str, key: str | None, *attachments: Attachment, **fields: Any
    ) -> None:
        named: dict[str, Any] = {"link": self.status.link, "action": self.id}
        said = await self._connection.apply(
            self._connection.signer.command(verb, attachments, key, **named, **fields)
        )
        if said.action:
            self.status = said.action
        else:
            with suppress(Refused, Unreachable):  # it has applied, and the caller must learn so
                await self.refresh()
