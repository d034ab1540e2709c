"""Measure each pair in turn against one `handoff up`, and write the medians to a JSON file."""

import asyncio
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..client.files import write_file
from ..client.home import ELSEWHERE, Home, Local
from .bare import bare_lifecycles
from .startup import HANDOFF, command_seconds
from .stepwise import stepwise_lifecycles

ROUNDS, LIFECYCLES, AT_ONCE = 5, 64, 16


async def per_second(lifecycle: Callable[[], Awaitable[None]], count: int) -> float:
    left = iter(range(count))

    async def one_after_another() -> None:
        for _ in left:
            await lifecycle()

    started = time.perf_counter()
    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))
    return count / (time.perf_counter() - started)


async def measure(home: Home, local: Local) -> dict[str, object]:
    rounds = []
    async with stepwise_lifecycles(home) as ours, bare_lifecycles(local.temporal_address) as bare:
        for lifecycle in (ours, bare):
            await per_second(lifecycle, AT_ONCE)  # to warm up
        for _ in range(ROUNDS):
            rounds.append([await per_second(each, LIFECYCLES) for each in (ours, bare)])
            print("lifecycles a second: ours {:.1f}, bare {:.1f}".format(*rounds[-1]))
    return {
        "stepwise_vs_temporal": round(statistics.median(a / b for a, b in rounds), 2),
        "stepwise_per_second": round(statistics.median(a for a, _ in rounds), 1),
        "bare_per_second": round(statistics.median(b for _, b in rounds), 1),
        "machine": f"{os.cpu_count()} cores, {platform.machine()}",
        "python": platform.python_version(),
    }


@contextmanager
def service() -> Iterator[tuple[Home, Local]]:
    # Load goes only to our own stack.
    for variable in (*ELSEWHERE, "HANDOFF_TEMPORAL_ADDRESS", "HANDOFF_DATABASE_URL"):
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"HANDOFF_HOME": folder, "HANDOFF_RATE_LIMIT": "1000000/minute"}
        command = [*HANDOFF, "up", "--port=0", "--json"]
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as up:
            try:
                yield Home(folder), Local.model_validate_json(next(iter(up.stdout or ()), b""))
            finally:
                up.terminate()


def main(out: Path) -> None:
    with service() as (home, local):
        waits = {"command_seconds": command_seconds(home)}
        figures = json.dumps(asyncio.run(measure(home, local)) | waits, indent=2)
    write_file(out, figures + "\n")
    print(figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
