"""A connection that reads as usual, and stops at its first write."""

from typing import NoReturn

from ..core.batch import Batch, SignedCommand, open_request
from .connection import Connection, checked_request


class Unsent(Exception):
    def __init__(self, batch: Batch, url: str) -> None:
        self.batch, self.url = batch, url


class Withholding(Connection):
    async def send(self, *commands: SignedCommand) -> NoReturn:
        raise Unsent(open_request(checked_request(commands)), self.url)
