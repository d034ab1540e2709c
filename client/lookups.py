"""Looking up grants, handoffs and templates, and choosing a parent if the caller names none."""

from ..core.authoring.drafts import PacketDraft
from ..core.authority import AuthorityDraft, compare
from ..core.authority.refusals import Code, Refused, refuse
from ..core.authority.templates import Template, TemplateChoice
from ..core.base.ids import is_handoff
from ..core.base.model import valid_handoff_id, valid_link_id
from ..core.protocol.watching import WatchedAction
from ..core.state.action import ActionRecord
from ..core.terms.budgets import amounts_of
from ..core.terms.chains import Delegation
from ..core.views.replies import GrantStatus, Page, Status
from ._transport.connection import Connection
from ._transport.signer import now


async def grants_of(
    connection: Connection, holder: str | None, **query: object
) -> list[GrantStatus]:
    return await connection.all(Page[GrantStatus], "/v1/grants", holder=holder, limit=200, **query)


async def find_grant(connection: Connection, grant_id: str) -> GrantStatus | None:
    found = await connection.all(Page[GrantStatus], "/v1/grants", id=grant_id, ended=True)
    return found[0] if found else None


async def grant_by_id(connection: Connection, grant_id: str) -> GrantStatus:
    if grant := await find_grant(connection, grant_id):
        return grant
    detail = f"there is no grant {grant_id} that you can see"
    raise refuse(Code.NO_GRANT, detail, "`handoff grants` lists yours.")


async def status_by_id(connection: Connection, handoff_id: str) -> Status:
    return await connection.get(Status, f"/v1/handoffs/{valid_handoff_id(handoff_id)}")


async def find_status(connection: Connection, handoff_id: str) -> Status | None:
    try:
        return await status_by_id(connection, handoff_id)
    except Refused as error:
        if error.code != Code.NOT_FOUND:
            raise
        return None


async def next_state(connection: Connection, action: ActionRecord) -> ActionRecord:
    """Return the action once it has left its state."""
    while True:
        await connection.waits.wait(WatchedAction(action=action.id, unless=action.state))
        later = await connection.get(ActionRecord, f"/v1/actions/{action.id}")
        if later.state is not action.state:
            return later


async def parent_by_id(connection: Connection, link_id: str) -> Delegation:
    if is_handoff(valid_link_id(link_id)):
        return (await status_by_id(connection, link_id)).delegation
    return (await grant_by_id(connection, link_id)).delegation


async def parent_of_draft(
    connection: Connection, draft: PacketDraft, wanted: AuthorityDraft, under: Delegation | None
) -> Delegation:
    """Return the parent that the draft names, or else `under`, or else the best grant."""
    if draft.parent:
        return await parent_by_id(connection, draft.parent)
    sender = draft.sender or connection.signer.name
    return under or (await parent_for_handoff(connection, sender, wanted)).delegation


async def parent_for_handoff(
    connection: Connection, sender: str, wanted: AuthorityDraft
) -> GrantStatus:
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


async def parent_for_grant(
    connection: Connection, to: str, wanted: AuthorityDraft
) -> GrantStatus | None:
    """Return the grant that a new grant to `to` should narrow, or None for a root grant."""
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


def _best_fit(grants: list[GrantStatus], wanted: AuthorityDraft) -> GrantStatus:
    """Return the longest-lived grant that covers `wanted`, or the closest for a clear refusal."""

    def distance(grant: GrantStatus) -> tuple[int, bool, float]:
        held, asked = grant.terms.authority, amounts_of(wanted.budget)
        short = any(asked.get(counter, 0) > has.available for counter, has in grant.budget.items())
        return len(compare(held, wanted.at(now(), held))), short, -held.expires.timestamp()

    return grants[0] if len(grants) == 1 else min(grants, key=distance)


async def newest_template(
    connection: Connection, name: str, version: int | None = None
) -> Template | None:
    page = await connection.get(
        Page[Template], "/v1/templates", name=name, version=version, limit=1
    )
    return page.items[0] if page.items else None


async def load_template(connection: Connection, choice: TemplateChoice) -> Template:
    if template := await newest_template(connection, choice.name, choice.version):
        return template
    which = f"version {choice.version} of the template" if choice.version else "template"
    detail = f"there is no {which} {choice.name}"
    raise refuse(Code.NOT_FOUND, detail, "`handoff template list` shows those that exist.")
