"""Finding the grant to act under, so that a caller need not name it."""

from ..core.authority import AuthorityDraft, compare
from ..core.refusals import Code, refuse
from ..core.registry import Grant
from ..core.replies import Page
from .connection import Connection
from .signer import now


async def grants_of(connection: Connection, holder: str | None) -> list[Grant]:
    return await connection.all(Page[Grant], "/v1/grants", holder=holder, limit=200)


async def grant_by_id(connection: Connection, grant_id: str) -> Grant:
    found = await connection.all(Page[Grant], "/v1/grants", id=grant_id, expired=True)
    if not found:
        detail = f"there is no grant {grant_id} that you can see"
        raise refuse(Code.NO_GRANT, detail, "`handoff grants` lists yours.")
    return found[0]


def best_fit(grants: list[Grant], wanted: AuthorityDraft, holder: str) -> Grant:
    """The longest-lived grant that covers `wanted`. Failing that the closest, to be refused by."""
    if not grants:
        raise refuse(
            Code.NO_GRANT,
            f"{holder} holds no grant that you can use, or none that has not expired",
            f"Give one with `handoff grant {holder} FILE`, or sign as {holder}.",
        )

    def distance(grant: Grant) -> tuple[int, float]:
        held = grant.terms.authority
        return len(compare(held, wanted.at(now(), held))), -held.expires.timestamp()

    return grants[0] if len(grants) == 1 else min(grants, key=distance)
