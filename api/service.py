"""The dependencies that the routes share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import Connection
from temporalio.client import Client

from ..activities import OpaClient
from ..core.identity.service_keys import Keyring, ServiceSigner
from ..ledger import Ledger, audit_log
from ..ledger.feed import Feed, page_topics, stream_topics
from ..ledger.lookups import SqlRecords
from .callers import Callers
from .exporting import Exports
from .rate import RateLimit
from .streams import StreamLimit


@dataclass
class Service:
    ledger: Ledger
    temporal: Client
    task_queue: str
    keyring: Keyring
    opa: OpaClient
    rate: RateLimit
    outcome_wait: float
    """How many seconds a request waits for an outcome before it is answered 202."""
    origin: str
    """The origin of the web UI."""
    callers: Callers = field(default_factory=Callers)
    exports: Exports = field(default_factory=Exports)
    closing: bool = False
    waiting: int = 0
    """The number of requests that are waiting for a command's outcome."""
    streams: StreamLimit = field(default_factory=StreamLimit)

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.ledger, stream_topics)

    @cached_property
    def page_feed(self) -> Feed:
        return Feed(self.ledger, page_topics)

    def signer(self, db: Connection, tenant: str) -> ServiceSigner:
        return self.keyring.signer(SqlRecords(db, tenant).service_keys())

    async def update_audit_log(self, tenant: str) -> None:
        """Add every acknowledged event to the audit log, even while no worker is running."""
        if await self.ledger.read(audit_log.lagging_tenants, tenant):
            await self.ledger.write(audit_log.sequence, tenant, self.keyring)

    def close(self) -> None:
        """End streams and waits, so that the server can stop. Clients resume where they were."""
        self.closing = True
        self.ledger.wakeups.wake_all()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
