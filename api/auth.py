"""Issuing read tokens, and authenticating a reader by one."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import APIRouter, BackgroundTasks, Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from ..core.authority.refusals import Refused
from ..core.base import limits
from ..core.base.encoding import parse_json
from ..core.base.model import Frozen
from ..core.crypto.envelope import Envelope, PayloadType, unverified
from ..core.crypto.keys import SigningKey
from ..core.protocol.authentication import authenticate, require_usable_key, require_valid
from ..core.protocol.commands import Signed
from ..core.protocol.tokens import issue_token, read_token, unauthenticated
from ..core.views.replies import Token
from ..ledger import lookups
from ..ledger.auth.sign_ins import note_token
from ..ledger.read.reader import Reader, reader_for
from .openapi import body_of
from .responses import documented, read_body, reply
from .service import Service, TheService

P = ParamSpec("P")
R = TypeVar("R")

router = APIRouter(tags=["Signing in"])
_bearer = HTTPBearer(auto_error=False, description="From `POST /v1/tokens` or `handoff token`.")


@router.post(
    "/v1/tokens", response_model=Token, responses=documented(413), openapi_extra=body_of(Envelope)
)
async def get_token(request: Request, service: TheService, after: BackgroundTasks) -> Response:
    """Exchange a signature for a read token.

    The payload is a `Signed`, of type `application/vnd.handoff-workbench.token-request.v1+json`.
    The token lasts until its `valid_until`, at most 15 minutes away, and permits no write.
    """
    envelope = Envelope.of(parse_json(await read_body(request, limits.TOKEN_REQUEST_BYTES)))
    asked = unverified(envelope, PayloadType.TOKEN_REQUEST, Signed.of)
    signer = await service.ledger.read(lookups.identity, asked.tenant, asked.signer)
    now = datetime.now(UTC)
    require_usable_key(authenticate(envelope, asked, signer), asked.signer_key, now)
    require_valid(asked, now, limits.TOKEN_VALIDITY)
    service.rate.count(asked.tenant, asked.signer)
    key = (await service.ledger.read(service.signer, asked.tenant)).log_key
    after.add_task(note_token, service.ledger, asked.tenant, asked.signer_key, now)
    service.callers.remember(token := issue_token(asked, key), asked)
    return reply(Token(token=token, valid_until=asked.valid_until))


async def reader_by_token(service: Service, token: str) -> Reader:
    return await service.ledger.read(authenticate_reader, service, _require_token(token))


def authenticate_reader(db: Connection, service: Service, token: str) -> Reader:
    def log_key_of(tenant: str) -> SigningKey | None:
        keys = lookups.service_keys(db, tenant)
        return service.keyring.signer(keys).log_key if keys else None

    try:
        reader = reader_for(db, read_token(token, log_key_of, datetime.now(UTC)))
    except Refused:
        service.callers.remember(token, None)  # a revoked key must not use its identity's share
        raise
    service.callers.remember(token, reader.token)
    return reader


@dataclass(frozen=True)
class Reading:
    """A request with a token that has not been checked yet."""

    service: Service
    token: str

    async def read(
        self,
        query: Callable[Concatenate[Connection, Reader, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Check the token and run the query in one transaction, counted as one request."""
        rate, reader = self.service.rate, None

        def work(db: Connection) -> R:
            nonlocal reader
            reader = authenticate_reader(db, self.service, self.token)
            rate.require_allowance(reader.tenant, reader.identity.name)
            return query(db, reader, *args, **kwargs)

        try:
            return await self.service.ledger.read(work)
        finally:
            if reader is not None:
                rate.count(reader.tenant, reader.identity.name)

    async def reply(
        self,
        query: Callable[Concatenate[Connection, Reader, P], Frozen],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Response:
        return reply(await self.read(query, *args, **kwargs))


async def _reading(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Reading:
    service: Service = request.app.state.service
    return Reading(service, _require_token(bearer.credentials if bearer else ""))


TheReading = Annotated[Reading, Depends(_reading)]


async def _reader(reading: TheReading) -> Reader:
    return await reading.read(lambda _, reader: reader)


TheReader = Annotated[Reader, Depends(_reader)]
"""The authenticated reader, for a route that needs several transactions."""


def _require_token(token: str) -> str:
    if not token:
        raise unauthenticated("reading needs a token")
    return token
