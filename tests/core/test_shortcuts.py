"""Each fast path gives the same result as the slow one."""

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from handoff_workbench.core.base.caching import cached
from handoff_workbench.core.base.encoding import canonical
from handoff_workbench.core.base.errors import InvalidInput

TEXT = st.text() | st.text('0123456789:,[{".e-\\\x7f\uffff\U0001f600', max_size=6)
NUMBERS = st.integers() | st.floats() | st.integers(2**53 - 2, 2**53 + 2)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=500)
@given(VALUES)
@example({1: "a"})
@example({None: "a"})
@example({"\uffff": 1, "\U0001f600": 2})
@example({"1": 1.0})
@example("\ud800")
def test_canonical_json_is_the_rfcs(value):
    try:
        expected = rfc8785.dumps(value)
    except rfc8785.CanonicalizationError:
        with pytest.raises(InvalidInput):
            canonical(value)
    else:
        assert canonical(value) == expected


def test_only_results_for_short_texts_are_cached_and_no_error_is():
    asked = []

    @cached
    def number(text):
        asked.append(len(text))
        return float(text)

    for _ in range(2):
        assert (number("1"), number("0" * 10_000)) == (1, 0)
        with pytest.raises(ValueError, match="no"):
            number("no")
    assert asked == [1, 10_000, 2, 10_000, 2]
