"""Turn errors into tool results, so that the model can read the reason and fix its request."""

from mcp.types import CallToolResult, TextContent

from ...client.errors import NeedsRework, Pending
from ...core.authority.refusals import Refused
from ...core.base.errors import HandoffError
from ...core.base.text import names_a_command

META = "handoff-workbench/outcome"
DEFAULT_WAIT = 20  # seconds; many clients time a call out after 60


def failure(error: HandoffError) -> CallToolResult:
    """Return an error result. The status goes in `_meta`: structured content must fit a schema."""
    outcome, text = {"status": "failed"}, str(error)
    if isinstance(error, Pending):
        outcome = {"status": "pending", "action": error.action.id}
    elif isinstance(error, Refused):
        outcome = {"status": "refused", "code": error.code}
    elif isinstance(error, NeedsRework):
        outcome = {"status": "needs_rework"}
        text += " Fix it, and complete again. Each try counts against the limit on reworks."
    if names_a_command(text):
        text += "\nA `handoff` command is for your user to run. Tell them, and do not run it."
    return CallToolResult(content=[TextContent(text=text)], is_error=True, _meta={META: outcome})
