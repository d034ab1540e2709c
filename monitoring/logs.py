"""Log lines, as JSON or text. An exception is logged by type and location, never by message."""

import json
import logging
import sys
import threading
import traceback
from collections import Counter
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Literal, TextIO

from ..core.base.text import visible
from ..core.base.times import to_iso

Format = Literal["json", "text"]
Level = Literal["info", "warning", "error"]

_REPEAT_SECONDS = 60
_MOST_REMEMBERED = 1_000
_MOST_VARIANTS = 100  # of one message, in a minute


def log_to_stderr(form: Format, level: Level) -> None:
    """Set up logging. Libraries stay at warning level: below it they log URLs and requests."""
    handler, least = CountingHandler(sys.stderr), logging.getLevelNamesMapping()[level.upper()]
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(level=max(least, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("handoff_workbench").setLevel(least)
    logging.captureWarnings(True)


class CountingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes a warning or an error once, and then once a minute with how often it was `repeated`.

    Lines that differ in a value, such as an id, are written and counted apart. Past the first
    hundred of them in a minute, the rest share one count.
    """

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._repeats: dict[str, tuple[dict[str, str], int]] = {}
        self._variants = Counter[tuple[str, str]]()
        self._timer: threading.Timer | None = None

    def emit(self, record: logging.LogRecord) -> None:
        try:
            is_repeat = record.levelno >= logging.WARNING and self._count(record)
        except Exception:  # as with any handler, a bad message must not fail its caller
            self.handleError(record)
            return
        if not is_repeat:
            super().emit(record)

    def write_counts(self) -> None:
        """Write each count, and forget the lines that have stopped repeating."""
        with self.lock or nullcontext():
            for key, fields in self._write_counts().items():
                self._remember(key, fields)

    def close(self) -> None:
        with self.lock or nullcontext():
            self._write_counts()
        super().close()

    def _write_counts(self) -> dict[str, dict[str, str]]:
        if self._timer:
            self._timer.cancel()
        counted = {key: each for key, each in self._repeats.items() if each[1]}
        self._repeats, self._timer = {}, None
        self._variants.clear()
        for fields, count in counted.values():
            changed = {"time": to_iso(datetime.now(UTC)), "repeated": count}
            line = {"levelname": fields["level"].upper(), "counted": fields | changed}
            line["msg"] = f"{fields['message']} repeated={count}"  # for a plain formatter
            super().emit(logging.makeLogRecord(line))
        return {key: fields for key, (fields, _) in counted.items()}

    def _count(self, record: logging.LogRecord) -> bool:
        fields = _fields(record)
        key = repr(fields | {"time": None})
        # asyncio has no format string: it puts the values on the lines after the first.
        template = (record.name, str(record.msg).partition("\n")[0])
        if key not in self._repeats and self._variants[template] >= _MOST_VARIANTS:
            key, fields = repr(template), fields | {"variants": "many"}
            self._repeats.setdefault(key, (fields, 0))
        if key in self._repeats:
            self._repeats[key] = (fields, self._repeats[key][1] + 1)
            return True
        if len(self._repeats) >= _MOST_REMEMBERED:
            self.write_counts()
        if len(self._repeats) < _MOST_REMEMBERED:
            self._remember(key, fields)
            self._variants[template] += 1
        return False

    def _remember(self, key: str, fields: dict[str, str]) -> None:
        self._repeats[key] = (fields, 0)
        if self._timer is None:
            self._timer = threading.Timer(_REPEAT_SECONDS, self.write_counts)
            self._timer.daemon = True
            self._timer.start()


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_fields(record))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        del fields["logger"]
        start = [fields.pop("time"), fields.pop("level").upper(), fields.pop("message")]
        return visible(" ".join([*start, *(f"{key}={value}" for key, value in fields.items())]))


def _fields(record: logging.LogRecord) -> dict[str, str]:
    if counted := getattr(record, "counted", None):
        return dict(counted)
    fields = {
        "time": to_iso(datetime.fromtimestamp(record.created, UTC)),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage().strip(),
        **getattr(record, "about", {}),
    }
    if record.exc_info and (error := record.exc_info[1]):  # its message may quote any value
        frames = traceback.extract_tb(error.__traceback__)[::-1][:8]
        fields["error"] = type(error).__name__
        fields["at"] = " < ".join(f"{each.filename}:{each.lineno}" for each in frames)
    return fields
