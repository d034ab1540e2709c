"""TCP relays that can be cut in either direction, and a load balancer."""

import asyncio
import random
from contextlib import closing, suppress

from handoff_workbench.service.temporal_server import LOOPBACK


class Watcher:
    """Sees what the server of one connection receives and sends. This one ignores it."""

    commands = frozenset()
    """The commands that this connection is known to be carrying."""

    def requests(self, data):
        pass

    def replies(self, data):
        """`data` is empty when the server has closed the connection."""

    def close(self):
        pass


class Relay:
    def __init__(self, target, watcher=Watcher):
        """`target` returns the port to connect to, which changes when a standby is promoted."""
        self.target, self._new_watcher, self._connections = target, watcher, {}
        self._passing = {"requests": asyncio.Event(), "replies": asyncio.Event()}
        self._heal()

    async def open(self, stack):
        self.port = await _listen(stack, self.serve)
        stack.callback(self._heal)
        stack.callback(self.reset)
        return self

    def in_flight(self):
        return {it for each in self._connections for it in each.commands if not it.is_answered}

    def hold(self, directions):
        """Let nothing pass in these directions, not even a connection's end."""
        for each in directions:
            self._passing[each].clear()

    def release(self, resets):
        """End a cut. What was held arrives late, or is lost with its connection if it `resets`."""
        if resets:
            self.reset()
        self._heal()

    def reset(self):
        for ends in self._connections.values():
            for each in ends:
                each.transport.abort()

    async def serve(self, from_caller, to_caller):
        with suppress(OSError), closing(to_caller), closing(self._new_watcher()) as watcher:
            from_server, to_server = await asyncio.open_connection(LOOPBACK, self.target())
            self._connections[watcher] = (to_caller, to_server)
            try:
                await asyncio.gather(
                    self._pass_on(from_caller, to_server, "requests", watcher),
                    self._pass_on(from_server, to_caller, "replies", watcher),
                )
            finally:
                del self._connections[watcher]

    async def _pass_on(self, source, sink, direction, watcher):
        with suppress(OSError), closing(sink):
            while True:
                data = await source.read(2**18)
                if direction == "replies":  # the server is done, even if a cut holds its reply
                    watcher.replies(data)
                await self._passing[direction].wait()
                if not data or sink.is_closing():
                    return
                sink.write(data)
                if direction == "requests":
                    watcher.requests(data)
                await sink.drain()

    def _heal(self):
        for each in self._passing.values():
            each.set()


class Balancer:
    """One address for several APIs. Like a Kubernetes Service, it picks one for each connection."""

    def __init__(self, apis):
        self._apis, self._ready = apis, set()

    async def open(self, stack):
        self.url = f"http://{LOOPBACK}:{await _listen(stack, self._serve)}"
        for api in self._apis:
            stack.callback(asyncio.create_task(self._probe(api)).cancel)
        return self

    async def _probe(self, api):
        while True:
            (self._ready.add if await api.is_ready() else self._ready.discard)(api)
            await asyncio.sleep(2 if api in self._ready else 0.5)

    async def _serve(self, from_caller, to_caller):
        if self._ready:
            await random.choice([*self._ready]).relay.serve(from_caller, to_caller)
        else:
            to_caller.transport.abort()


async def _listen(stack, serve):
    server = await asyncio.start_server(serve, LOOPBACK, 0)
    stack.callback(server.close)
    return server.sockets[0].getsockname()[1]
