"""What a revision changed in a context, and how a changed value is shown."""

import random

import pytest

from handoff_workbench.core.base.diffs import differences, excerpts
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.views.changes import Change, changes_between

IBAN, OTHER = "DE89370400440532013000", "DE89370400440532018000"


@pytest.fixture
async def packet(tenant):
    return (await tenant.reach("created")).packet


def compared(packet, old, new):
    contexts = [None if it is None else Attachment.salted(it) for it in (old, new)]
    packets = [packet.replace(context=it and it.digest) for it in contexts]
    changes = changes_between(*packets, filter(None, contexts))
    return [(it.key, list(it.removed), list(it.added)) for it in changes]


def test_each_changed_item_is_named_with_its_old_and_new_value(packet):
    for old, new, expected in [
        ({"iban": IBAN, "n": 1}, {"iban": OTHER, "n": 1}, [("context.iban", [IBAN], [OTHER])]),
        (
            {"to": [{"iban": "a"}, {"iban": IBAN}]},
            {"to": [{"iban": "a"}, {"iban": OTHER}]},
            [("context.to[1].iban", [IBAN], [OTHER])],
        ),
        ({"a": 1}, {"b": None}, [("context.a", [1], []), ("context.b", [], [None])]),
        ({"a": 1}, {"a": True}, [("context.a", [1], [True])]),
        ({"a": {}}, {"a": []}, [("context.a", [{}], [[]])]),
        ({"a.b": 1}, {"a.b": 2}, [('context["a.b"]', [1], [2])]),
        (["a", "b"], ["x", "a", "b"], [("context[0]", [], ["x"])]),
        (["a", "a"], ["a"], [("context[1]", ["a"], [])]),
        (IBAN, OTHER, [("context", [IBAN], [OTHER])]),
        ("text", {"a": 1}, [("context", ["text"], [{"a": 1}])]),
        (None, {"a": 1}, [("context.a", [], [1])]),
        ({}, None, [("context", [{}], [])]),
        ({"a": [0] * 201}, {"a": [1] * 201}, [("context.a", [[0] * 201], [[1] * 201])]),
        ({"a": [1]}, {"a": [1]}, []),  # under another salt
    ]:
        assert compared(packet, old, new) == expected


def test_a_context_that_is_not_the_signed_one_is_not_compared(packet):
    old, new, forged = map(Attachment.salted, (IBAN, OTHER, IBAN))
    packets = [packet.replace(context=it.digest) for it in (old, new)]
    (change,) = changes_between(*packets, [old, forged])
    assert (change.removed, change.added) == ((), ())
    assert "does not match its signed digest" in change.note


def test_a_long_text_is_cut_to_the_places_that_changed():
    filler = "Pay as agreed. " * 20_000
    old, new = (f"{filler}to {it} {filler}by {day} {filler}" for it, day in ((IBAN, 1), (OTHER, 2)))
    (before,), (after,) = Change(key="context", removed=(old,), added=(new,)).shown()
    assert [it.text for it in before if it.kind == "changed"] == ["3", "1"]
    shown = "".join(it.text for it in after)
    assert OTHER in shown
    assert len(shown) < 1_000


def test_a_text_with_too_many_changes_is_shown_from_the_first_to_the_last():
    before, after = excerpts("x " + "a " * 201, "x " + "b " * 201)
    assert [it.text for it in before] == ["x ", "a " * 200 + "a", " "]
    assert after[1].kind == "changed"


def test_no_difference_is_left_out():
    chance = random.Random(3)
    for _ in range(2_000):
        old, new = ("".join(chance.choices("abcdef  ", k=chance.randint(0, 12))) for _ in range(2))
        patched = list(old)
        for gone, come in reversed(list(differences(old, new))):
            patched[gone.start : gone.stop] = new[come.start : come.stop]
        assert "".join(patched) == new
        assert ["".join(it.text for it in side) for side in excerpts(old, new)] == [old, new]
