"""A program that was written against a release keeps working."""

import pytest

from . import interface

SLOW = dict.fromkeys((interface.frameworks, interface.typescript), pytest.mark.slow)


@pytest.mark.parametrize(
    "part", [pytest.param(it, marks=SLOW.get(it, ())) for it in interface.PARTS]
)
def test_nothing_that_was_promised_is_gone_or_changed(part):
    promised, offered = interface.promised(part), set(part())
    assert sorted(promised - offered) == []
    fix = "python -m handoff_workbench.tests.stored.interface"
    assert sorted(offered - promised) == [], f"to promise it: {fix}"
