"""Expose the tools and the Markdown resources through MCP."""

import inspect
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, get_type_hints
from urllib.parse import unquote

from mcp import MCPError, types
from mcp.server import Server

from ...client import Client
from ...core.authority.refusals import refuse_input
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.model import Frozen
from ...core.base.text import listed, quoted
from ...core.state.lifecycle import OPEN
from ...core.tools.schemas import Schema, flattened, parse_json_strings
from ...core.views.brief import work_brief
from .failures import DEFAULT_WAIT, failure
from .tools import Tools

_INSTRUCTIONS = (
    "Hands work to other agents and people, and takes work from them, within signed limits."
    " To send: my_authority, create_handoff, wait_for_status, verify_handoff."
    " To receive: list_offers, take_handoff, check_action before each action, complete_handoff."
    " Only people approve, and not through these tools."
)
_PACKETS, _WORK, _MARKDOWN = "handoff://packets/", "handoff://work/", "text/markdown"
_MAX_RESOURCES = 100


def _hints(reads: bool = False, ends: bool = False, repeats: bool = True) -> types.ToolAnnotations:
    return types.ToolAnnotations(
        read_only_hint=reads, destructive_hint=ends, idempotent_hint=repeats, open_world_hint=False
    )


class _Tool:
    def __init__(self, method: Callable[..., Any], hints: types.ToolAnnotations) -> None:
        self.method, (self.form, output) = method, get_type_hints(method).values()
        self.listing = types.Tool(
            name=method.__name__,
            title=method.__name__.replace("_", " ").capitalize(),
            description=" ".join((inspect.getdoc(method) or "").split()),
            input_schema=_schema_of(self.form),
            output_schema=_schema_of(output),
            annotations=hints,
        )

    async def call(self, handlers: Tools, arguments: dict[str, Any]) -> types.CallToolResult:
        form = self.form.of(parse_json_strings(arguments, self.listing.input_schema))
        answer = await self.method(handlers, form)
        text = types.TextContent(text=answer.text())
        return types.CallToolResult(content=[text], structured_content=answer.plain())


def _schema_of(model: type[Frozen]) -> Schema:
    flat = flattened(model.model_json_schema())
    named = flat["properties"].items()
    plain = {name: {k: v for k, v in it.items() if k != "title"} for name, it in named}
    return {"type": "object", "properties": plain, "required": flat.get("required", [])}


def server_for(workbench: Client, *, wait: float = DEFAULT_WAIT) -> Server[Any]:
    """Return an MCP server with which a model sends and takes handoffs as `workbench`'s identity.

    `check_action` waits up to `wait` seconds for a person's approval.
    """
    handlers = Tools(workbench, wait)
    offered = (
        _Tool(Tools.my_authority, _hints(reads=True)),
        _Tool(Tools.create_handoff, _hints(repeats=False)),
        _Tool(Tools.wait_for_status, _hints(reads=True)),
        _Tool(Tools.verify_handoff, _hints()),
        _Tool(Tools.rework_handoff, _hints()),
        _Tool(Tools.cancel_handoff, _hints(ends=True)),
        _Tool(Tools.list_offers, _hints(reads=True)),
        _Tool(Tools.take_handoff, _hints()),
        _Tool(Tools.reject_handoff, _hints(ends=True)),
        _Tool(Tools.check_action, _hints(repeats=False)),
        _Tool(Tools.complete_handoff, _hints()),
        _Tool(Tools.fail_handoff, _hints(ends=True)),
    )
    tools = {each.listing.name: each for each in offered}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[each.listing for each in offered])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in tools:
                raise InvalidInput(f"there is no tool {quoted(call.name)}; use {listed(tools)}")
            return await tools[call.name].call(handlers, call.arguments or {})
        except InvalidInput as error:
            return failure(refuse_input(error))
        except HandoffError as error:
            return failure(error)

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        kinds = {"packet": _PACKETS + "{handoff}", "work record": _WORK + "{work}"}
        templates = [
            types.ResourceTemplate(name=name, uri_template=uri, mime_type=_MARKDOWN)
            for name, uri in kinds.items()
        ]
        return types.ListResourceTemplatesResult(resource_templates=templates)

    async def list_resources(*_: object) -> types.ListResourcesResult:
        found = []
        async for each in workbench.handoffs(state=OPEN):
            named = {"name": each.id, "title": quoted(each.packet.goal), "mime_type": _MARKDOWN}
            found.append(types.Resource.model_validate(named | {"uri": _PACKETS + each.id}))
            if len(found) == _MAX_RESOURCES:
                break
        return types.ListResourcesResult(resources=found)

    async def read(_: object, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        try:
            text = await _markdown(workbench, params.uri)
        except HandoffError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        page = types.TextResourceContents(uri=params.uri, mime_type=_MARKDOWN, text=text)
        return types.ReadResourceResult(contents=[page])

    return Server(
        "handoff-workbench",
        instructions=_INSTRUCTIONS,
        lifespan=lambda _: aclosing(handlers),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read,
    )


async def _markdown(workbench: Client, uri: str) -> str:
    if uri.startswith(_PACKETS):
        return await (await workbench.get(uri.removeprefix(_PACKETS))).brief()
    if uri.startswith(_WORK):
        return work_brief(await workbench.work(unquote(uri.removeprefix(_WORK))))
    raise InvalidInput(f"{quoted(uri)} begins with neither {_PACKETS} nor {_WORK}")
