import re

import httpx2
import pytest

from handoff_workbench.benchmarks.oversize import requests

CASES = {name: (path, body) for name, path, body in requests() if path.startswith("/v1")}


@pytest.mark.parametrize("limit", CASES)
async def test_ten_times_a_limit_is_refused_for_its_size(service, limit):
    path, body = CASES[limit]
    async with httpx2.AsyncClient(base_url=service.url, trust_env=False) as http:
        answer = await http.post(path, content=body)
    assert answer.status_code in (400, 413)
    assert re.search("limit of|at most", answer.json()["detail"]), answer.text[:300]
