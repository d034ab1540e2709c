import asyncio
import json

import pytest

from ..programs import run


@pytest.fixture
def handoff(live, tmp_path, monkeypatch):
    """Runs `handoff` on a thread, since the service runs on this one."""
    monkeypatch.setenv("HANDOFF_URL", live.service.url)
    monkeypatch.chdir(tmp_path)

    async def command(line, *more, **options):
        done = await asyncio.to_thread(run, [*line.split(), *more], **options)
        return json.loads(done.stdout) if "--json" in line else done

    return command
