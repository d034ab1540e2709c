"""Code snippets that send a handoff like a given one. None contains a secret or the context.

Text from agents goes in only as JSON or Python literals of printable ASCII, so it cannot run.
"""

import json
import shlex
from datetime import datetime
from typing import Any, NamedTuple

from ...core.base.times import format_duration
from ...core.protocol.packet import DAY_SECONDS
from ...core.state.handoff import Handoff

# Every limit and check. Facts, artifacts and completed actions apply only to the original work.
_COPIED_TERMS = (
    *("reason", "mode", "criteria", "constraints", "return_when", "escalate_when"),
    *("until", "verifier", "arbiter", "bounds", "evidence"),
)


class Snippet(NamedTuple):
    title: str
    how: str
    code: str


def snippets(handoff: Handoff, url: str) -> dict[str, Snippet]:
    """Return a snippet for each language. `url` is the service that they call."""
    sender, terms, key = handoff.packet.sender, _terms(handoff), f"like-{handoff.id}"
    signing = ["create", "/dev/stdin", f"--as={sender}", f"--key={key}", "--sign-only"]
    commands, packet = shlex.quote(f"{url}/v1/commands"), json.dumps(terms, indent=2)
    arguments = "".join(f"        {name}={value!a},\n" for name, value in terms.items())
    receiver = "MEMBER" if handoff.packet.group and not handoff.claimer else handoff.receiver
    server = {
        "command": "handoff",
        "args": ["mcp", f"--as={receiver}"],
        "env": {"HANDOFF_URL": url},
    }
    return {
        "curl": Snippet(
            "cURL",
            "Paste it into a shell. The handoff command says that it only signs; cURL then sends.",
            _CURL.format(
                url=shlex.quote(url), signing=shlex.join(signing), commands=commands, packet=packet
            ),
        ),
        "python": Snippet(
            "Python",
            "Save it as send.py, and run it with python.",
            _PYTHON.format(sender=sender, url=url, arguments=arguments, key=key),
        ),
        "typescript": Snippet(
            "TypeScript",
            "Save it as send.mts, where the TypeScript client is installed, and run it with node.",
            _TYPESCRIPT.format(
                sender=json.dumps(sender),
                url=json.dumps(url),
                terms=json.dumps(terms | {"key": key}, indent=2),
            ),
        ),
        "mcp": Snippet(
            "MCP set-up",
            f"Add it to the MCP settings of the agent that is {receiver}."
            " If its key is not in the usual home, add HANDOFF_HOME to env.",
            json.dumps({"mcpServers": {"handoff": server}}, indent=2),
        ),
    }


def _terms(handoff: Handoff) -> dict[str, Any]:
    packet = handoff.packet

    def duration_until(until: datetime) -> str:
        minutes = round((until - handoff.proposed_at).total_seconds() / 60)
        return format_duration(60 * max(minutes, 1))

    authority = packet.authority.plain() | {"expires": duration_until(packet.authority.expires)}
    copied = {name: value for name, value in packet.plain().items() if name in _COPIED_TERMS}
    if packet.output_schema:
        copied["output_schema"] = json.loads(packet.output_schema)
    if packet.verify_within != DAY_SECONDS:
        copied["verify_within"] = format_duration(packet.verify_within)
    if packet.deadline:
        copied["deadline"] = duration_until(packet.deadline)
    return {"to": packet.receiver, "goal": packet.goal, **copied, "authority": authority}


_CURL = """\
HANDOFF_URL={url} handoff {signing} <<'PACKET' |
{packet}
PACKET
curl --fail-with-body --silent --show-error --json @- {commands}"""

_PYTHON = """\
from handoff_workbench.client import BlockingClient

with BlockingClient({sender!a}, url={url!a}) as workbench:
    handoff = workbench.delegate(
{arguments}        key={key!a},  # running this again finds the same handoff
    )
    print(handoff.id, handoff.state)"""

_TYPESCRIPT = """\
import {{ connect }} from "handoff-workbench/node";

const handoff = await connect({sender}, {{ url: {url} }}).delegate({terms});
console.log(handoff.id, handoff.state);"""
