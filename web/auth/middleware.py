"""The middleware in front of every request: Host and Origin checks, and security headers."""

from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...api.responses import problem, reply_problem
from ...core.authority.refusals import Code, refuse
from ...core.base.ids import LOOPBACK_HOSTS
from ..codec import CODEC

_API_PATHS = ("/v1/", "/healthz", "/readyz", "/openapi.json")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass(frozen=True)
class SecurityMiddleware:
    api: ASGIApp
    pages: ASGIApp
    origin: str
    codec: ASGIApp | None
    """Temporal's codec server. It changes nothing, and checks origins itself."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.api(scope, receive, send)
        if self.codec and scope["path"].startswith(f"{CODEC}/"):
            return await self.codec(scope, receive, send)
        is_page = not scope["path"].startswith(_API_PATHS)

        async def protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        app = self._check_request(Request(scope), is_page) or (self.pages if is_page else self.api)
        return await app(scope, receive, protected if is_page else send)

    def _check_request(self, request: Request, is_page: bool) -> Response | None:
        ours, host = urlsplit(self.origin), request.headers.get("host", "").lower()
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdecimal() else host
        # Stops DNS rebinding, in which another site's name points at this service.
        if name != ours.hostname and name.strip("[]") not in LOOPBACK_HOSTS:
            advice = "Use its own address. Behind a proxy, set HANDOFF_PUBLIC_URL."
            return _refusal(421, "the service does not answer to that Host", advice)
        if request.method not in ("GET", "HEAD"):
            # Stops CSRF. An API client sends no Origin, but has no cookie to be misused.
            if request.headers.get("origin", None if is_page else self.origin) != self.origin:
                return _refusal(403, "the request comes from another site", f"Use {self.origin}.")
        elif is_page and name != ours.hostname and _is_navigation(request):
            query = f"?{quote(request.scope['query_string'], safe='=&%+')}".rstrip("?")
            return RedirectResponse(self.origin + quote(request.scope["path"]) + query)
        return None


def _is_navigation(request: Request) -> bool:
    """Detect a browser, which is redirected since passkeys and cookies belong to one origin."""
    return request.headers.get("sec-fetch-mode") == "navigate"


def _refusal(status: int, detail: str, advice: str) -> Response:
    return reply_problem(problem(refuse(Code.NOT_ALLOWED, detail, advice).refusal, status=status))
