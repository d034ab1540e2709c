"""Finding the grant to act under, so that a caller need not name it."""

from ..core.authority import AuthorityDraft, compare
from ..core.refusals import Code, refuse
from ..core.registry import Grant
from ..core.replies import Page
from .connection import Connection
from .signer import now


async def grants_of(connection: Connection, holder: str | None) -> list[Grant]:
    return await connection.all(Page[Grant], "/v1/grants", holder=holder, limit=200)


async def find_grant(connection: Connection, grant_id: str) -> Grant | None:
    found = await connection.all(Page[Grant], "/v1/grants", id=grant_id, expired=True)
    return found[0] if found else None


async def grant_by_id(connection: Connection, grant_id: str) -> Grant:
    if grant := await find_grant(connection, grant_id):
        return grant
    detail = f"there is no grant {grant_id} that you can see"
    raise refuse(Code.NO_GRANT, detail, "`handoff grants` lists yours.")


async def parent_for_handoff(connection: Connection, sender: str, wanted: AuthorityDraft) -> Grant:
    if held := await grants_of(connection, sender):
        return _best_fit(held, wanted)
    if sender == connection.signer.name:
        detail, advice = f"{sender} holds no live grant", "If another is the sender, name it"
    else:
        detail = f"{sender} holds no live grant of which {connection.signer.name} is the principal"
        advice = "Sign as the sender"
    raise refuse(
        Code.NO_GRANT, detail, f"{advice} (--as NAME). Else it needs `handoff grant {sender} FILE`."
    )


async def parent_for_grant(connection: Connection, to: str, wanted: AuthorityDraft) -> Grant | None:
    """None means a root grant."""
    signer = connection.signer.name
    if to != signer and (held := await grants_of(connection, signer)):
        return _best_fit(held, wanted)
    # A forgotten --as must not quietly move an agent from one principal to another.
    principals = {grant.principal for grant in await grants_of(connection, to)} - {signer, to}
    if principals:
        raise refuse(
            Code.NO_GRANT,
            f"{signer} holds no grant to give from, and {to} already acts for {min(principals)}",
            f"Sign as {min(principals)} (--as), or pass --root if you mean a root grant.",
        )
    return None


def _best_fit(grants: list[Grant], wanted: AuthorityDraft) -> Grant:
    """The longest-lived grant that covers `wanted`. Failing that the closest, to be refused by."""

    def distance(grant: Grant) -> tuple[int, float]:
        held = grant.terms.authority
        return len(compare(held, wanted.at(now(), held))), -held.expires.timestamp()

    return grants[0] if len(grants) == 1 else min(grants, key=distance)
