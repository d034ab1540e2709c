"""`make chaos`: run handoffs under a seeded schedule of faults, and check the results."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pytest

from handoff_workbench.service.serving import run_until_stopped

from ..breaks import BREAKS
from . import KINDS, chaos, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    for name, usual in {"handoffs": 1000, "faults": 150, "seed": 1, "timeout": 180}.items():
        parser.add_argument(f"--{name}", type=int, default=usual)
    ways = sorted({each.split()[0] for each in KINDS})
    parser.add_argument("--without", nargs="+", default=[], choices=ways)
    parser.add_argument("--break", choices=BREAKS, help="break the service, to see the run fail")
    options = vars(parser.parse_args())
    file, without = options.pop("report"), options.pop("without")
    if broken := options.pop("break"):
        options["patch"], without = BREAKS[broken], [*without, "upgrade"]  # it needs today's tables
    kinds = [each for each in KINDS if each.split()[0] not in without]

    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)  # or an earlier run's report could pass for this one's
    folder = Path(tempfile.mkdtemp(prefix="chaos-", dir=file.parent)).resolve()
    print(f"The processes' logs are in {folder}.", flush=True)
    try:
        report = run_until_stopped(chaos(folder, kinds=kinds, **options), is_service=True)
    except pytest.skip.Exception as lacking:
        sys.exit(f"{lacking}\nTo run the rest, see docs/reference/fault-testing.md.")
    if report is None:
        sys.exit("Interrupted.")
    report["failures"] = failures(report)
    file.write_text(text := json.dumps(report, indent=2) + "\n")
    print(text, end="")
    sys.exit(bool(report["failures"]))


main()
