"""The web UI's dependencies and settings."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, FastAPI, Request

from ..api import Service
from .auth.oidc import Provider


@dataclass(frozen=True)
class Site:
    service: Service
    api: FastAPI
    api_url: str
    """The loopback URL at which a sandbox's synthetic agents reach the API."""
    tenant: str
    """The tenant that logins belong to. Sandboxes use its service keys."""
    provider: Provider | None
    workflows_url: str | None
    """The address of the workflow list in the Temporal UI."""
    temporal_origin: str | None
    is_public_demo: bool
    max_sandboxes: int
    sandbox_life: timedelta

    @property
    def origin(self) -> str:
        return self.service.origin


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


SiteDep = Annotated[Site, Depends(_site)]
