"""The example of each integration, run as its README says."""

import os
import re
from pathlib import Path

import pytest

from ..programs import handoff_id_in, run, run_json, running

pytestmark = pytest.mark.slow


def follow(block, name=None):
    """Run the lines, with the first printed id as ID. Return what each printed."""
    printed = []
    for line in block.splitlines():
        printed.append(run(line.replace(" ID", f" {name}"), typed="y\n").stdout)
        name = name or handoff_id_in(printed[0])
    return name, printed


def is_verified(name):
    run(["export", name, "--out", "bundle.json"])
    run(["verify-bundle", "bundle.json"])
    return run_json(["show", name])["state"] == "verified"


def test_mcp(example):
    program, approval = example("mcp")
    with running(program) as says:
        name, _ = follow(approval, handoff_id_in(says.readline()))
        assert says.read() == "verified {'unpinned': ['requests']}\n"
    assert is_verified(name)


def test_the_gateway(example, with_node):
    (program,) = example("gateway")
    listed, allowed, *refused = run(program).stdout.splitlines()
    assert listed == "Listed: read_text_file list_directory"
    assert allowed.endswith("Returns are free for 30 days.")
    assert [": Refused: " in each for each in refused] == [True] * 3
    assert "30 days" in Path("files/docs/returns.txt").read_text()


@pytest.mark.parametrize("framework", ["openai_agents", "google_adk", "langgraph"])
def test_a_framework(example, framework):
    (steps,) = example("frameworks")
    name, (paused, _, resumed) = follow(steps.replace("openai_agents", framework))
    assert paused.startswith("Paused.")
    assert resumed == "PAYING 25 USD for order 1042\nYour 25 USD are on their way.\n"
    assert is_verified(name)


def test_temporal(example, stack):
    program, steps = example("temporal")
    with running(program.replace("localhost:7233", stack["temporal_address"])) as says:
        while not (found := re.search(r"h_\w+", run(["list"]).stdout)):
            pass
        follow(steps, found[0])
        assert "{'unpinned': ['requests']} application/vnd.handoff-workbench.receipt" in says.read()
    assert is_verified(found[0])


def test_typescript(example, with_node):
    sender, receiving, other_way = example("typescript")
    with running(sender) as says:
        name, _ = follow(receiving, handoff_id_in(says.readline()))
        assert says.read() == '{"unpinned":["requests"]} by reviewer\n'
    assert is_verified(name)
    assert is_verified(follow(other_way)[0])


def test_cloudflare(example, with_node, stack, tmp_path, monkeypatch):
    serve, steps = example("cloudflare")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # where wrangler writes its logs
    given = f"{os.environ['HANDOFF_HOME']} {stack['url']} --port 0"
    with running(serve.replace("HOME URL --port 8787", given)) as says:
        url = next(it[1] for line in says if (it := re.search(r"Ready on (http://[\d.:]+)", line)))
        name, printed = follow(steps.replace("http://127.0.0.1:8787", url))
    assert printed[2] == '{"reviewed":1}'
    assert is_verified(name)
