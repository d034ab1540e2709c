"""The payload codec, and the endpoint by which an operator reads history."""

import asyncio
import json
import secrets
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
from google.protobuf.json_format import MessageToDict
from pydantic import SecretStr
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.common import RawValue

from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.service.components import Dependencies, running_worker
from handoff_workbench.service.temporal_client import connect
from handoff_workbench.workflows.encryption import EncryptionCodec, is_encrypted

from ..live import eventually, serving
from ..programs import run
from ..tenant import KEYRING, PATH, batch_of
from .steps import finish, history_of

OLD, NEW = (b64encode(secrets.token_bytes(32)).decode() for _ in "ab")
UI = "http://localhost:8233"
CONTEXT, GOAL = "the patient is called Zebedee", "Summarise the xylophone file"


@pytest.fixture
async def encrypted(service, tmp_path):
    keys = {"payload_keys": SecretStr(OLD), "temporal_ui": UI}
    async with (
        serving(service.address, tmp_path / "ledger.db", own_queue=True, **keys) as own,
        own.tenant(tmp_path / "home") as live,
    ):
        yield live


@asynccontextmanager
async def worker_with(service, keys):
    settings = service.deps.settings.model_copy(update={"payload_keys": SecretStr(keys)})
    temporal = await connect(service.address, settings)
    await service.stop_worker()
    async with running_worker(
        Dependencies(settings, service.deps.ledger, "nobody", KEYRING, temporal)
    ):
        yield
    await asyncio.sleep(0.5)


async def operator(live):
    olga = live.tenant.signers["olga"] = live.tenant.new_signer("olga")
    await live.tenant.accepted(live.tenant.enrolment("admin", olga, "person", ["operator"]))
    answer = await live.http.post("/v1/tokens", content=olga.token_request().text())
    return {"Authorization": f"Bearer {answer.json()['token']}"}


async def test_history_holds_neither_context_nor_goal_nor_any_signed_command(encrypted):
    create = encrypted.tenant.sign_create(goal=GOAL, context=CONTEXT)
    handoff = await finish(encrypted, await encrypted.do(create), PATH)
    history = await encrypted.workflow(handoff).fetch_history()
    stored = b"".join(each.SerializeToString() for each in history.events)
    assert b"Zebedee" in batch_of(create).request.text().encode()
    assert not any(word in stored for word in (b"Zebedee", b"xylophone", b"payloadType", b"omar"))


async def test_an_open_handoff_goes_on_through_a_rotation(encrypted):
    handoff = await finish(encrypted, await encrypted.do(encrypted.tenant.sign_create()), PATH[:2])
    async with worker_with(encrypted.service, f"{NEW},{OLD}"):
        assert (await finish(encrypted, handoff, PATH[2:])).state == "verified"


@pytest.mark.slow
async def test_a_worker_that_lacks_the_key_changes_nothing_and_spoils_nothing(encrypted, caplog):
    handoff = await finish(encrypted, await encrypted.do(encrypted.tenant.sign_create()), PATH[:1])
    async with worker_with(encrypted.service, NEW):
        await encrypted.signal(encrypted.tenant.sign("reviewer", "claim", handoff))

        async def failed():
            events = (await encrypted.workflow(handoff).fetch_history()).events
            return any(each.HasField("workflow_task_failed_event_attributes") for each in events)

        await eventually(failed)
        assert "No key in HANDOFF_PAYLOAD_KEYS" in caplog.text
        assert await encrypted.tenant.get(handoff.id) == handoff
    await encrypted.service.start_worker()
    await encrypted.reaches(handoff, "claimed")


@pytest.mark.slow
async def test_a_signal_that_a_worker_could_not_decrypt_spoils_no_replay_by_one_that_can(encrypted):
    handoff = await encrypted.do(encrypted.tenant.sign_create())
    approve, workflow = (
        encrypted.tenant.sign("omar", "approve", handoff),
        encrypted.workflow(handoff),
    )
    plain = Payload(
        metadata={"encoding": b"json/plain"}, data=batch_of(approve).request.text().encode()
    )
    await workflow.signal("approve", RawValue(*await EncryptionCodec(NEW).encode([plain])))

    async def ignored():
        return b"unreadable signal" in await history_of(workflow)

    await eventually(ignored)
    async with worker_with(encrypted.service, f"{OLD},{NEW}"):
        assert (await encrypted.do(approve)).state == "offered"


