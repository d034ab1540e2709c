"""The README and the first pages, followed as a new user would."""

import json
import re

import pytest

from ..programs import code_blocks, handoff_id_in, run, up

pytestmark = pytest.mark.slow


class Terminal:
    """Types each line as the page has it, with the id that was printed in place of ID."""

    def __init__(self, folder):
        self.folder, self.id, self.screen = folder, None, ""

    def type(self, line, **settings):
        done = run(
            re.sub(r"\bID\b", self.id or "ID", line), typed="y\n", cwd=self.folder, **settings
        )
        self.screen += done.stdout
        if line.startswith("handoff create"):
            self.id = handoff_id_in(done.stdout)
        return done


def test_the_first_handoff_page_ends_in_a_bundle_that_verifies_offline(tmp_path):
    (start, *blocks), terminal = code_blocks("docs/tutorial/first-handoff.md"), Terminal(tmp_path)
    assert start == ("sh", "handoff up\n")
    with up():
        for language, code in blocks:
            if language == "sh":
                for line in code.splitlines():
                    terminal.type(line)
            else:
                (tmp_path / code.split()[1]).write_text(code)
    assert re.search(r"Principal ana +Sender intake +Receiver refunder would get", terminal.screen)
    assert re.search(r"budget +5000.00 USD +200.00 USD +30.00 USD", terminal.screen)
    assert 'Output: {"refunded": "24.90 USD"}' in terminal.screen

    def verify(bundle, status):
        (tmp_path / "given.json").write_text(bundle)
        command = ["verify-bundle", "given.json", "--trust", "trust.json"]
        return run(command, status, cwd=tmp_path, HANDOFF_HOME=str(tmp_path / "nowhere"))

    text = (tmp_path / "bundle.json").read_text()
    assert f"Verified: the record of {terminal.id}, with its receipt" in verify(text, 0).stdout
    assert "at entry 8, created in" in verify(text.replace("order 1042", "order 1043"), 1).stderr
    bundle = json.loads(text)
    *before, second_last, last = bundle["entries"]
    for entries in ([*before, second_last], [*before, last], [*before, last, second_last]):
        verify(json.dumps(bundle | {"entries": entries}), 1)
    assert "cut short" in verify(text[:5000], 2).stderr


def test_the_readme_and_the_http_page_work_as_typed(tmp_path):
    terminal = Terminal(tmp_path)
    _, (_, quickstart), (_, example), _ = code_blocks("README.md")
    read, write, signal = (
        code for kind, code in code_blocks("docs/reference/http-api.md") if kind == "sh"
    )
    activate, *commands = quickstart.splitlines()
    assert activate.startswith("source")
    assert len(commands) <= 5
    with up() as service:
        for line in commands:
            terminal.type(line)
        assert "with its receipt" in terminal.screen

        (tmp_path / "example.py").write_text(example + DRIVER)
        assert terminal.type("python example.py").stdout == "{'vulnerable': 2}\n"

        terminal.type("handoff create my-handoff/packet.yaml")
        said = service.said
        assert terminal.id in terminal.type(read, URL=said["url"]).stdout
        assert '"state":"offered"' in terminal.type(write, URL=said["url"]).stdout
        signal = signal.replace("127.0.0.1:7233", said["temporal_address"])
        terminal.type(signal.replace("temporal workflow", f"{said['temporal_program']} workflow"))
        terminal.type(f"python -c '{WAIT}' ID")


DRIVER = """
import asyncio

async def main():
    receiving, sending = asyncio.create_task(receive()), asyncio.create_task(send())
    async with Client() as me:
        while not (waiting := [each async for each in me.handoffs(state="created")]):
            await asyncio.sleep(0.1)
        await waiting[0].approve()
    print((await sending).output)

asyncio.run(main())
"""
WAIT = """
import sys
from handoff_workbench.client import BlockingClient
with BlockingClient() as me:
    me.get(sys.argv[1]).wait("claimed", timeout=60)
"""
