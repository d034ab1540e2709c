import asyncio
import json

import pytest

from handoff_workbench.core.base import limits
from handoff_workbench.core.base.encoding import from_base64, to_base64
from handoff_workbench.core.crypto.envelope import PayloadType, sign
from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.service.temporal_client import connect
from handoff_workbench.service.temporal_server import temporal_server

from ..tenant import batch_of


class Verbatim:
    """A payload that no model would produce, to be signed as it is."""

    def __init__(self, payload):
        self.canonical = lambda: payload


async def problem(live, body, status, code):
    before = live.tenant.record()
    response = await live.http.post("/v1/commands", content=body)
    assert response.headers["content-type"] == "application/problem+json"
    details = response.json()
    assert (response.status_code, details["status"], details["code"]) == (status, status, code)
    assert details["next"]
    assert live.tenant.record() == before
    return details["detail"]


async def test_a_malformed_request_is_refused_with_the_cause(live):
    good = batch_of(live.tenant.sign_create(context=0)).request.text()
    for body, words in [
        ("", "not JSON"),
        (b"\xff\xfe", "not UTF-8"),
        ("[]", "mapping"),
        ("{}", "commands: is required"),
        ('{"commands": []}', "at least 1"),
        ('{"commands": [], "commands": []}', "appears twice"),
        ('{"\\ud800": 1}', "surrogate"),
        (good[:-9], "not JSON"),
        (good.replace('"payload":"', '"payload":"!'), "base64"),
        (good.replace("command.v1", "receipt.v1"), "payloadType"),
        (good.replace('"content":0', '"content":NaN'), "not a JSON number"),
        (good.replace('"content":0', '"content":1e999'), "not a JSON number"),
        (good.replace('"content":0', '"content":' + "9" * 20), "2^53"),
        (good.replace('"content":0', '"content":' + "9" * 9000), "too many digits"),
        (good.replace('"content":0', '"content":"\\ud800"'), "surrogate"),
        (good.replace('"content":0', '"content":{"\\ud800":1}'), "surrogate"),
    ]:
        assert words in await problem(live, body, 400, "malformed"), body[:40]


