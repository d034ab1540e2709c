"""Every `handoff` command that the source prints can be run as printed.

A capitalised word, or a value that the program fills in, is a placeholder. A command's bare name
may lack its arguments only where the sentence speaks of it, and does not tell anyone to run it.
"""

import ast
import html
import inspect
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer
from typer.main import get_command

from handoff_workbench.cli.catalogue import COMMANDS, GROUPS
from handoff_workbench.cli.main import build
from handoff_workbench.cli.render.descriptions import progress
from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.core.state.lifecycle import NEXT_VERB
from handoff_workbench.ledger import read

from ..programs import ROOT

FILLED = "FILLED"
NOT_PRINTED = {"tests", "docs", "benchmarks", "node_modules", "dist", "build"}
# It opens a code span, follows a colon, or is a line by itself.
COMMAND = re.compile(
    r"(?:`|<code>|<pre[^>]*>|: |^ *)(handoff (?:[a-z]|FILLED)[^`<>\n]*?)(?=[`<>\n]|[.,;] |\.?$)",
    re.MULTILINE,
)
TOLD_TO_RUN = re.compile(r"(\b(run|runs|use|try|see|with|by|so can|needs)|:) $", re.IGNORECASE)
SAMPLES = {"ID": "h_" + "a" * 20, "WHEN": "2h", "MONEY": "1.00 USD", "N": "1", "ROLE": "approver"}


class Reached(BaseException):
    """The command accepted its arguments, and went on to its files or the service."""


def python_texts(source, with_docstrings):
    tree = ast.parse(source)
    skipped = {it.value for it in ast.walk(tree) if isinstance(it, ast.Expr)}
    if with_docstrings:  # a command's is its help
        skipped = {tree.body[0].value} if isinstance(tree.body[0], ast.Expr) else set()
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped |= set(node.values)
            yield "".join(
                it.value if isinstance(it, ast.Constant) else FILLED for it in node.values
            )
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


def texts_in(path):
    source = path.read_text()
    if path.suffix == ".py":
        return python_texts(source, path.parent == ROOT / "cli" / "commands")
    source = re.sub(r"/\*\*.*?\*/|\{#.*?#\}|\{%.*?%\}", "", source, flags=re.DOTALL)
    return [re.sub(r"\{\{.*?\}\}|\$\{[^}]*\}", FILLED, source).replace("\\`", "`")]


def commands_in(text):
    """Yield each command, and whether the text tells its reader to run it."""
    for found in COMMAND.finditer(text):
        before = " ".join(text[: found.start(1)].removesuffix("<code>").rstrip("`").split()) + " "
        is_code = text[: found.start(1)].endswith(("`", ">"))
        first = found[1].split()[1]
        if is_code or first in (*COMMANDS, *GROUPS) or (first == FILLED and before.endswith(": ")):
            yield html.unescape(found[1]), not is_code or bool(TOLD_TO_RUN.search(before))


def printed():
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [it for it in folders if it not in NOT_PRINTED and it[0] != "."]
        for path in (Path(folder, it) for it in files):
            if path.suffix in (".py", ".html", ".js", ".ts", ".yaml") and path.stem != "openapi":
                for text in texts_in(path):
                    yield from ((path.relative_to(ROOT), *it) for it in commands_in(text))


def fault_in(line, is_a_step, monkeypatch):
    words = shlex.split(line)[1:]
    name = next((it for it in (" ".join(words[:2]), words[0]) if it in COMMANDS), None)
    if name is None:
        return "there is no such command"
    arguments = words[name.count(" ") + 1 :]
    command = get_command(build(name.split()))
    for word in name.split():
        command = command.commands[word]
    known = {flag: it for it in command.params for flag in (*it.opts, *it.secondary_opts)}
    if not is_a_step and all(it in known for it in arguments):
        return None
    try:
        context = command.make_context(
            name, list(filled(arguments, known | {"": command.params[0]}))
        )
        # Some check their arguments themselves. Run those that only call the service, up to there.
        if {"run_as", "run_transition"} & {*inspect.unwrap(command.callback).__code__.co_names}:
            stop_at_files_and_clients(monkeypatch)
            with context, suppress(Reached):
                command.invoke(context)
    except typer.TyperException as error:
        return error.format_message()
    except InvalidInput as error:
        return str(error)
    return None


def filled(arguments, known):
    for before, word in zip(["", *arguments], arguments, strict=False):
        if not re.fullmatch(r"[A-Z_]+(\.\.\.)?", word):
            yield word.removesuffix(FILLED)  # an optional ending
        else:
            kind = (known[before].metavar or "").strip("[]") if before in known else None
            yield SAMPLES.get(word) or SAMPLES.get(kind, "ana")


def stop_at_files_and_clients(monkeypatch):
    def stop(*_, **__):
        raise Reached

    for name, module in list(sys.modules.items()):
        for function in ("run_as", "read_file", "load", "Home"):
            if name.startswith("handoff_workbench.cli") and hasattr(module, function):
                monkeypatch.setattr(module, function, stop)


def test_every_printed_command_runs_as_printed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDOFF_AS", "ana")
    found = [it for it in set(printed()) if not it[1].startswith(f"handoff {FILLED}")]
    assert len(found) > 100
    faults = [
        f"{path}: `{line}`: {fault}"
        for path, line, is_a_step in sorted(found)
        if (fault := fault_in(line, is_a_step, monkeypatch))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Find out, then run <code>handoff settle FILLED</code>.", "--done"),
        ("Next: handoff settle FILLED --done (or --not-done)", "No such option"),
        ("Give one with `handoff grant`.", "Missing argument"),
        ("`handoff revoke FILLED` stops them.", "--reason"),
        ("`handoff grnats` lists yours.", "no such command"),
    ],
)
def test_a_command_that_would_fail_is_found(text, fault, monkeypatch):
    ((line, is_a_step),) = commands_in(text)
    assert fault in fault_in(line, is_a_step, monkeypatch)


async def test_the_next_step_of_each_state_runs_as_printed(tenant, monkeypatch):
    for state in NEXT_VERB.keys() - {"paused", "lapsed"}:
        handoff = await tenant.reach(state)
        status = await tenant.ledger.read(read.handoffs.status, await tenant.reader(), handoff.id)
        ((line, _),) = commands_in("\n".join(progress(status)))
        assert fault_in(line, True, monkeypatch) is None, line
