"""Temporal's codec server: lets an operator read encrypted history, without the attachments."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from google.protobuf import json_format
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import PayloadCodec

from ..api.app import NO_TELEMETRY
from ..api.auth import reader_by_token
from ..api.responses import handle_errors, read_body
from ..core.authority.refusals import Code, refuse
from ..core.base import limits
from ..core.base.errors import InvalidInput
from ..core.identity.members import Role
from ..workflows.encryption import is_encrypted
from .auth.sessions import signed_in
from .site import Site

CODEC = "/codec"
_MAX_BYTES = 8 * limits.MIB
_WITHHELD = "(withheld)"
# The last two occur in version 1 histories: unsalted digests, which could confirm a guess.
_ATTACHMENT_FIELDS = ("attachments", "manifest", "fingerprint")


def codec_app(site: Site, codec: PayloadCodec) -> ASGIApp:
    """Return the codec server. In a browser, only the Temporal UI's origin may read a response."""
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    handle_errors(app)

    async def convert(
        request: Request, how: Callable[[Sequence[Payload]], Awaitable[list[Payload]]]
    ) -> Response:
        await _require_operator(request, site)
        given = await asyncio.to_thread(_parse_payloads, await read_body(request, _MAX_BYTES))
        answer = json_format.MessageToJson(Payloads(payloads=await how(given)), indent=None)
        return Response(answer, 200, {"Cache-Control": "no-store"}, "application/json")

    async def decrypt(payloads: Sequence[Payload]) -> list[Payload]:
        return await asyncio.to_thread(list, map(_redact, await codec.decode(payloads)))

    @app.post(f"{CODEC}/decode")
    async def decode(request: Request) -> Response:
        return await convert(request, decrypt)

    @app.post(f"{CODEC}/encode")
    async def encode(request: Request) -> Response:
        return await convert(request, codec.encode)

    return CORSMiddleware(
        app,
        allow_origins=[site.temporal_origin] if site.temporal_origin else [],
        allow_methods=["POST"],
        allow_headers=["Authorization", "Authorization-Extras", "X-Namespace"],
        allow_credentials=True,
    )


async def _require_operator(request: Request, site: Site) -> None:
    """Accept our session cookie, from Temporal's UI, or a read token, from its CLI."""
    service = site.service
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    reader = await signed_in(request, site) or await reader_by_token(service, token)
    service.rate.count(reader.tenant, reader.identity.name)
    # Check the tenant too, since a sandbox's admin can assign any role there.
    if reader.tenant != site.tenant or Role.OPERATOR not in reader.identity.roles:
        detail = "only an operator may read history"
        raise refuse(Code.NOT_ALLOWED, detail, "Ask an admin for that role.")


def _parse_payloads(body: bytes) -> Sequence[Payload]:
    try:
        return json_format.Parse(body, Payloads(), ignore_unknown_fields=True).payloads
    except (json_format.ParseError, ValueError):
        raise InvalidInput("the body must be Temporal's payloads, as JSON") from None


def _redact(payload: Payload) -> Payload:
    """Withhold attachments. A payload that is not JSON cannot be searched, so all is withheld."""
    if is_encrypted(payload) or not payload.data:
        return payload
    try:
        value = json.loads(payload.data, object_hook=_without_attachments)
    except (ValueError, RecursionError):
        value = _WITHHELD
    metadata = {"encoding": b"json/plain"}
    if payload.metadata.get("encoding") == b"json/protobuf":  # such as a workflow's details
        metadata = dict(payload.metadata)
    return Payload(metadata=metadata, data=json.dumps(value, separators=(",", ":")).encode())


def _without_attachments(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: _WITHHELD for name in _ATTACHMENT_FIELDS if fields.get(name)}
