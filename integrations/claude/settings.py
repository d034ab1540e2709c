"""The settings that Claude Code is started with: the user's own, and the hooks."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ...core.base.errors import InvalidInput
from .session import EVENTS, TIMEOUT

# With these, hooks are skipped, or the work happens in a process or on a machine that lacks them.
_WITHOUT_HOOKS = {
    *("--bare", "--safe-mode", "--bg", "--background", "--cloud", "--remote", "--environment"),
    *("--desktop", "--tmux"),
}
_FIXED = {
    "disableAllHooks": False,
    "disableSkillShellExecution": True,  # a skill's !`command` passes no hook
}
_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",  # a file named with an @ is read with no hook
    "CLAUDE_CODE_SIMPLE": "0",  # what --bare sets
    "CLAUDE_CODE_SAFE_MODE": "0",
}
_FROM_THE_FILE = re.compile(r"\A(Read|Edit|Write)\(/(?!/)")


class _Permissions(BaseModel, extra="allow"):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []


class _Settings(BaseModel, extra="allow"):
    permissions: _Permissions = _Permissions()
    hooks: dict[str, list[Any]] = {}
    env: dict[str, Any] = {}


def require_hooks_run(flag: str) -> None:
    if flag in _WITHOUT_HOOKS:
        raise InvalidInput(f"with {flag}, no hook would check Claude Code; leave it out")


def write_settings(folder: Path, settings: dict[str, Any]) -> str:
    """Return the path of a private file. On the command line, anyone could read their `env`."""
    (file := folder / "claude-settings.json").touch(mode=0o600)
    file.write_text(json.dumps(settings), encoding="utf-8")
    return str(file)


def guarded_settings(given: str, project: Path, command: str | None = None) -> dict[str, Any]:
    """Return settings that leave no way around the hooks, and that run `command` as a hook.

    `given` is the value of `--settings`: JSON, or the path of a file.
    """
    if given.lstrip().startswith("{"):
        settings = _read(given, project)
    else:
        settings = _read(project / given, (project / given).parent)
    if getattr(settings, "disableAllHooks", False):
        raise InvalidInput("--settings: disableAllHooks would switch the guard off; remove it")
    # The project's settings are not loaded, but what they forbid stays forbidden.
    for file in (project / ".claude/settings.json", project / ".claude/settings.local.json"):
        if file.is_file():
            theirs = _read(file, project).permissions
            settings.permissions.ask += theirs.ask
            settings.permissions.deny += theirs.deny
    hook = {"type": "command", "command": command, "timeout": TIMEOUT, "onFailure": "block"}
    for event in (*EVENTS, "SessionStart") if command else ():
        settings.hooks.setdefault(event, []).append({"hooks": [hook]})
    settings.env |= _ENVIRONMENT
    return settings.model_dump() | _FIXED


def _read(source: Path | str, folder: Path) -> _Settings:
    """Read settings, and make absolute the rules whose paths start from `folder`."""
    name = source if isinstance(source, Path) else "--settings"
    try:
        text = source.read_text("utf-8-sig") if isinstance(source, Path) else source
        settings = _Settings.model_validate_json(text.strip() or "{}")
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InvalidInput(": ".join(filter(None, (str(name), where, first["msg"])))) from None
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"{name}: {error}") from None
    for rules in (settings.permissions.allow, settings.permissions.ask, settings.permissions.deny):
        rules[:] = (_FROM_THE_FILE.sub(lambda it: f"{it[1]}(/{folder}/", rule) for rule in rules)
    return settings
