"""The secret filter's misses and false positives, and its speed on ordinary and hostile input.

`BENCH_CORPUS` lists the folders of ordinary files, as `PATH` does. By default they are the
installed packages.
"""

import json
import os
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from ..core.base import limits
from ..core.base.encoding import parse_json
from ..core.base.errors import InvalidInput
from ..core.redaction.filter import find_leaks, redact_and_report
from ..core.redaction.secret_names import MARKER
from .leak_samples import HELD_OUT, WRAPPINGS, Wrapping, samples, survives
from .timing import Figures

EACH = 200  # secrets in each wrapping
PER_KIND = 4 * limits.MIB
PER_FILE = 256 * limits.KIB
_SIZES = (256 * limits.KIB, limits.MIB)
_KINDS = {".json": "JSON", ".log": "logs", ".md": "docs", ".rst": "docs"}
_KINDS |= dict.fromkeys((".py", ".js", ".ts"), "source")
# Each is repeated to the size that is wanted.
_HOSTILE = [
    "password=" + "A1b2" * 60 + "&",
    *("a", " ", "\\", '"', "\\n", "%25", "&amp;", "\x1b[", "A1b2", "-eyJ", "sk-", "://a:", "key"),
    *("password", "password ", "password=", 'password="', "password=a1b2c3 ", "token: a\n"),
    *('\\"password\\":\\"', "name: password\n", "<password>", "id,password\n", "password|"),
    *("password: |\n ", "cookie: a", "curl a ", "mysql -u ", "bearer "),
    "cGFzc3dvcmQ9YWJjMTIz" * 2 + " ",
    *("-----BEGIN PRIVATE " + "KEY-----", "-----BEGIN PRIVATE " + "KEY-----Name: ", "\n"),
    *("<think>", "</think>", "`<think>`", "thought=True ", "(thought=True)", '"reasoning":{'),
    *("reasoning", "thinking.text", "%22password%22%3A", '{"a":"', "password=%41&"),
]


async def measure() -> Figures:
    files = _corpus()
    figures = _caught("tuned", WRAPPINGS) | _caught("held out", HELD_OUT)
    for kind, values in files.items():
        figures[f"ordinary {kind}"] = _altered(values)
    return figures | _times(files)


def _caught(name: str, wrappings: dict[str, Wrapping]) -> Figures:
    missed = Counter(
        sample.wrapping
        for sample in samples(wrappings, EACH, seed=2)
        if survives(sample.secret, redact_and_report(sample.value, reasoning=True)[0])
    )
    total = EACH * len(wrappings)
    return {
        f"secrets withheld, {name}": f"{total - missed.total()} of {total}",
        f"secrets missed, {name}": dict(missed),
    }


def _corpus() -> dict[str, list[Any]]:
    """Load up to `PER_KIND` of each kind of file, in an order that favours no package."""
    folders = os.environ.get("BENCH_CORPUS") or sysconfig.get_path("purelib")
    paths = [path for each in folders.split(os.pathsep) for path in Path(each).rglob("*")]
    found: dict[str, list[Any]] = {kind: [] for kind in _KINDS.values()}
    sizes: Counter[str] = Counter()
    seen = set()
    for path in sorted(paths, key=lambda path: (path.stem[::-1], path)):
        kind = _KINDS.get(path.suffix)
        if kind is None or sizes[kind] >= PER_KIND or not path.is_file():
            continue
        with suppress(OSError, UnicodeError, InvalidInput):
            text = path.read_text(encoding="utf-8")
            text = text if kind == "JSON" else text[:PER_FILE]
            if text not in seen and len(text) <= PER_FILE:
                found[kind].append(parse_json(text) if kind == "JSON" else text)
                sizes[kind] += len(text)
                seen.add(text)
    return {kind: values for kind, values in found.items() if values}


def _altered(values: list[Any]) -> str:
    """Count every redaction as a false positive, even that of an example password."""
    counts = [json.dumps(redact_and_report(it, reasoning=True)[0]).count(MARKER) for it in values]
    size = sum(len(it if isinstance(it, str) else json.dumps(it)) for it in values) / limits.MIB
    units = sum(1 for value in values for _ in _units(value))
    return (
        f"{sum(counts)} markers in {units} lines or values, {size:.1f} MiB;"
        f" {sum(map(bool, counts))} of {len(values)} files altered"
    )


def _units(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _units(inner)
    else:
        yield from value.splitlines() if isinstance(value, str) else [value]


def _times(files: dict[str, list[Any]]) -> Figures:
    figures: Figures = {}
    for kind, values in files.items():
        size = len(json.dumps(values)) / limits.MIB
        figures[f"seconds to check 1 MiB of {kind}"] = round(sum(map(_seconds, values)) / size, 2)
    spans = {
        piece: [_seconds(_repeated(piece, size), filtering=True) for size in _SIZES]
        for piece in _HOSTILE
    }
    steepest = max(spans, key=lambda piece: spans[piece][1] / spans[piece][0])
    slowest = max(spans, key=lambda piece: spans[piece][1])
    return figures | {
        "hostile inputs": len(spans),
        "slowest hostile input": slowest,
        "its seconds at 256 KiB and 1 MiB": [round(each, 2) for each in spans[slowest]],
        "median growth for 4 times the size": round(median(b / a for a, b in spans.values()), 1),
        "most growth": [steepest, *(round(each, 2) for each in spans[steepest])],
    }


def _repeated(piece: str, size: int) -> str:
    return piece * (size // len(piece) // 2 * 2)  # an even number, so that quotes pair up alike


def _seconds(value: Any, filtering: bool = False) -> float:
    started = time.process_time()
    _ = redact_and_report(value, reasoning=True) if filtering else find_leaks(value)
    return time.process_time() - started
