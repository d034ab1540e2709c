"""`handoff doctor` on histories that were encrypted with several keys."""

import os
from base64 import b64encode

import pytest
from pydantic import SecretStr

from handoff_workbench.service.doctor import _require_payload_key
from handoff_workbench.service.errors import CannotRun
from handoff_workbench.service.temporal_client import connect
from handoff_workbench.workflows.signals import running_on

from ..live import eventually, serving

pytestmark = pytest.mark.slow


async def test_a_key_that_only_a_newer_workflow_needs_is_missed(service, tmp_path):
    first, second = (b64encode(os.urandom(32)).decode() for _ in "ab")
    queue, made = os.urandom(4).hex(), []
    for keys in (first, f"{second},{first}"):
        settings = {"task_queue": queue, "payload_keys": SecretStr(keys)}
        async with (
            serving(service.address, tmp_path / "ledger.db", **settings) as own,
            own.tenant(tmp_path / str(len(made))) as live,
        ):
            made.append(await live.do(live.tenant.sign_create()))

    async def both_listed():
        return (await service.outside.count_workflows(running_on(queue))).count == 2

    await eventually(both_listed)
    await _require_payload_key(own.deps.temporal, queue)
    lacking = own.deps.settings.model_copy(update={"payload_keys": SecretStr(first)})
    with pytest.raises(CannotRun, match=made[1].id):
        await _require_payload_key(await connect(service.address, lacking), queue)
