from handoff_workbench.core.leaks import MARKER, redacted


def test_known_and_named_secrets_are_redacted():
    value = {"password": "hunter2", "echo": ["sent a/b c", "sent a%2Fb%20c"], "rows": 3}
    assert redacted(value, ["a/b c"]) == {
        "password": MARKER,
        "echo": [f"sent {MARKER}"] * 2,
        "rows": 3,
    }
