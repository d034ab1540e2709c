"""Running JavaScript against the built client, as `triage`, `reviewer` or `eve`."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

from ..programs import ROOT, environment, node

DIST = (ROOT / "typescript" / "dist").as_uri()
PRELUDE = f"""
import * as hw from "{DIST}/index.js";
import {{ connect }} from "{DIST}/node.js";
import {{ readFileSync }} from "node:fs";
const given = JSON.parse(readFileSync(0, "utf8"));
const say = (value) => console.log(JSON.stringify(value ?? null));
const failure = async (work) => {{
  try {{ await work(); }} catch (it) {{ return [it.name, it.code ?? null, it.message]; }}
}};
const firstOffer = async () => (await connect("reviewer").offers().next()).value;
"""


@asynccontextmanager
async def running(code, given=None, **settings):
    """Run a script, and yield a function that reads its next `say`. It must exit by itself."""
    process = await asyncio.create_subprocess_exec(
        *(node(), "--input-type=module", "--eval", PRELUDE + code),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=environment(**settings),
        limit=2**22,
    )
    try:
        process.stdin.write(json.dumps(given, default=os.fspath).encode())
        process.stdin.close()

        async def read_line():
            return json.loads(await process.stdout.readline())

        async with asyncio.timeout(90):
            yield read_line
            assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def said(code, given=None, **settings):
    async with running(code, given, **settings) as read_line:
        return await read_line()
