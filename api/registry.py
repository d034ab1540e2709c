"""Reading identities, grants, the policy and templates."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ..core.policy import Policy
from ..core.registry import Member
from ..core.replies import Destinations, GrantStatus, Page
from ..core.templates import Template
from ..ledger import reads
from .auth import TheReader
from .queries import GrantQuery, IdentityQuery, TemplateQuery
from .responses import documented, reply
from .service import TheService

router = APIRouter(prefix="/v1", tags=["Registry"], responses=documented())


@router.get("/grants", response_model=Page[GrantStatus])
async def list_grants(
    reader: TheReader, service: TheService, query: Annotated[GrantQuery, Query()]
) -> Response:
    """The grants that you hold, gave or are the principal of. Admins and auditors see all."""
    now, equal = datetime.now(UTC), query.model_dump(include={"id", "holder"})
    live_at = None if query.ended else now
    by = now + timedelta(seconds=query.expiring) if query.expiring else None
    return reply(
        await service.ledger.read(
            reads.registry.list_grants, reader, query.paging, live_at, by, **equal
        )
    )


@router.get("/identities", response_model=Page[Member])
async def list_identities(
    reader: TheReader, service: TheService, query: Annotated[IdentityQuery, Query()]
) -> Response:
    """The tenant's people and agents, with their roles, groups and public keys."""
    return reply(
        await service.ledger.read(reads.registry.list_identities, reader, query.paging, query.name)
    )


@router.get("/policy", response_model=Policy)
async def get_policy(reader: TheReader, service: TheService) -> Response:
    """The policy in force."""
    return reply(await service.ledger.read(reads.registry.policy, reader))


@router.get("/templates", response_model=Page[Template])
async def list_templates(
    reader: TheReader, service: TheService, query: Annotated[TemplateQuery, Query()]
) -> Response:
    """Every version of the tenant's authority templates, newest first."""
    equal = query.model_dump(include={"name", "version"})
    return reply(
        await service.ledger.read(reads.registry.list_templates, reader, query.paging, **equal)
    )


@router.get("/destinations", response_model=Destinations)
async def list_destinations(reader: TheReader, service: TheService) -> Response:
    """For an admin: where notices go, and how the last delivery to each went."""
    return reply(await service.ledger.read(reads.registry.list_destinations, reader))
