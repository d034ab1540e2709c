"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from temporalio.client import Client

from ..activities import Engine
from ..core.keys import PrivateKey
from ..ledger import Ledger
from .rate import RateLimit


@dataclass
class Service:
    ledger: Ledger
    temporal: Client
    task_queue: str
    key: PrivateKey
    engine: Engine
    rate: RateLimit
    patience: float
    """How many seconds a request waits for an outcome before it is answered 202."""
    closing: bool = False

    def close(self) -> None:
        """End streams and waits, so that the server can stop. Clients pick up where they were."""
        self.closing = True
        self.ledger.wakeups.wake_all()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
