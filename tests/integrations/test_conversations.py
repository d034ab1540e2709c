import json

import pytest

from handoff_workbench.core.redaction.filter import redact_and_report
from handoff_workbench.integrations.teams.context import build_context
from handoff_workbench.integrations.teams.history import (
    Audience,
    Call,
    Entry,
    new_messages,
    visible,
)

TRANSFER = Call("t", "transfer_to_b", '{"why": "billing"}', to="b")


def called(tool, result, author="a"):
    call = Entry("assistant", calls=(Call(tool, tool, "{}"),), author=author)
    return [call, Entry("tool", call_id=tool, result=result)]


def handed(to, author):
    call = Entry("assistant", calls=(Call(f"to {to}", "transfer", {}, to),), author=author)
    return [call, Entry("tool", call_id=f"to {to}", result="ok")]


def user(text):
    return Entry("user", text)


def said(author, text):
    return Entry("assistant", text, author=author)


def shown_to_b(entries, *permitted):
    messages = [{"text": each} for each in permitted]
    kept = visible(entries, Audience({"b"}, {"a"}), messages, lambda it: it.message)
    return [each.text or each.result for each in kept if each.text or each.result]


def test_a_conversation_becomes_items_that_an_allowlist_can_name():
    entries = [user("Hello"), said("a", "Yes?"), user("Refund me"), *called("user", "Bo")]
    assert build_context([*entries, called("slow", None)[0]], TRANSFER) == {
        "user": ["Hello"],
        "assistant": ["Yes?"],
        "request": "Refund me",
        "user tool": ['{"arguments": {}, "result": "Bo"}'],
        "note": {"why": "billing"},
    }


@pytest.mark.parametrize(
    "written", [dict, str, json.dumps, lambda it: {"result": json.dumps(it)}, lambda it: [str(it)]]
)
def test_a_secret_is_seen_however_a_framework_wrote_the_result(written):
    entries = called("find", written({"password": "open sesame", "admin": True}))
    (shared,), _ = redact_and_report(build_context(entries, TRANSFER)["find"])
    assert ("sesame" in shared, "admin" in shared) == (False, True)


BEFORE = [user("yes"), *called("find", "private"), *handed("b", "a")]


def test_a_receiver_sees_its_own_turns_and_the_recorded_messages_only():
    entries = [*BEFORE, *called("look", "seen", "b"), said("b", "Which?"), user("yes")]
    assert shown_to_b(entries, "yes") == ["seen", "Which?", "yes"]
    assert shown_to_b(entries, "yes", "yes") == ["seen", "Which?", "yes"]
    assert shown_to_b(entries) == []


def test_a_receiver_sees_nothing_of_its_earlier_handoff():
    entries = [*BEFORE, said("b", "old"), user("more"), *handed("a", "b"), *handed("b", "a")]
    assert shown_to_b([*entries, said("b", "new")], "more") == ["new"]


def test_a_summary_of_the_conversation_is_never_shown():
    entries = [Entry("system", "private"), said("b", "Which?"), user("this")]
    assert shown_to_b(entries, "this") == ["Which?", "this"]


def test_without_authors_or_the_transfer_only_what_follows_a_recorded_message_is_shown():
    entries = [
        user("a secret"),
        said(None, "private"),
        user("one"),
        said(None, "And?"),
        user("two"),
    ]
    assert shown_to_b(entries, "one", "two") == ["one", "And?", "two"]


def test_what_the_user_said_to_a_receiver_below_is_new_to_its_sender():
    below = [*handed("c", "b"), said("c", "Hm?"), user("one"), said("c", "So?"), user("two")]
    entries = [*BEFORE, *below, *handed("b", "c")]
    assert [each.text for each in new_messages(entries, Audience({"b"}, {"a"}))] == ["one", "two"]
