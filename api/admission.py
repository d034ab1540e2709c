"""Load shedding: under overload, reject a request before its body takes any memory."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..core.authority.refusals import Code, refuse
from .responses import problem, reply_problem

_OVERLOADED = refuse(
    Code.UNAVAILABLE, "the service has too many requests in flight", "Try again."
).refusal


def limit_concurrency(app: ASGIApp, limit: int) -> ASGIApp:
    """Limit the requests in flight. One counts until its response starts, so streams do not."""
    in_flight: set[object] = set()

    async def admit(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/healthz":
            return await app(scope, receive, send)
        if len(in_flight) >= limit:
            return await reply_problem(problem(_OVERLOADED), retry_after=1)(scope, receive, send)

        async def send_and_release(message: Message) -> None:
            in_flight.discard(slot)
            await send(message)

        in_flight.add(slot := object())
        try:
            return await app(scope, receive, send_and_release)
        finally:
            in_flight.discard(slot)

    return admit
