from contextlib import asynccontextmanager

from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client

from handoff_workbench.client._transport.connection import http_client
from handoff_workbench.integrations.mcp.failures import META
from handoff_workbench.integrations.open_context import OpenContext
from handoff_workbench.service.serving import http_server, listen, url_of


@asynccontextmanager
async def served(app, port=0):
    with listen(port) as listener:
        async with http_server(app, listener, lifespan=True):
            yield f"{url_of(listener)}/mcp"


@asynccontextmanager
async def with_token(url, token):
    """A transport for the official client."""
    async with http_client(url) as http:
        http.headers["Authorization"] = f"Bearer {token}"
        async with streamable_http_client(url, http_client=http) as streams:
            yield streams


async def kept(live, server, **options):
    """The official client, open until the test ends."""
    it = await OpenContext.enter(McpClient(server, **options))
    live.stack.push_async_callback(it.leave)
    return it.value


def text_of(result):
    return "\n".join(each.text for each in result.content)


async def answer(mcp, tool, **arguments):
    result = await mcp.call_tool(tool, arguments)
    assert not result.is_error, text_of(result)
    return result.structured_content or text_of(result)


async def refusal(mcp, tool, code, **arguments):
    result = await mcp.call_tool(tool, arguments)
    assert result.is_error, text_of(result)
    assert result.meta[META].get("code") == code, text_of(result)
    return text_of(result)


def is_flat(schema):
    combined = {"oneOf", "anyOf", "allOf"} & schema.keys()
    return schema["type"] == "object" and not combined and "$" not in str(schema)
