"""Finding the template that a packet starts from."""

from ..core.authority.refusals import Code, refuse
from ..core.authority.templates import Template, TemplateChoice
from ..core.views.replies import Page
from ._transport.connection import Connection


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
