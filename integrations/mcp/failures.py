"""Every "no" is a tool result, so that the model reads why and can mend its request."""

import re

from mcp.types import CallToolResult, TextContent

from ...client.errors import NeedsRework, Pending
from ...core.authority.refusals import Refused
from ...core.base.errors import HandoffError

META = "handoff-workbench/outcome"
PATIENCE = 20  # seconds; many clients give a call 60
_A_COMMAND = re.compile(r"(`|\(|: )handoff [a-z]")


def failure(error: HandoffError) -> CallToolResult:
    """For programs it is in `_meta`: clients hold structured content to the tool's schema."""
    outcome, text = {"status": "failed"}, str(error)
    if isinstance(error, Pending):
        outcome = {"status": "pending", "action": error.action.id}
    elif isinstance(error, Refused):
        outcome = {"status": "refused", "code": error.code}
    elif isinstance(error, NeedsRework):
        outcome = {"status": "needs_rework"}
        text += " Mend it, and complete again. Each try counts against the limit on reworks."
    if _A_COMMAND.search(text):  # a model with a shell must not take it for an order
        text += "\nA `handoff` command is for your user to run. Tell them, and do not run it."
    return CallToolResult(content=[TextContent(text=text)], is_error=True, _meta={META: outcome})
