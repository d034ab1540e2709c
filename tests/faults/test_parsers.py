"""The fuzzer still runs on each parser, and what it has found stays fixed."""

import importlib.util

import pytest

from ..programs import lacking, run
from .parsers import PARSERS, samples


@pytest.mark.parametrize("name", PARSERS)
def test_each_parser_has_samples_to_begin_from(name):
    assert samples(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["packet", "command", "request"])
def test_a_short_seeded_run_finds_nothing(name, tmp_path):
    if not importlib.util.find_spec("atheris"):
        lacking("atheris is not installed; `make setup-all` does so on x86-64 Linux")
    line = f"python -m handoff_workbench.tests.faults.fuzz {name} {tmp_path} -runs=2000"
    assert "Done 2000 runs" in run(line).stderr
