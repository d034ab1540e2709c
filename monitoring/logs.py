"""Log lines, as JSON or text. An exception is logged by type and location, never by message."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Literal

from ..core.base.text import visible
from ..core.base.times import to_iso

Format = Literal["json", "text"]
Level = Literal["info", "warning", "error"]


def log_to_stderr(form: Format, level: Level) -> None:
    """Set up logging. Libraries stay at warning level: below it they log URLs and requests."""
    handler, least = logging.StreamHandler(), logging.getLevelNamesMapping()[level.upper()]
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(level=max(least, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("handoff_workbench").setLevel(least)
    logging.captureWarnings(True)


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
