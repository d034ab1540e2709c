"""The TypeScript client's waits share a few streams."""

import pytest

from handoff_workbench.api import streams

from .node import running

pytestmark = pytest.mark.slow


async def test_many_waits_fit_a_small_share_of_streams(live, monkeypatch):
    monkeypatch.setattr(streams, "file_limit", lambda: 48)  # six streams for an identity
    handoffs = [await live.tenant.reach("created") for _ in range(3)]
    code = """
    const [client, stop, waits, streams] = [connect("triage"), new AbortController(), [], []];
    const real = fetch;
    globalThis.fetch = async (url, options) => {
      const response = await real(url, options);
      if (response.headers.get("content-type").includes("stream")) streams.push(options.signal);
      return response;
    };
    const wait = async (id, options) => {
      const handoff = await client.get(id);
      return () => handoff.wait(["offered"], options);
    };
    const abandoned = failure(await wait(given[0], { signal: stop.signal }));
    for (let n = 0; n < 30; n++) waits.push((await wait(given[n % 3]))());
    stop.abort();
    while (!streams.length) await new Promise((resume) => setTimeout(resume, 10));
    say([(await abandoned)[0], streams.filter((signal) => !signal.aborted).length]);
    say((await Promise.all(waits)).length);
    """
    settings = live.settings | {"HANDOFF_URL": await live.web_ui()}
    async with running(code, [each.id for each in handoffs], **settings) as read_line:
        error, still_open = await read_line()
        assert (error, still_open <= 4) == ("AbortError", True)
        for each in handoffs:
            await live.tenant.accepted(live.tenant.sign("omar", "approve", each))
        assert await read_line() == 30
