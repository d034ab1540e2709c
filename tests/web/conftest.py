import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
from playwright.async_api import async_playwright, expect

from ..servers import program
from .organisation import Misbehaving, enrolled
from .people import Person, Window

expect.set_options(timeout=30_000)

_ONLY_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--no-proxy-server",
]


@asynccontextmanager
async def launched(*flags):
    others = filter(shutil.which, ("chromium-browser", "google-chrome"))
    path = program(next(others, "chromium"))
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=[*_ONLY_LOOPBACK, *flags])


@pytest.fixture(scope="module")
async def chromium():
    async with launched() as it:
        yield it


@pytest.fixture
async def origin(live):
    return await live.web_ui(temporal_ui="http://localhost:8233")


@pytest.fixture
async def window(chromium):
    """Opens a browser of its own, with an authenticator. No page may log an error of ours."""
    opened = []

    async def new(**options):
        opened.append(await Window.opened(chromium, **options))
        return opened[-1]

    yield new
    for each in opened:
        with suppress(TimeoutError):  # Chromium may never answer; it ends with the module
            await asyncio.wait_for(each.page.context.close(), 20)
    assert [fault for each in opened for fault in each.faults] == []


@pytest.fixture
async def browser_of(live, origin, window):
    async def signed_in(name, way="Create a passkey", **options):
        it = await window(**options)
        await it.sign_in(await live.client(name, url=origin).sign_in_link(), way)
        return it

    return signed_in


@pytest.fixture
async def person(live, origin):
    """Signed in over plain HTTP, with a key such as a browser keeps."""
    async with AsyncExitStack() as stack:

        async def signed_in(name=None, at=origin):
            it = Person(at)
            stack.push_async_callback(it.http.aclose)
            if name:
                (await it.join(await live.client(name, url=at).sign_in_link())).raise_for_status()
            return it

        yield signed_in


@pytest.fixture
async def provider():
    it = Misbehaving()
    await it.up()
    yield it
    await it.down()


@pytest.fixture
async def fay(live, person):
    """A person who signed in through the provider. `origin` must have the `provider`."""
    return await enrolled(live, await person())
