"""What all the handles of one client share."""

from functools import cached_property

from ..core.trust import Trust
from .connection import Connection
from .guard.background import Background
from .signer import Signer


class Session:
    def __init__(self, connection: Connection, trust: Trust) -> None:
        self.connection = connection
        self.trust = trust

    @property
    def signer(self) -> Signer:
        return self.connection.signer

    @cached_property
    def background(self) -> Background:
        return Background(self.connection.twin())

    async def aclose(self) -> None:
        if "background" in vars(self):
            await vars(self).pop("background").aclose()
        await self.connection.aclose()
