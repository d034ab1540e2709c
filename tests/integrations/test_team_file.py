import re

import pytest

from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.integrations.teams.file import TeamFile

from ..programs import code_blocks
from ..tenant import READ_ONLY

ROUTE = {"from": "triage", "to": "billing-desk", "goal": "Settle it", "authority": READ_ONLY}


def test_the_file_in_the_docs_reads(tmp_path):
    (text,) = (
        code for kind, code in code_blocks("docs/how-to/agent-frameworks.md") if kind == "yaml"
    )
    (tmp_path / "team.yaml").write_text(text)
    route = TeamFile.read(tmp_path / "team.yaml").route("support", "Refunder")
    assert (route.mode, route.share) == ("transfer", ("request", "find_order"))


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        ([], "handoffs"),
        ([ROUTE, ROUTE | {"to": "billing_desk"}], "handoffs[1]: is a second handoff"),
        ([ROUTE | {"context": "all"}], "context: comes from the conversation"),
        ([ROUTE | {"labels": {"customer": "material"}}], "is not listed under share"),
        ([ROUTE | {"shares": "user"}], "share"),
        ([{key: it for key, it in ROUTE.items() if key != "from"}], "is required"),
    ],
)
def test_a_mistake_is_named(routes, words):
    with pytest.raises(InvalidInput, match=re.escape(words)):
        TeamFile.read({"handoffs": routes})
