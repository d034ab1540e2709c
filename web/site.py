"""What the pages work with."""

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
    """On loopback, where a sandbox's synthetic agents reach it."""
    tenant: str
    """Which a login leads to, and whose service keys the sandboxes borrow."""
    provider: Provider | None
    workflows_url: str | None
    """In the Temporal UI."""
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


TheSite = Annotated[Site, Depends(_site)]
