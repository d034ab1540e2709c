"""Serve the upstreams' resources and prompts, as far as the authority permits."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import MCPError, types

from ...core.base.text import quoted
from .permissions import PROMPTS, RESOURCES, Permissions
from .upstream import UpstreamConnection, UpstreamFailed

_EXPRESSION = re.compile(r"\{[^{}]*\}")


class Content:
    def __init__(self, upstreams: Iterable[UpstreamConnection], permissions: Permissions) -> None:
        self._upstreams, self._permissions = list(upstreams), permissions

    async def resources(self) -> list[types.Resource]:
        permits = partial(self._permissions.permits, RESOURCES)
        found = await self._listed(RESOURCES, "resources")
        return [it for conn, it in found if permits(it.uri, conn.folders)]

    async def templates(self) -> list[types.ResourceTemplate]:
        found = await self._listed(RESOURCES, "resource_templates")
        permits = self._permissions.permits_some
        return [it for conn, it in found if permits(it.uri_template, conn.folders)]

    async def prompts(self) -> list[types.Prompt]:
        found = await self._listed(PROMPTS, "prompts")
        found = [(conn, it) for conn, it in found if not conn.withholds(it.name)]
        named = (it.model_copy(update={"name": c.upstream.prefix + it.name}) for c, it in found)
        return [it for it in named if self._permissions.permits(PROMPTS, it.name)]

    async def read(self, uri: str) -> types.ReadResourceResult:
        await self._permissions.require(RESOURCES, uri)
        conn = await self._owner_of(uri)
        send = partial(conn.request, lambda client, meta: client.read_resource(uri, meta=meta))
        result = await self._permissions.run(RESOURCES, uri, send, conn.folders)
        # A folder's URI may return the resources in it.
        await self._require_each(conn, {it.uri for it in result.contents} - {uri})
        # A cache would answer after a revocation, or for another caller.
        return result.model_copy(update={"ttl_ms": 0, "cache_scope": "private"})

    async def subscribe(self, uri: str) -> None:
        await self._permissions.require(RESOURCES, uri)
        conn = await self._owner_of(uri)
        send = partial(conn.request, lambda client, _: conn.subscriptions.add(client, uri))
        await self._permissions.run(RESOURCES, uri, send, conn.folders)

    async def prompt(self, name: str, arguments: dict[str, str] | None) -> types.GetPromptResult:
        conn, own = await self._prompt_named(name)
        send: Callable[[], Awaitable[types.GetPromptResult]]
        send = partial(
            conn.request, lambda client, meta: client.get_prompt(own, arguments, meta=meta)
        )
        # A prompt that is named after a tool may do the same, as the fetch server's does.
        if binding := conn.upstream.tools.get(own):
            send = partial(
                self._permissions.run_as_tool, binding, arguments or {}, send, conn.folders
            )
        result = await self._permissions.run(PROMPTS, name, send)
        parts = (message.content for message in result.messages)
        uris = {it.resource.uri for it in parts if isinstance(it, types.EmbeddedResource)}
        await self._require_each(conn, uris)
        return result

    async def complete(self, params: types.CompleteRequestParams) -> types.CompleteResult:
        """Complete an argument. Like a list, this shows only names, and so spends nothing."""
        ref, given = params.ref, params.context.arguments if params.context else None
        if isinstance(ref, types.PromptReference):
            conn, own = await self._prompt_named(ref.name)
            ref = ref.model_copy(update={"name": own})
        else:
            await self._permissions.confirm()
            if not (
                self._permissions.offers(RESOURCES) and self._permissions.permits_some(ref.uri)
            ):
                await self._permissions.require(RESOURCES, ref.uri)
            conn = await self._owner_of(ref.uri)
        argument = {"name": params.argument.name, "value": params.argument.value}
        result = await conn.request(lambda client, _: client.complete(ref, argument, given))
        if isinstance(ref, types.PromptReference):
            return result
        await self._permissions.confirm()
        values, name = result.completion.values, params.argument.name
        uris = (_filled(ref.uri, {**(given or {}), name: each}) for each in values)
        shown = [
            v
            for v, uri in zip(values, uris, strict=True)
            if self._permissions.permits_some(uri, conn.folders)
        ]
        return (
            result
            if shown == values
            else types.CompleteResult(completion=types.Completion(values=shown))
        )

    async def _require_each(self, conn: UpstreamConnection, uris: set[str]) -> None:
        """Check resources that came inside an answer, as if each had been asked for."""
        for uri in sorted(uris):
            await self._permissions.run(RESOURCES, uri, partial(asyncio.sleep, 0), conn.folders)

    async def _prompt_named(self, name: str) -> tuple[UpstreamConnection, str]:
        """Return the first upstream that has this prompt, and its own name for it."""
        await self._permissions.require(PROMPTS, name)
        for conn, it in await self._listed(PROMPTS, "prompts"):
            if conn.upstream.prefix + it.name == name:
                if conn.withholds(it.name):
                    self._permissions.refuse_unbound(name)
                return conn, it.name
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt {quoted(name)}.")

    async def _owner_of(self, uri: str) -> UpstreamConnection:
        """Return the upstream that lists this URI, or has a template for it, or uses its scheme."""
        if len(self._upstreams) == 1:
            await self._upstreams[0].tools(fresh=False)  # connects, so that its folders are known
            return self._upstreams[0]
        known = [(conn, it.uri) for conn, it in await self._listed(RESOURCES, "resources")]
        templates = await self._listed(RESOURCES, "resource_templates")
        known += [(conn, it.uri_template) for conn, it in templates]
        tests: tuple[Callable[[str], bool], ...] = (
            uri.__eq__,
            lambda it: "{" in it and uri.startswith(it.partition("{")[0]),
            lambda it: it.partition(":")[0] == uri.partition(":")[0],
        )
        for conn in (conn for test in tests for conn, it in known if test(it)):
            return conn
        raise MCPError(types.INVALID_PARAMS, f"No server has the resource {quoted(uri, 200)}.")

    async def _listed(self, capability: str, kind: str) -> list[tuple[UpstreamConnection, Any]]:
        """List from every upstream. One that fails, or has none of this kind, hides no other."""

        async def listed(conn: UpstreamConnection) -> list[tuple[UpstreamConnection, Any]]:
            with suppress(UpstreamFailed, MCPError):
                return [(conn, it) for it in await conn.listed(kind)]
            return []

        upstreams = self._upstreams if self._permissions.offers(capability) else []
        lists = await asyncio.gather(*map(listed, upstreams))
        await self._permissions.confirm()
        return [it for each in lists for it in each]


def _filled(template: str, values: dict[str, str]) -> str:
    return _EXPRESSION.sub(lambda it: values.get(it[0].strip("{+*}"), it[0]), template)