@pytest.mark.slow
async def test_a_signal_that_only_looks_encrypted_wedges_nothing(encrypted):
    handoff = await encrypted.do(encrypted.tenant.sign_create())
    (ours,), (foreign,) = [
        await EncryptionCodec(key).encode([Payload(data=b"{}")]) for key in (OLD, NEW)
    ]
    for junk in (foreign, *(Payload(metadata=ours.metadata, data=d) for d in (b"", b"x" * 99))):
        await encrypted.workflow(handoff).signal("approve", RawValue(junk))
    assert (await finish(encrypted, handoff, PATH[:1])).state == "offered"


@pytest.mark.slow
async def test_a_long_queue_is_not_carried_over_if_encryption_makes_it_too_large(encrypted):
    handoff = await encrypted.do(encrypted.tenant.sign_create())
    claimed = b64encode(b'{"verb":"approve","signer":"eve"}')
    request = b'{"commands":[{"envelope":{"payload":"%b"}}]}' % claimed
    workflow, junk = encrypted.workflow(handoff), RawValue(Payload(data=request.ljust(1960)))
    await encrypted.service.stop_worker()
    for _ in range(20):
        await asyncio.gather(*(workflow.signal("approve", junk) for _ in range(50)))
    await workflow.cancel()
    await encrypted.service.start_worker()
    await encrypted.reaches(handoff, "escalated")

    async def renewed():
        return (
            (await workflow.fetch_history())
            .events[0]
            .workflow_execution_started_event_attributes.continued_execution_run_id
        )

    await eventually(renewed)


async def test_temporals_cli_shows_an_operator_the_history_without_attachments(
    encrypted, temporal_binary
):
    create = encrypted.tenant.sign_create(goal=GOAL, context=CONTEXT)
    await encrypted.signal(create)  # which then carries its own
    handoff = await eventually(lambda: encrypted.tenant.get(batch_of(create).first.subject))
    handoff = await finish(encrypted, handoff, PATH)
    bearer = (await operator(encrypted))["Authorization"]
    line = (
        f"{temporal_binary} workflow show --detailed --address {encrypted.service.address}"
        f" -w {handoff.id} --codec-endpoint {await encrypted.web_ui()}/codec"
        f" --codec-auth '{bearer}'"
    )
    shown = (await asyncio.to_thread(run, line)).stdout
    assert "xylophone" in shown
    assert "(withheld)" in shown
    assert not any(word in shown for word in ("Zebedee", "vulnerable"))
    assert not any(digest in shown for digest in batch_of(create).submissions[0].manifest.values())


async def test_only_an_operator_of_the_services_own_tenant_may_decode(encrypted):
    given = await EncryptionCodec(OLD).encode([Payload(data=b'{"a":1}'), Payload(data=b"no JSON")])
    body, bearer = MessageToDict(Payloads(payloads=given)), await operator(encrypted)

    async def decode(url, headers, **content):
        return await encrypted.http.post(
            f"{url}/codec/decode", headers=headers, **content or {"json": body}
        )

    ours = await encrypted.web_ui()
    assert (await decode(ours, {})).status_code == 401
    assert (await decode(ours, await encrypted.bearer("admin"))).status_code == 403
    assert (await decode("", bearer)).status_code == 403  # that API is another tenant's
    assert (await decode(ours, bearer, content=b"[1]")).status_code == 400
    for origin, allowed in ((UI, UI), ("https://elsewhere.example", None)):
        answer = await decode(ours, bearer | {"Origin": origin})
        assert answer.headers.get("access-control-allow-origin") == allowed
    expected = [
        b64encode(each).decode() for each in (b'{"a":1}', json.dumps("(withheld)").encode())
    ]
    assert [each["data"] for each in answer.json()["payloads"]] == expected


async def test_a_changed_byte_leaves_a_payload_encrypted():
    (payload,) = await EncryptionCodec(OLD).encode([Payload(data=b"context")])
    assert await EncryptionCodec(f"{NEW}, {OLD}").decode([payload]) == [Payload(data=b"context")]
    payload.data = payload.data[:-1] + bytes([payload.data[-1] ^ 1])
    assert is_encrypted((await EncryptionCodec(OLD).decode([payload]))[0])


@pytest.mark.parametrize("keys", ["", "secret", "A" * 40, "A" * 43 + "=,x", "é", "ab" * 32])
def test_an_invalid_key_is_refused(keys):
    with pytest.raises(InvalidInput, match="openssl rand"):
        EncryptionCodec(keys)
