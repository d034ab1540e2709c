"""How long a person waits for a command, from the start of its process to the end."""

import json
import os
import statistics
import subprocess
import time

from ..client._local.home import Home
from .stack import HANDOFF, throwaway_stack
from .timing import Figures

_RUNS = {
    "demo": 3,  # first, since it writes the bundle
    "--help": 9,
    "authority compare authority.json authority.json": 9,
    "verify-bundle handoff-demo/bundle.json --trust handoff-demo/trust.json": 9,
    "list --limit 1": 9,
}


async def measure() -> Figures:
    with throwaway_stack() as stack:
        return {"command_seconds": _command_seconds(stack.home)}


def _command_seconds(home: Home) -> dict[str, float]:
    authority = {"allow": {"capabilities": "repo.read"}, "expires": "1h", "depth": 1}
    (home.path / "authority.json").write_text(json.dumps(authority))
    environment = os.environ | {"HANDOFF_HOME": str(home.path)}

    def seconds(line: str) -> float:
        started = time.perf_counter()
        command = [*HANDOFF, *line.split()]
        done = subprocess.run(command, cwd=home.path, env=environment, capture_output=True)
        if done.stderr:
            raise RuntimeError(f"{line}: {done.stderr.decode()}")
        return time.perf_counter() - started

    return {
        line.split()[0]: round(statistics.median(seconds(line) for _ in range(runs)), 2)
        for line, runs in _RUNS.items()
    }
