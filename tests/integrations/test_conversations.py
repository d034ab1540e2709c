import json

import pytest

from handoff_workbench.core.redaction.filter import redact_and_report
from handoff_workbench.integrations.teams.conversations import (
    TextMessage,
    ToolCall,
    build_context,
    open_transfers,
)

TRANSFER = ToolCall("t", "transfer_to_b", '{"why": "billing"}', to="b")


def test_a_conversation_becomes_items_that_an_allowlist_can_name():
    turns = [
        TextMessage("user", "Hello"),
        TextMessage("assistant", "Yes?"),
        TextMessage("user", "Refund me"),
        ToolCall("1", "user", "{}", "Bo"),
        ToolCall("2", "slow", {}),
        TRANSFER,
    ]
    assert build_context(turns, TRANSFER) == {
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
    call = ToolCall("1", "find", {}, written({"password": "open sesame", "admin": True}))
    (shared,), _ = redact_and_report(build_context([call], TRANSFER)["find"])
    assert ("sesame" in shared, "admin" in shared) == (False, True)


def test_only_a_transfer_since_the_users_last_message_is_open():
    assert open_transfers([TextMessage("user", "a"), TRANSFER]) == [TRANSFER]
    assert open_transfers([TRANSFER, TextMessage("user", "a")]) == []
