import shutil

import pytest

from ..programs import ROOT, code_blocks, run, up


@pytest.fixture
def stack():
    with up() as process:
        yield process.said


@pytest.fixture
def example(stack, tmp_path, monkeypatch):
    """Sets one up in a copy of its folder, and gives the other blocks of its page."""

    def set_up(name):
        monkeypatch.chdir(shutil.copytree(ROOT / "examples" / name, tmp_path / name))
        first, *rest = (code.strip() for _, code in code_blocks(f"examples/{name}/README.md"))
        for line in first.splitlines():
            run(line)
        return rest

    return set_up
