"""Inviting a name that is enrolled, and withdrawing, from the command line."""

import asyncio
import os
import pty
import subprocess

import pytest

from handoff_workbench.client import join

from ..programs import BIN, environment

pytestmark = pytest.mark.slow


def in_a_terminal(line, typed, **settings):
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    try:
        command, env = [BIN / "handoff", *line.split()], environment(**settings)
        return subprocess.run(
            command, stdin=theirs, env=env, capture_output=True, text=True, timeout=150
        )
    finally:
        os.close(ours)
        os.close(theirs)


async def test_inviting_an_enrolled_name_asks_a_person_and_stops_a_script(live, handoff):
    async def keys():
        return (await live.client("admin").identities("omar"))[0].current_keys

    asked = await asyncio.to_thread(in_a_terminal, "invite omar --as admin", "n\n", **live.settings)
    assert (asked.returncode, "revokes all their keys at once" in asked.stderr) == (1, True)
    assert await keys()
    assert "add --yes" in (await handoff("invite omar --as admin", status=2)).stderr
    assert await keys()
    told = await handoff("invite omar --as admin --yes")
    assert "Every key and session of theirs is revoked" in told.stderr
    assert await keys() == []


async def test_withdrawing_a_used_invitation_says_who_joined(live, handoff, tmp_path):
    code = (await live.client("admin").invite("nina")).code
    await join(live.service.url, code, home=tmp_path / "nina")
    said = (await handoff("uninvite nina --as admin", status=1)).stderr
    assert "nina joined at 20" in said
    assert "handoff revoke nina" in said
