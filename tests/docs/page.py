"""One page of the manual, followed from top to bottom."""

import ast
import asyncio
import inspect
import textwrap

from handoff_workbench import client

from ..programs import code_blocks, run

TO_RUN = ("sh", "console", "python", "ts")


class Page:
    def __init__(self, name):
        self.name, self.blocks = name, code_blocks(f"docs/{name}.md")
        self.left = [code for kind, code in self.blocks if kind in TO_RUN]

    def files(self, wanted):
        return [code for kind, code in self.blocks if kind == wanted]

    def next(self, instead=None):
        """The next block to run, with ours `instead` of its ids, addresses and paths."""
        return replaced(textwrap.dedent(self.left.pop(0)), instead or {})

    def type(self, instead=None, **settings):
        """The next block in a shell. Gives what it printed."""
        return typed(self.next(instead), **settings)

    def run(self, instead=None, **names):
        """The next block as Python, among `names` and the client's. Gives the names after it."""
        return executed(self.next(instead), f"docs/{self.name}.md", names)


def replaced(text, instead):
    for theirs, ours in instead.items():
        assert theirs in text
        text = text.replace(theirs, str(ours))
    return text


async def typed(lines, status=0, **settings):
    return (await asyncio.to_thread(run, f"set -e\n{lines}", status, **settings)).stdout


async def executed(code, where, names):
    names = {name: getattr(client, name) for name in client.__all__} | names
    outcome = eval(compile(code, where, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.isawaitable(outcome):
        await outcome
    return names
