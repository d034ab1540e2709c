"""Streams and idle connections cannot take all of a process's open files."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from handoff_workbench.api import admission, streams
from handoff_workbench.service import components, connections, serving

from ...live import eventually
from ...web.people import Person

NO_SUCH = "/v1/commands/sha256:" + "0" * 64


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def allow_files(monkeypatch):
    def allow(files):
        for module in (streams, serving, components):
            monkeypatch.setattr(module, "file_limit", lambda: files)

    return allow


def turned_away(caplog):
    return [each.about for each in caplog.records if each.msg.startswith("Turning away")]


async def hold(stack, live, url, bearer, count):
    """Open that many streams, and return the statuses."""
    opening = (live.http.stream("GET", f"{url}/v1/events", headers=bearer) for _ in range(count))
    return [(await stack.enter_async_context(each)).status_code for each in opening]


async def test_every_kind_of_stream_counts_and_others_are_still_answered(
    live, allow_files, stack, caplog
):
    allow_files(32)
    url, tenant, admin = await live.web_ui(), live.tenant, await live.bearer("admin")
    grant, browser = tenant.triages_grant, Person(url)
    stack.push_async_callback(browser.http.aclose)
    action = await tenant.accepted(tenant.sign_reserve(grant, capability="repo.read"))
    await browser.join(await live.client("admin", url=url).sign_in_link())
    async with AsyncExitStack() as held:
        assert await hold(held, live, url, admin, 4) == [200] * 4
        paths = ["/v1/events", f"/v1/links/{grant.id}/events", f"{NO_SUCH}?wait=1"]
        paths.append(f"/v1/actions/{action.id}?unless=reserved")
        refused = [await live.http.get(url + path, headers=admin) for path in paths]
        offers = {"items": [{"offers_after": 0}]}
        refused.append(await live.http.post(f"{url}/v1/watch", json=offers, headers=admin))
        for path in ("/changes?after=0", "/admin/changes?after=0&invited=x"):
            refused.append(await browser.http.get(path))
        assert {(each.status_code, each.json()["detail"]) for each in refused} == {
            (429, "admin has reached the limit of 4 open streams and long polls")
        }
        assert {each.headers["Retry-After"] for each in refused} == {"1"}
        assert turned_away(caplog)[:5] == [{"tenant": tenant.name, "identity": "admin"}] * 5
        assert (await live.http.get(f"{url}/v1/handoffs", headers=admin)).status_code == 200
        assert await hold(held, live, url, await live.bearer("omar"), 1) == [200]

    async def has_room():
        return await hold(stack, live, url, admin, 1) == [200]

    await eventually(has_room)


@pytest.mark.slow
async def test_long_polls_hold_up_no_read_and_end_with_their_clients(live, allow_files):
    allow_files(8 * (share := 20))
    url, tenant, admin = await live.web_ui(), live.tenant, await live.bearer("admin")
    reserve = tenant.sign_reserve(tenant.triages_grant, capability="repo.read")
    path = f"{url}/v1/actions/{(await tenant.accepted(reserve)).id}"

    async def is_full():
        return (await live.http.get(f"{path}?unless=done", headers=admin)).status_code == 429

    async def has_room():
        return not await is_full()

    async def poll():
        while (await live.http.get(f"{path}?unless=reserved&wait=60", headers=admin)).is_error:
            pass  # the probe had the last place

    polls = [asyncio.create_task(poll()) for _ in range(share)]
    await eventually(is_full)
    assert (await live.http.get(path, headers=admin)).status_code == 200
    for each in polls:
        each.cancel()
    await asyncio.wait_for(eventually(has_room), 30)


async def test_busy_identities_leave_room_for_one_with_few_streams(tenant, stack):
    limit = streams.StreamLimit(files=256)
    held = {}
    for name in ("triage", "reviewer", "eve", "pia", "omar", "ana", "admin"):
        reader, held[name] = await tenant.reader(name), 0
        with pytest.raises(Exception, match="open streams"):  # noqa: PT012
            while True:
                stack.enter_context(limit.holding(reader))
                held[name] += 1
    assert list(held.values()) == [32, 32, 32, 8, 8, 8, 8]


async def connect(stack, url, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    stack.callback(writer.close)
    writer.write(sent)
    return asyncio.ensure_future(read_to_end(reader))


async def read_to_end(reader):
    try:
        return await reader.read()
    except ConnectionError:
        return b""


UNFINISHED = (
    b"",
    b"GET /healthz HTTP/1.1\r\nHost: loc",
    b"POST /v1/tokens HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
    b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea",
)


@pytest.mark.parametrize("by", ["a new connection", "time"])
async def test_idle_connections_are_closed_and_streams_stay(
    live, allow_files, stack, monkeypatch, by
):
    allow_files(16)
    url, omar = await live.web_ui(), await live.bearer("omar")
    stream = await stack.enter_async_context(live.http.sse(f"{url}/v1/events", headers=omar))
    idle = [await connect(stack, url, sent) for sent in UNFINISHED]
    if by == "time":
        monkeypatch.setattr(connections, "_REQUEST_SECONDS", 0.2)
    else:
        for _ in range(40):
            await connect(stack, url, b"")
        assert (await live.http.get(f"{url}/v1/handoffs", headers=omar)).status_code == 200
    await asyncio.wait_for(asyncio.gather(*idle), 30)
    handoff = await live.tenant.reach("created")
    assert handoff.id in (await anext(aiter(stream))).data


async def test_requests_that_wait_for_a_refusal_give_way_to_others(
    live, allow_files, stack, monkeypatch, caplog
):
    allow_files(16)
    request = b"GET /v1/handoffs HTTP/1.1\r\nHost: localhost\r\n\r\n"
    async with live.service.another_api(rate_limit="1/hour") as url, AsyncExitStack() as flood:
        assert [(await live.http.get(f"{url}/v1/handoffs")).status_code for _ in "12"] == [401, 429]
        assert turned_away(caplog) == [{"address": "127.0.0.1"}]
        monkeypatch.setattr(admission, "_REFUSAL_DELAY", 2)
        for _ in range(40):
            await connect(flood, url, request)
            await asyncio.sleep(0.005)
        assert (await live.http.get(f"{url}/healthz")).status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize(("is_service", "expected"), [(True, "512"), (False, "256")])
def test_only_the_service_raises_the_file_limit_for_itself_and_its_children(is_service, expected):
    program = f"""
import os, resource
from handoff_workbench.service.serving import run_until_stopped
async def work(): os.system("ulimit -n")
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 512))
run_until_stopped(work(), is_service={is_service})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == expected
