"""The fault run's own tools: what they cut, fill and count must be what they report."""

import asyncio
import random
import subprocess
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path

import pytest

from handoff_workbench.core.protocol.batch import Request

from ...live import eventually
from ...tenant import batch_of
from ..chaos import HARMS, KINDS, failures, require_small_disks
from ..chaos.schedule import schedule
from .disks import SmallDisk
from .network import Relay
from .traffic import ApiWatcher, PostgresqlWatcher, TemporalWatcher


class Ends:
    """Both ends of one connection through a relay."""

    @classmethod
    async def open(cls, stack, *watcher):
        self, accepted = cls(), asyncio.Queue()
        server = await asyncio.start_server(lambda *it: accepted.put_nowait(it), "127.0.0.1", 0)
        stack.callback(server.close)
        self.relay = await Relay(lambda: server.sockets[0].getsockname()[1], *watcher).open(stack)
        replies, to_server = await asyncio.open_connection("127.0.0.1", self.relay.port)
        requests, to_caller = await accepted.get()
        self.readers = {"requests": requests, "replies": replies}
        self.writers = {"requests": to_server, "replies": to_caller}
        for each in self.writers.values():
            stack.callback(each.close)
        return self

    async def deliver(self, direction, data):
        self.writers[direction].write(data)
        assert await self.readers[direction].readexactly(len(data)) == data


def post_of(command):
    body = Request(commands=(command,)).text().encode()
    return b"POST /v1/commands HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize(("cut", "other"), [("requests", "replies"), ("replies", "requests")])
async def test_a_one_way_cut_holds_only_its_direction(cut, other, resets):
    async with AsyncExitStack() as stack:
        ends = await Ends.open(stack)
        ends.relay.hold([cut])
        ends.writers[cut].write(b"held")
        arriving = asyncio.create_task(ends.readers[cut].read(4))
        for _ in range(5):
            await ends.deliver(other, b"passes")
        assert not arriving.done()
        ends.relay.release(resets)
        assert await arriving == (b"" if resets else b"held")


async def test_a_command_is_in_flight_only_through_what_has_it_and_until_it_is_answered(tenant):
    command, unanswered = tenant.sign_create(), set()
    post, (sent,) = post_of(command), batch_of(command).submissions
    async with AsyncExitStack() as stack:
        api, database, temporal = every = [
            await Ends.open(stack, partial(watcher, unanswered))
            for watcher in (ApiWatcher, PostgresqlWatcher, TemporalWatcher)
        ]
        for ends, direction, data, expected in [
            (api, "requests", b"GET /v1/handoffs HTTP/1.1\r\n\r\n", [0, 0, 0]),
            (api, "replies", b"HTTP/1.1 200 OK\r\n\r\n", [0, 0, 0]),
            (api, "requests", post[:-1], [0, 0, 0]),
            (api, "requests", post[-1:], [1, 0, 0]),
            (database, "requests", b"SELECT 1", [1, 0, 0]),
            (database, "requests", sent.digest.encode(), [1, 1, 0]),
            (database, "replies", b"Z\0\0\0\x05T", [1, 1, 0]),
            (database, "replies", b"Z\0\0\0\x05I", [1, 0, 0]),
            (temporal, "requests", b"a health check", [1, 0, 0]),
            (temporal, "requests", sent.command.workflow.encode(), [1, 0, 1]),
            (database, "requests", sent.digest.encode(), [1, 1, 1]),
            (api, "replies", b"HTTP/1.1 202 Accepted\r\n\r\n", [0, 0, 0]),
        ]:
            await ends.deliver(direction, data)
            assert [len(each.relay.in_flight()) for each in every] == expected, data[:40]


@pytest.mark.parametrize("reply", [b"HTTP/1.1 200 OK\r\n\r\n", b""], ids=["answered", "closed"])
async def test_a_command_is_no_longer_in_flight_while_a_cut_holds_its_reply(tenant, reply):
    async with AsyncExitStack() as stack:
        api = await Ends.open(stack, partial(ApiWatcher, set()))
        await api.deliver("requests", post_of(tenant.sign_create()))
        api.relay.hold(["replies"])
        assert api.relay.in_flight()
        api.writers["replies"].write(reply)
        api.writers["replies"].write_eof()

        async def has_ended():
            return not api.relay.in_flight()

        await eventually(has_ended)


@pytest.mark.slow
def test_a_small_disk_fills_and_is_mounted_only_for_its_own_processes():
    require_small_disks()
    with ExitStack() as stack:
        disk = SmallDisk(stack)
        write = disk.command("sh", "-c", f"LC_ALL=C cp /bin/sh {disk.path}/file")
        with disk.nearly_full():
            disk.fill()
            assert b"No space left on device" in subprocess.run(write, capture_output=True).stderr
        subprocess.run(write, check=True)
        assert not any(disk.path.iterdir())
        assert str(disk.path) not in Path("/proc/self/mounts").read_text()


def test_a_seed_fixes_a_schedule_of_every_kind_in_which_no_group_hits_a_target_twice():
    groups, again, other = (schedule(random.Random(seed), 149, KINDS[:-1]) for seed in (1, 1, 2))
    assert groups == again != other
    assert sum(map(len, groups)) == 149
    assert {fault.kind for each in groups for fault in each} == set(KINDS) - {"upgrade"}
    assert all(len({fault.target for fault in each}) == len(each) for each in groups)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"handoffs": 999}, "Only 999 of 1000 handoffs"),
        ({"faults": 149}, "Only 149 of 150 faults"),
        ({"faults_in_flight": 74}, "Only 74 of 150 faults hit a command"),
        ({"faults_overlapping": 0}, "No faults overlapped"),
        ({"by_kind": KINDS[:-1]}, "No fault of the kind 'upgrade'"),
        ({"upgrade": {"invariants": "BROKEN"}}, "The invariants are BROKEN"),
        ({"crashes": ["api-0.log"]}, "A process exited by itself: see api-0.log"),
    ],
)
def test_a_run_that_proves_too_little_fails(change, said):
    asked = {"handoffs": 1000, "faults": 150, "kinds": KINDS}
    report = asked | dict.fromkeys(HARMS, 0) | {"asked": asked, "by_kind": KINDS}
    report |= {"faults_in_flight": 75, "faults_overlapping": 2, "invariants": "hold"}
    report |= {"errors": [], "crashes": []}
    assert (failures(report), failures(report | change)) == ([], [said])