async def test_what_is_past_a_limit_is_refused_by_the_limits_name(live):
    async def endless():
        for _ in range(3 * limits.MIB // 65_536):
            yield b" " * 65_536

    command = live.tenant.sign_create()
    fat = command.replace(
        envelope=command.envelope.replace(payload=to_base64(bytes(256 * limits.KIB + 1)))
    )
    for body, words in [
        (" " * (2 * limits.MIB + 1), "2 MiB"),
        (endless(), "2 MiB"),
        ("[" * 33 + "]" * 33, "32 levels"),
        ("[" * 500_000, "32 levels"),
        (Request(commands=[fat]).text(), "256 KiB"),
        (Request(commands=[live.tenant.sign_create(context="x" * limits.MIB)]).text(), "1 MiB"),
    ]:
        assert words in await problem(live, body, 413, "too_large")


async def test_any_field_of_any_type_gets_a_refusal_and_never_a_500(live):
    tenant, payload = live.tenant, from_base64(live.tenant.sign_create().envelope.payload)

    def variants(value):
        yield from (None, True, -1, 1.5, "", "\0", [[]], {"a": {}})
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from (value | {key: changed} for changed in variants(inner))
        if isinstance(value, list):
            yield from ([changed] for changed in variants(value[0]))

    codes = set()
    for variant in variants(json.loads(payload)):
        text = json.dumps(variant, separators=(",", ":")).encode()
        envelope = sign(PayloadType.COMMAND, Verbatim(text), tenant.signers["eve"].key)
        response = await live.http.post(
            "/v1/commands", json={"commands": [{"envelope": envelope.plain()}]}
        )
        codes.add(response.json()["code"])
    assert codes == {"malformed"}


@pytest.mark.parametrize(("character", "words"), [("\\u0000", "NUL"), ("\\ud800", "surrogate")])
async def test_a_reason_with_a_nul_or_a_lone_surrogate_is_refused_and_the_next_works(
    live, character, words
):
    handoff = await live.do(live.tenant.sign_create())
    denial = live.tenant.sign("omar", "deny", handoff)
    payload = from_base64(denial.envelope.payload).replace(b"Not today", b"No" + character.encode())
    envelope = sign(PayloadType.COMMAND, Verbatim(payload), live.tenant.signers["omar"].key)
    request = Request(commands=[denial.replace(envelope=envelope)])
    assert words in await problem(live, request.text(), 400, "malformed")
    await live.workflow(handoff).signal("deny", request.plain())
    assert (await live.do(denial)).last.reason == "Not today"


async def test_of_an_approval_and_a_denial_at_once_the_first_stands(live):
    handoff = await live.do(live.tenant.sign_create())
    votes = [live.tenant.sign(*vote, handoff) for vote in [("omar", "approve"), ("pia", "deny")]]
    responses = await asyncio.gather(*map(live.post, votes))
    (loser,) = (response.json() for response in responses if response.status_code == 409)
    told = {"offered": "omar approved it", "denied": "pia denied it"}
    assert told[(await live.tenant.get(handoff.id)).state] in loser["detail"]


async def test_an_approval_the_instant_after_the_create_counts(live):
    async def create_then_approve():
        handoff = await live.do(live.tenant.sign_create())
        return await live.do(live.tenant.sign("omar", "approve", handoff))

    handoffs = await asyncio.gather(*(create_then_approve() for _ in range(5)))
    assert [handoff.state for handoff in handoffs] == ["offered"] * 5


async def test_one_command_sent_many_times_at_once_applies_once(live):
    copies = [live.tenant.sign_create(key="k", context="c") for _ in range(4)] * 2
    responses = await asyncio.gather(*map(live.post, copies))
    outcomes = [response.json()["outcomes"][0] for response in responses]
    assert len({(each["verdict"], each["command"], each["head"]) for each in outcomes}) == 1
    assert (await live.tenant.get(outcomes[0]["subject"])).events == 1


async def test_a_request_applies_up_to_its_first_refusal_and_says_so(live):
    tenant = live.tenant
    offered = await live.do(tenant.sign("omar", "approve", await live.do(tenant.sign_create())))
    steps = [("claim", 3), ("start", 4), ("accept", 4)]
    response = await live.post(*(tenant.sign("reviewer", v, offered, version=n) for v, n in steps))
    outcomes = response.json()["outcomes"]
    assert (response.status_code, response.json()["code"]) == (409, "wrong_state")
    assert (outcomes[0]["state"], outcomes[2]["refusal"]["code"]) == ("claimed", "skipped")


async def test_commands_of_two_signers_do_not_travel_together(live):
    handoff = await live.do(live.tenant.sign_create())
    both = [
        live.tenant.sign(*step, handoff) for step in [("omar", "approve"), ("triage", "cancel")]
    ]
    assert "one signer" in await problem(live, Request(commands=both).text(), 400, "malformed")


async def test_the_rate_limit_is_per_identity_and_forgers_cannot_use_it_up(live):
    tenant = live.tenant
    handoff = await live.do(tenant.sign_create())
    forged = tenant.sign(tenant.new_signer("omar"), "approve", handoff)
    async with live.service.another_api(rate_limit="3/hour") as url:
        eves = [await live.post(tenant.sign("eve", "claim", handoff), url=url) for _ in range(4)]
        forgeries = [await live.post(forged, url=url) for _ in range(4)]
        omars = await live.post(tenant.sign("omar", "approve", handoff), url=url)
    assert [each.status_code for each in eves] == [403, 403, 403, 429]
    assert [each.status_code for each in forgeries] == [401, 401, 429, 429]  # eve's last counts too
    assert int(eves[-1].headers["Retry-After"]) > 0
    assert omars.status_code == 200


async def test_replays_and_junk_count_against_the_address(live):
    handoff = await live.do(live.tenant.sign_create())
    refused = live.tenant.sign("omar", "claim", handoff)
    async with live.service.another_api(rate_limit="3/hour") as url:
        replays = [await live.post(refused, url=url) for _ in range(4)]
        junk = await live.http.post(f"{url}/v1/commands", content="junk")
        real = await live.post(live.tenant.sign("omar", "approve", handoff), url=url)
    assert [each.status_code for each in (*replays, junk, real)] == [403] * 4 + [429, 200]


@pytest.mark.slow
async def test_with_temporal_down_a_write_gets_503_and_can_be_sent_again(
    live, temporal_binary, tmp_path
):
    async with temporal_server(temporal_binary, tmp_path, ui=False) as server:
        stopped = await connect(server.address, live.service.deps.settings)
    create = live.tenant.sign_create()
    async with live.service.another_api(temporal=stopped) as url:
        responses = await asyncio.gather(live.post(create, url=url), live.http.get(f"{url}/readyz"))
        assert (await live.http.get(f"{url}/healthz")).status_code == 200
    assert [(each.status_code, each.json()["code"]) for each in responses] == [
        (503, "unavailable")
    ] * 2
    assert (await live.do(create)).state == "created"
