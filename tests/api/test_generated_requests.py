"""schemathesis makes requests from our OpenAPI document, well-formed and not."""

import asyncio

import pytest

from ..programs import run

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,response_headers_conformance"
)
# Real ids for half of the requests. Waits and streams are cut short, or would never end.
CONFIG = """
[dictionaries]
handoffs = {{ values = ["{handoff}"] }}
actions = {{ values = ["{action}"] }}
works = {{ values = ["{work}"] }}
[parameters]
"query.wait" = 0
"path.handoff" = {{ dictionary = "handoffs", probability = 0.5 }}
"path.link" = {{ dictionary = "handoffs", probability = 0.5 }}
"path.action" = {{ dictionary = "actions", probability = 0.5 }}
"path.work" = {{ dictionary = "works", probability = 0.5 }}
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.on_both_databases
async def test_no_request_gets_a_500_or_an_undocumented_reply(live, tmp_path):
    tenant = live.tenant
    handoff = await tenant.reach("verified", context={"a": 1})
    action = await tenant.accepted(
        tenant.sign_reserve(tenant.triages_grant, capability="repo.read")
    )
    (tmp_path / "schemathesis.toml").write_text(
        CONFIG.format(handoff=handoff.id, action=action.id, work=handoff.packet.work)
    )
    token = (await live.bearer("admin"))["Authorization"]
    async with live.service.another_api(rate_limit="1000000/minute") as url:
        line = (
            f"schemathesis run {url}/openapi.json --checks={CHECKS} -H 'Authorization: {token}'"
            " --phases=examples,coverage,fuzzing --seed=1 --max-examples=25 --no-shrink"
            " --generation-database=none --exclude-path-regex='^/v1/(watch|(links/.*/)?events)$'"
        )
        said = (await asyncio.to_thread(run, line, cwd=tmp_path, timeout=500)).stdout
    paths = (await live.http.get("/openapi.json")).json()["paths"]
    assert f"Tested: {sum(map(len, paths.values())) - 3}" in said, said  # all but the streams
