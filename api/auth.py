"""Read tokens: handing them out, and knowing a reader by one."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from ..core import limits
from ..core.authentication import authenticate, require_usable_key, require_valid
from ..core.commands import Signed
from ..core.encoding import parse_json
from ..core.envelope import Envelope, PayloadType, unverified
from ..core.keys import SigningKey
from ..core.replies import Token
from ..core.tokens import issue_token, read_token, unauthenticated
from ..ledger import lookups
from ..ledger.reads.reader import Reader, reader_for
from .openapi import body_of
from .responses import documented, read_body, reply
from .service import Service, TheService

router = APIRouter(tags=["Signing in"])
_bearer = HTTPBearer(auto_error=False, description="From `POST /v1/tokens` or `handoff token`.")


@router.post(
    "/v1/tokens", response_model=Token, responses=documented(413), openapi_extra=body_of(Envelope)
)
async def get_token(request: Request, service: TheService) -> Response:
    """Trade a signature for a read token.

    The payload is a `Signed`, of type `application/vnd.handoff-workbench.token-request.v1+json`.
    The token lasts until its `valid_until`, at most 15 minutes away, and permits no write.
    """
    with service.rate.refusals_counted(request):
        envelope = Envelope.of(parse_json(await read_body(request, limits.TOKEN_REQUEST_BYTES)))
        asked = unverified(envelope, PayloadType.TOKEN_REQUEST, Signed.of)
        signer = await service.ledger.read(lookups.identity, asked.tenant, asked.signer)
        now = datetime.now(UTC)
        require_usable_key(authenticate(envelope, asked, signer), asked.signer_key, now)
        require_valid(asked, now, limits.TOKEN_VALIDITY)
    service.rate.count(asked.tenant, asked.signer)
    key = (await service.ledger.read(service.signer, asked.tenant)).log_key
    return reply(Token(token=issue_token(asked, key), valid_until=asked.valid_until))


async def reader_by_token(service: Service, token: str) -> Reader:
    if not token:
        raise unauthenticated("reading needs a token")
    return await service.ledger.read(reader_in, service, token)


async def _reader(
    request: Request,
    service: TheService,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Reader:
    with service.rate.refusals_counted(request):
        reader = await reader_by_token(service, bearer.credentials if bearer else "")
    service.rate.count(reader.tenant, reader.identity.name)
    return reader


def reader_in(db: Connection, service: Service, token: str) -> Reader:
    def log_key_of(tenant: str) -> SigningKey | None:
        keys = lookups.service_keys(db, tenant)
        return service.keyring.signer(keys).log_key if keys else None

    return reader_for(db, read_token(token, log_key_of, datetime.now(UTC)))


TheReader = Annotated[Reader, Depends(_reader)]
