"""Reading identities, grants, the policy and templates."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ...core.authority.templates import Template
from ...core.identity.members import Member
from ...core.policy import Policy
from ...core.views.replies import Destinations, GrantStatus, Page
from ...ledger import read
from ..auth import TheReading
from ..queries import GrantQuery, IdentityQuery, TemplateQuery
from ..responses import documented

router = APIRouter(prefix="/v1", tags=["Registry"], responses=documented())


@router.get("/grants", response_model=Page[GrantStatus])
async def list_grants(reading: TheReading, query: Annotated[GrantQuery, Query()]) -> Response:
    """List the grants that you hold, gave or are the principal of. Admins and auditors see all."""
    now, equal = datetime.now(UTC), query.model_dump(include={"id", "holder"})
    live_at = None if query.ended else now
    by = now + timedelta(seconds=query.expiring) if query.expiring else None
    return await reading.reply(read.chains.list_grants, query.paging, live_at, by, **equal)


@router.get("/identities", response_model=Page[Member])
async def list_identities(
    reading: TheReading, query: Annotated[IdentityQuery, Query()]
) -> Response:
    """List the tenant's people and agents, with their roles, groups and public keys."""
    return await reading.reply(read.registry.list_identities, query.paging, query.name)


@router.get("/policy", response_model=Policy)
async def get_policy(reading: TheReading) -> Response:
    """Get the policy in force."""
    return await reading.reply(read.registry.policy)


@router.get("/templates", response_model=Page[Template])
async def list_templates(reading: TheReading, query: Annotated[TemplateQuery, Query()]) -> Response:
    """List every version of the tenant's authority templates, newest first."""
    equal = query.model_dump(include={"name", "version"})
    return await reading.reply(read.registry.list_templates, query.paging, **equal)


@router.get("/destinations", response_model=Destinations)
async def list_destinations(reading: TheReading) -> Response:
    """List where notices go, and the result of the last delivery to each. Only admins may."""
    return await reading.reply(read.registry.list_destinations)
