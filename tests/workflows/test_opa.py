"""The veto, with the real Open Policy Agent."""

import socket
from contextlib import AsyncExitStack

import pytest

from handoff_workbench.client import Refused

from .. import servers
from ..live import eventually, serving
from ..programs import code_blocks
from ..tenant import paying

pytestmark = pytest.mark.slow

BROKEN = """
package broken

undefined if false
conflict := 1 if input.kind
conflict := 2 if input.kind
truthy := "true"
"""


@pytest.fixture(scope="module")
def opa(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rego")
    (documented,) = (
        code for kind, code in code_blocks("docs/how-to/write-a-policy.md") if kind == "rego"
    )
    (folder / "handoff.rego").write_text(documented)
    (folder / "broken.rego").write_text(BROKEN)
    with servers.opa(folder) as url:
        yield f"{url}/v1/data"


@pytest.fixture
async def asking(service, tmp_path):
    async with AsyncExitStack() as stack:

        async def asking(url, **settings):
            own = serving(
                service.address, tmp_path / "ledger.db", own_queue=True, opa_url=url, **settings
            )
            live = await stack.enter_async_context(
                (await stack.enter_async_context(own)).tenant(tmp_path / "home")
            )
            await live.tenant.set_policy(veto=["handoffs", "actions"])
            return live

        yield asking


async def test_opa_can_veto_a_handoff_or_an_action_but_never_approve_one(asking, opa):
    live = await asking(f"{opa}/handoff/verdict")
    tenant = live.tenant
    grant = await tenant.funded(900)
    assert (await live.do(tenant.sign_create())).state == "created"

    too_much = tenant.sign_create(parent=grant, authority=paying(501))
    before = tenant.record()
    await live.signal(too_much)  # bypasses the API, so the workflow must ask for itself
    (logged,) = await eventually(lambda: tenant.refusals(""))
    assert 'did not allow it: "More than 500 USD' in logged.outcome.refusal.detail
    assert tenant.record() == before

    async with live.client("triage").guard(grant.id) as guard:
        await guard.require("read", resources=["shop://acme/orders/1"])
        for vetoed in ({"amount": "501 USD"}, {"recipients": "ceo@acme.example"}):
            with pytest.raises(Refused) as error:
                await guard.require("pay", **vetoed)
            assert error.value.code == "vetoed"


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("broken/undefined", "undefined"),
        ("broken/conflict", "HTTP 500"),
        ("broken/truthy", "not true"),
        ("silent", "no answer within 0.5 s"),
        ("closed", "cannot be reached"),
        (None, "HANDOFF_OPA_URL"),
    ],
)
async def test_anything_but_a_clear_allow_is_a_veto(asking, opa, where, words):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = where and f"{opa}/{where}"
        if where in ("silent", "closed"):
            url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1/data/handoff"
        if where == "silent":
            ours.listen()
        live = await asking(url, opa_timeout=0.5 if where == "silent" else 10)
        tenant = live.tenant
        for command in (
            tenant.sign_create(),
            tenant.sign_reserve(tenant.triages_grant, capability="repo.read"),
        ):
            refusal = (await live.post(command)).json()
            assert (refusal["code"], words in refusal["detail"]) == ("vetoed", True), refusal
