"""Run the benchmarks, or those that are named, and write their figures to a JSON file."""

import argparse
import asyncio
import json
import os
import platform
from importlib import import_module
from pathlib import Path

from ..client._local.files import write_file
from .timing import Figures

PARTS = (
    "decisions",
    "lifecycles",
    "postgresql",
    "revocation",
    "gateway",
    "frameworks",
    "startup",
    "fairness",
    "streams",
    "healing",
    "key_revocation",
    "large_export",
    "growth",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help="modules of this folder")
    options = parser.parse_args()
    figures: Figures = {
        "machine": f"{os.cpu_count()} cores, {platform.machine()}",
        "python": platform.python_version(),
    }
    for part in options.parts:
        measured = asyncio.run(import_module(f".{part}", __package__).measure())
        print("\n".join(f"{name}: {value}" for name, value in measured.items()), flush=True)
        figures |= measured
        write_file(options.file, json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
