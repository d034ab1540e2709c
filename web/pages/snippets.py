"""Code that sends a handoff like a given one. None holds a secret, or its context.

Agents' text goes in only as JSON or Python literals of printable ASCII, so it stays text.
"""

import json
import shlex
from datetime import datetime
from typing import Any, NamedTuple

from ...core.base.times import span
from ...core.protocol.packet import A_DAY
from ...core.state.handoff import Handoff

# Every limit and check. Facts, artifacts and completed actions belong to the one piece of work.
_CARRIED = (
    *("reason", "mode", "criteria", "constraints", "return_when", "escalate_when"),
    *("verifier", "arbiter", "bounds", "evidence"),
)


class Snippet(NamedTuple):
    title: str
    how: str
    code: str


def snippets(handoff: Handoff, url: str) -> dict[str, Snippet]:
    """`url` is the service at which they are to run."""
    sender, terms, key = handoff.packet.sender, _terms(handoff), f"like-{handoff.id}"
    signing = ["create", "/dev/stdin", f"--as={sender}", f"--key={key}", "--sign-only"]
    commands, packet = f"{url}/v1/commands", json.dumps(terms, indent=2)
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
                url=shlex.quote(url),
                signing=shlex.join(signing),
                commands=shlex.quote(commands),
                packet=packet,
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

    def lasting(until: datetime) -> str:
        return span(60 * max(round((until - handoff.proposed_at).total_seconds() / 60), 1))

    authority = packet.authority.plain() | {"expires": lasting(packet.authority.expires)}
    carried = {name: value for name, value in packet.plain().items() if name in _CARRIED}
    if packet.output_schema:
        carried["output_schema"] = json.loads(packet.output_schema)
    if packet.verify_within != A_DAY:
        carried["verify_within"] = span(packet.verify_within)
    if packet.deadline:
        carried["deadline"] = lasting(packet.deadline)
    return {"to": packet.receiver, "goal": packet.goal, **carried, "authority": authority}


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
