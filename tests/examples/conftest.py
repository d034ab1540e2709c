import shutil

import pytest

from ..programs import ROOT, code_blocks, run, up


@pytest.fixture
def stack():
    with up() as process:
        yield process.said


@pytest.fixture
def example(stack, tmp_path, monkeypatch):
    """Set an example up in a copy of its folder, and return its README's other code blocks."""

    def set_up(name, typed=""):
        monkeypatch.chdir(shutil.copytree(ROOT / "examples" / name, tmp_path / name))
        first, *rest = (code.strip() for _, code in code_blocks(f"examples/{name}/README.md"))
        for line in first.splitlines():
            run(line, typed=typed)
        return rest

    return set_up
