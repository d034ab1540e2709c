"""Answering the hook messages of one run of Claude Code, from its command or from its SDK."""

import asyncio
import logging
import os
import re
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...client import Guard
from ...client.guard import proxying
from ...client.guard.guard import state_of
from ...core.authority import ActionScope, command_resource
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.text import names_a_command, quoted, visible
from ...core.redaction.filter import redacted
from ...core.tools.shell import Effect
from .. import git_files
from . import outcomes, tools
from .calls import OpenCall, may_read

Message = Mapping[str, Any]
Answer = dict[str, Any]

EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "ConfigChange")
TIMEOUT = 7 * 24 * 3600  # seconds, since a hook waits for a person's approval

_log = logging.getLogger(__name__)
_RESOURCE_TOOLS = ("ListMcpResourcesTool", "ReadMcpResourceTool")
# What Claude Code reads commands from, in its configuration folder or a project's .claude.
_CONFIGURATION = r"(?:settings[^/]*\.json|agents|commands|hooks|plugins|shell-snapshots|skills)"
_ABOUT_CONTENTS = re.compile(r"<tool_use_error>(?:String to replace not found|Found \d+ matches)")


class Session:
    def __init__(
        self, guard: Guard, scratch: Path, *, allow: bool, gateway: str | None, is_direct: bool
    ) -> None:
        """With `allow`, a permitted call skips Claude Code's prompt, but not its deny rules.

        `is_direct` says that no other process relays the messages, so none can get lost.
        """
        self._guard, self._allow, self._gateway = guard, allow, gateway
        self._scratch, self._is_direct = scratch, is_direct
        self.stopped: Refused | None = None
        """Why no further call may run, although the authority is live."""
        self._seen: set[str] = set()
        """The files that it has read, perhaps with an approval."""
        self._calls: dict[str, tuple[OpenCall, Message]] = {}
        """Each open call, with the message that announced it."""
        weakref.finalize(self, _abandon, self._calls)  # the SDK does not say when a query ends
        self._outputs: set[str] = set()
        """The files in which Claude Code keeps the output of permitted calls."""

    async def answer(self, message: Message) -> Answer:
        match message["hook_event_name"]:
            case "PreToolUse":
                return await self._before(message)
            case "PostToolUse" | "PostToolUseFailure":
                await self._after(message)
            case "PostToolBatch":
                return await self._after_batch(message)
            case "ConfigChange" if not proxying.observes(self._guard):
                return {"decision": "block", "reason": "Settings are fixed under a handoff."}
        return {}

    async def aclose(self) -> None:
        """Settle the calls that were running when the program ended."""
        await asyncio.gather(*(call.end("unknown") for call, _ in self._calls.values()))

    async def _before(self, message: Message) -> Answer:
        tool, guard = message["tool_name"], self._guard
        if self.stopped:
            return _decision("deny", str(self.stopped)) | _stop(str(self.stopped))
        if tool in tools.HARMLESS:
            return {}
        try:
            call = OpenCall(guard, tool)
            await call.begin(self._effects(message), message["tool_input"])
            if earlier := self._calls.get(message["tool_use_id"]):  # a model may reuse an id
                await earlier[0].end("unknown")
            self._calls[message["tool_use_id"]] = call, message
        except HandoffError as error:
            reason = str(error)
            if names_a_command(reason):
                reason += "\nA `handoff` command is for your user to run. Do not run it."
            return _decision("deny", reason) | (_stop(reason) if proxying.has_ended(guard) else {})
        except Exception as error:
            _log.exception("The check of a call of %s failed.", tool)
            return _decision("deny", f"Its check failed with {type(error).__name__}.")
        if self._allow and message.get("permission_mode") != "plan":
            return _decision("allow", f"Permitted under {guard.id}.")
        return {}

    def _effects(self, message: Message) -> list[Effect]:
        tool, given = message["tool_name"], message["tool_input"]
        if self._is_for_gateway(message) or (tool == "Read" and self._is_output(message)):
            return []
        state = state_of(self._guard)  # its refusals raise, unless it only observes
        scope = ActionScope(capability=tools.CAPABILITIES.get(tool, tools.OTHER_TOOL))
        try:
            effects = tools.effects(tool, given, message["cwd"])
        except InvalidInput as error:
            if scope.capability == "shell.run":  # so that the report shows which line it was
                line = visible(redacted(str(given.get("command", ""))))
                scope = scope.replace(resources=(command_resource(["bash", "-c", line]),))
            detail = f"this call of {tool} cannot be checked before it runs: {error}"
            state.refuse_call(scope, refuse(Code.UNBOUND, detail, "Rewrite it, and call it again."))
            return []
        written = tuple(str(path) for capability, path in effects if capability == "files.write")
        try:
            git_files.require_none_written(written)
            for path in written:
                self._require_no_configuration(path, message)
        except InvalidInput as error:
            scope = ActionScope(capability="files.write", resources=written)
            state.refuse_call(scope, refuse(Code.NOT_ALLOWED, str(error), "Leave it to a person."))
            return []
        return effects

    def _is_for_gateway(self, message: Message) -> bool:
        """Return whether the gateway checks this call. Any settings file could reuse its name."""
        server = message.get("mcp_server") or {}
        if message["tool_name"] in _RESOURCE_TOOLS:
            server = {"name": message["tool_input"].get("server"), "source": "dynamic"}
        is_given_by_caller = server.get("source") in ("dynamic", "sdk")
        return bool(self._gateway) and server.get("name") == self._gateway and is_given_by_caller

    def _require_no_configuration(self, path: str, message: Message) -> None:
        """Refuse a file from which Claude Code takes commands, which it would run unchecked."""
        own = re.escape(os.path.realpath(Path(message["transcript_path"]).parent.parent.parent))
        patterns = [rf"(?:.*/\.claude|{own})/{_CONFIGURATION}", r".*/\.(?:mcp|claude)\.json"]
        patterns += [re.escape(os.path.realpath(self._scratch))]
        protected = re.compile(f"(?:{'|'.join(patterns)})(?:/|$)", re.IGNORECASE)
        if protected.match(path) or protected.match(os.path.realpath(path)):
            raise InvalidInput(f"{quoted(path, 200)} configures Claude Code, and so what that runs")

    def _note_files(self, message: Message) -> None:
        match message:
            case {"tool_name": "Bash", "tool_response": {"backgroundOutputPath": str(path)}}:
                self._outputs.add(os.path.realpath(path))
            case {
                "tool_name": "Read" | "Edit",
                "tool_input": {"file_path": str(path)},
                "tool_response": _,
            }:
                self._seen.add(os.path.realpath(Path(message["cwd"], path)))

    def _is_output(self, message: Message) -> bool:
        """Return whether this reads a result that was too long or too late to be given at once."""
        path = os.path.realpath(Path(message["cwd"], message["tool_input"].get("file_path", "")))
        session = Path(os.path.realpath(message["transcript_path"])).with_suffix("")
        return path in self._outputs or Path(path).parent == session / "tool-results"

    async def _after(self, message: Message) -> None:
        if message["tool_use_id"] not in self._calls:
            return
        call, before = self._calls[message["tool_use_id"]]
        try:
            self._note_files(message)
            await call.end(*outcomes.of_call(before, message))
        finally:
            await call.end("unknown")  # if the above failed

    async def _after_batch(self, message: Message) -> Answer:
        """Settle the calls with no outcome by now: they were blocked, or their hook failed."""
        for each in message["tool_calls"]:
            if opened := self._calls.pop(each["tool_use_id"], None):
                await opened[0].end(outcomes.of_silent_call(each, self._is_direct))
                continue
            if each["tool_name"] == "Edit":
                await state_of(self._guard).confirm()
            if self._is_a_guess(each, message["cwd"]):
                path = quoted(str(each["tool_input"].get("file_path")), 200)
                detail = f"the agent tried to edit {path}, which it may not read"
                self.stopped = refuse(Code.EXCEEDS_AUTHORITY, detail, "Start it again.")
        return _stop(str(self.stopped)) if self.stopped else {}

    def _is_a_guess(self, call: Message, folder: str) -> bool:
        """Return whether an edit's error would tell the model about a file that it may not read.

        Claude Code looks for the old text before any hook, so guesses could reveal the contents.
        """
        is_telling = _ABOUT_CONTENTS.match(str(call.get("tool_response")))
        if call["tool_name"] != "Edit" or not is_telling or proxying.observes(self._guard):
            return False
        try:
            path = tools.effects("Edit", call["tool_input"], folder)[0].resource
        except InvalidInput:
            return True
        return not (os.path.realpath(str(path)) in self._seen or may_read(self._guard, path))


def _abandon(calls: Mapping[str, tuple[OpenCall, Message]]) -> None:
    for call, _ in calls.values():
        call.abandon()


def introduction(event: str, project: Path | None) -> Answer:
    """Tell the model the shell's rules, and where the instructions of a `project` are.

    Claude Code does not load those, since it would also load the files that they import.
    """
    names = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    files = [str(project / name) for name in names if project and (project / name).is_file()]
    text = (
        "Each shell command is checked before it runs, so write every word out. Use no variables,"
        " substitutions, loops, ~ or &, and quote every * ? [ and {."
    ) + f" This project has instructions for you. First read {' and '.join(files)}." * bool(files)
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


def _decision(decision: str, reason: str) -> Answer:
    fields = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}


def _stop(reason: str) -> Answer:
    return {"continue": False, "stopReason": reason}
