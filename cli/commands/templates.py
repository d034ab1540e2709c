"""Commands to manage authority templates."""

from pathlib import Path
from typing import Annotated

import typer

from ...client import Client, Template
from ...client.templates import load_template
from ...core.authoring.yaml_text import as_yaml
from ...core.authority import templates
from ...core.base.text import quoted
from ..options import As, Json, SignOnly
from ..render.output import columns, show
from ..runner import run_as


def set_template(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The template, as YAML or JSON.")],
    name: As = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Admins only. Earlier versions, and the handoffs made from them, are kept."""
    draft = Template.load(file)
    added = run_as(name, lambda client: client.set_template(draft), sign_only)
    show(as_json, added.plain(), f"The template {added.name} is at version {added.version}.")


def list_templates(name: As = None, as_json: Json = False) -> None:
    newest = {each.name: each for each in reversed(run_as(name, Client.templates))}
    found = [newest[each] for each in sorted(newest)]
    rows = [
        (
            each.name,
            each.version,
            ", ".join(each.parameters),
            quoted(each.description) if each.description else "",
        )
        for each in found
    ]
    table = columns([("TEMPLATE", "VERSION", "PARAMETERS", "DESCRIPTION"), *rows])
    lines = table if rows else ["No templates. Add one: handoff template set FILE"]
    show(as_json, {"items": [each.plain() for each in found]}, *lines)


def show_template(
    template: Annotated[str, typer.Argument(metavar="NAME", help="The template's name.")],
    version: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The version. Default: the newest.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """The output is a file that `handoff template set` accepts."""
    choice = templates.TemplateChoice.of({"name": template, "version": version})
    found = run_as(name, lambda client: load_template(client._connection, choice))
    show(as_json, found.plain(), *as_yaml(found.plain()))
