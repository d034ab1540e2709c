"""A client that reads as usual, and stops at its first write."""

from copy import copy
from typing import NoReturn

from ..core.batch import Batch, SignedCommand, open_request
from .client import Client
from .connection import Connection, checked_request


class Unsent(Exception):
    def __init__(self, batch: Batch, url: str) -> None:
        self.batch, self.url = batch, url


class Withholding(Connection):
    async def send(self, *commands: SignedCommand) -> NoReturn:
        raise Unsent(open_request(checked_request(commands)), self.url)


def withholding(client: Client) -> Client:
    """Its writes raise `Unsent`. It borrows the connections of `client`, so close only that."""
    twin = copy(client)
    twin._session = copy(client._session)
    twin._connection = twin._session.connection = Withholding.__new__(Withholding)
    vars(twin._connection).update(vars(client._connection))
    return twin
