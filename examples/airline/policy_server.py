"""An MCP server, over stdio, with the airline's policies."""

from mcp.server import MCPServer

POLICIES = {
    "bags": "You may bring one bag of up to 23 kg. Heavier bags are charged at the airport.",
    "wifi": "Wifi is free on every flight. It is switched off for take-off and landing.",
}

server = MCPServer("policies", log_level="WARNING")


@server.tool(structured_output=False)
def read_policy(topic: str) -> str:
    """Read the policy on bags or on wifi."""
    return POLICIES[topic]


if __name__ == "__main__":
    server.run()
