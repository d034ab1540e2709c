"""Importing an adapter changes nothing for code that runs under no team."""

from importlib import import_module
from unittest.mock import patch

import pytest

from handoff_workbench.client import InvalidInput
from handoff_workbench.integrations.teams.intercept import intercept

pytestmark = pytest.mark.slow


def test_a_langchain_tool_keeps_its_own_signatures_and_can_be_mocked():
    import_module("handoff_workbench.integrations.langgraph")
    from langchain_core.tools import BaseTool

    class Search(BaseTool):
        name: str = "search"
        description: str = "Search."

        def _run(self, query):
            return query

        def run(self, query="all", tool=None):
            return query, tool

    assert (Search().run(), Search().run(query="a", tool="b")) == (("all", None), ("a", "b"))
    with patch.object(BaseTool, "invoke", autospec=True, return_value="mocked"):
        assert Search().invoke("a") == "mocked"


def test_a_version_of_a_framework_without_the_wrapped_method_is_refused():
    class Tool:
        def call(self): ...

    with pytest.raises(InvalidInput, match=r"has no Tool\.run, so its calls cannot be checked"):
        intercept(Tool, "run", print)
