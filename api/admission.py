"""Under overload, a request is turned away at once, before its body takes any memory."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..core.authority.refusals import Code, refuse
from .responses import problem, reply_no

_FULL = refuse(Code.UNAVAILABLE, "the service has too many requests in hand", "Try again.").refusal


def admitting(app: ASGIApp, most: int) -> ASGIApp:
    """A request is in hand until its answer begins, so an open stream is not."""
    in_hand: set[object] = set()

    async def admit(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/healthz":
            return await app(scope, receive, send)
        if len(in_hand) >= most:
            return await reply_no(problem(_FULL), retry_after=1)(scope, receive, send)

        async def answer(message: Message) -> None:
            in_hand.discard(ticket)
            await send(message)

        in_hand.add(ticket := object())
        try:
            return await app(scope, receive, answer)
        finally:
            in_hand.discard(ticket)

    return admit
