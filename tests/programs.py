"""Run `handoff` as a user does: in a process of its own."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent


def environment(**settings):
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | settings


def lacking(reason):
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def node():
    """Return the Node that `make setup-all` installs along with the npm packages."""
    if not (ROOT / "typescript" / "dist").exists():
        lacking("the TypeScript client is not built; run `make setup-all`")
    return ROOT / ".venv" / "node" / "bin" / "node"


def run(command, status=0, typed="", cwd=None, timeout=150, **settings):
    """Run `handoff` with a list of arguments, or run a string in the shell."""
    shell = isinstance(command, str)
    done = subprocess.run(
        command if shell else [BIN / "handoff", *command],
        shell=shell,
        input=typed,
        cwd=cwd,
        env=environment(**settings),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    said = done.stdout + done.stderr
    assert "Traceback" not in said, said
    assert done.returncode == status, said
    return done


def run_json(command, **options):
    return json.loads(run([*command, "--json"], **options).stdout)


@contextmanager
def serving(*arguments, program=BIN / "handoff", **settings):
    """Start a long-running command, and yield it once it has said that it is ready."""
    command = [program, *arguments, "--json"]
    with subprocess.Popen(command, env=environment(**settings), stdout=subprocess.PIPE) as process:
        try:
            first = process.stdout.readline()
            process.said = json.loads(first + process.stdout.read() if first == b"{\n" else first)
            assert "code" not in process.said, process.said
            process.children = psutil.Process(process.pid).children(recursive=True)
            yield process
        finally:
            process.terminate()


@contextmanager
def running(line):
    """Run a shell line and yield its output. On exit, kill every process that it started."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, shell=True, env=environment(), process_group=0, **pipes) as it:
        try:
            yield it.stdout
        finally:
            with suppress(ProcessLookupError):
                os.killpg(it.pid, signal.SIGKILL)


def up(**settings):
    return serving("up", "--port=0", **settings)


def still_running(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


def code_blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^ *```(\w+)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)


def handoff_id_in(text):
    return re.search(r"\bh_[a-z2-7]{20}", text)[0]
