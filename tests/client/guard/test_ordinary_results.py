"""Results that only look like errors or secrets, and secrets that look ordinary."""

import pytest
from pydantic import SecretStr

from handoff_workbench.client import guarded

from ...tenant import paying
from .guarding import refusing, working
from .test_call_secrets import stored


async def states(live, task):
    return [str(each.state) async for each in live.client("ana").actions(under=task.id)][::-1]


async def test_reading_about_a_failure_is_a_read_that_was_done(live):
    answers = [
        {"id": 7, "status": "failed", "error": "out of memory"},
        {"status": "failed"},
        {"ok": False},
        {"status": "error", "error_message": "no such job"},
    ]

    @guarded("pay", amount="1 USD", read_only=True)
    async def get_job(number):
        return answers[number]

    async with working(live, paying(50)) as task:
        assert [await get_job(n) for n in range(4)] == answers
    assert await states(live, task) == ["done", "done", "done", "unknown"]


@pytest.mark.parametrize(
    ("given", "result", "state"),
    [
        ({"status": "failed"}, {"id": 7, "status": "failed"}, "done"),
        ({"change": {"error": "disk full"}}, {"id": 7, "error": "disk full"}, "done"),
        ({"command": "git push"}, {"returncode": 0, "error": "To example.com:shop"}, "done"),
        ({"command": "git push"}, {"returncode": 1, "error": "rejected"}, "unknown"),
        ({"status": "failed"}, {"status": "failed", "error": "no such job"}, "unknown"),
        ({"note": "failed"}, {"id": 7, "status": "failed"}, "unknown"),
    ],
)
async def test_only_a_failure_of_the_call_itself_is_an_error(live, given, result, state):
    @guarded("pay")
    async def update(**arguments):
        return result

    async with working(live) as task:
        await update(**given)
    assert await states(live, task) == [state]


@pytest.mark.parametrize("name", ["assign_incident", "log_invoice", "email_secretary"])
async def test_an_id_is_no_token_because_a_name_holds_the_letters_of_login(live, name):
    async def tool(order):
        return "INC-0012345"

    tool.__name__ = name
    keyed = guarded("pay", key="{order}")(tool)
    async with working(live):
        assert [await keyed(1), await keyed(1)] == ["INC-0012345"] * 2


@pytest.mark.parametrize("secret", ["the horse will jump", "https://hooks.acme.example/T0/abc"])
async def test_a_secret_str_that_reads_like_ordinary_text_is_not_recorded(live, secret):
    @guarded("pay")
    async def notify(target):
        return f"Sent with {target.get_secret_value()}"

    async with working(live):
        await notify(SecretStr(secret))
    assert ("Sent with" in stored(live), secret in stored(live)) == (True, False)


async def test_a_password_that_is_also_a_word_of_the_binding_does_not_refuse_the_call(live):
    @guarded("read", resources="shop://acme/{table}")
    async def clean(table, password):
        return "clean"

    async with working(live) as task:
        assert await clean("orders", "acme") == "clean"
        async with refusing("unbound"):
            await clean("Vq7-mRz2", "Vq7-mRz2")
        named = {"recipients": ["Vq7-mRz2@acme.example"], "arguments": {"password": "Vq7-mRz2"}}
        async with refusing("unbound"):
            await task.require("pay", amount="1 USD", **named)
