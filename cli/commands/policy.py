"""Commands to set and show the tenant's policy."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...client import Client
from ...client._local.files import load
from ...core.authoring.yaml_text import as_yaml
from ...core.base.text import quoted
from ...core.policy import (
    Policy,
    PolicyDraft,
    require_workable,
)
from ..options import As, Json, SignOnly
from ..render.output import show
from ..runner import run_as


def set_policy(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The policy, as YAML or JSON.")],
    name: As = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Admins only. Whatever is still waiting is evaluated again, and loses its approvals."""

    async def work(client: Client) -> tuple[Policy, Policy]:
        members = {each.name: each for each in await client.identities()}
        # The service checks this too, but only here can the error name a line of the file.
        draft = load(PolicyDraft, file, partial(require_workable, members=members))
        return await client.policy(), await client.set_policy(draft)

    load(PolicyDraft, file)  # report a mistake in the file even if the service is down
    before, policy = run_as(name, work, sign_only)
    message = "is in force. What was waiting is evaluated again."
    message = (
        "says the same already. Nothing changed." if before.version == policy.version else message
    )
    kept = {rule.name for rule in (*policy.handoffs, *policy.actions)}
    gone = [rule.name for rule in (*before.handoffs, *before.actions) if rule.name not in kept]
    lines = (f"It no longer has the rule {quoted(each)}." for each in gone)
    show(as_json, policy.plain(), f"Policy {policy.version} {message}", *lines)


def show_policy(name: As = None, as_json: Json = False) -> None:
    """The output is a file that `handoff policy set` accepts."""
    policy = run_as(name, Client.policy)
    default = "# Where no rule matches, one person approves a handoff, and nobody an action."
    first, *rest = as_yaml(policy.plain())
    show(as_json, policy.plain(), first, default, *rest)
