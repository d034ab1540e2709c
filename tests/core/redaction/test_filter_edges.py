"""Inputs on which the filter was slow, crashed, or disagreed with the service."""

import pytest

from handoff_workbench.core.authority.model import Scope
from handoff_workbench.core.base.encoding import canonical, parse_json
from handoff_workbench.core.redaction.filter import MARKER, find_leaks, redact_known, redacted
from handoff_workbench.core.terms.call_secrets import secrets_in
from handoff_workbench.core.terms.context import filter_context

from .test_leaks import filtered


class Searched(str):
    searches = 0

    def find(self, *arguments):
        self.searches += 1
        return super().find(*arguments)


def test_many_known_secrets_are_found_without_a_search_for_each():
    known = [f"Vq7-{n:04}-hTx" + "z" * (n % 3) for n in range(500)]
    text = Searched(f"sent {known[7]} and {known[499]}, not Vq7-9999-hTx; then {known[0]}")
    assert (
        redact_known(text, known) == f"sent {MARKER} and {MARKER}, not Vq7-9999-hTx; then {MARKER}"
    )
    assert text.searches == 0


def test_a_whole_float_is_filtered_as_the_service_will_read_it():
    kept = filtered({"user": {"name": "ana", "pin": 1234.0}})
    assert find_leaks(parse_json(canonical(kept)))[1] == []
    assert kept == {"user": {"name": "ana", "pin": MARKER}}


@pytest.mark.parametrize("above", [lambda it: it, lambda it: {"a": it}])
def test_a_key_that_takes_two_passes_is_withheld(above):
    key = 'a "type":"thinking" )\t"type":"thinking" b'
    scope = Scope.of({"allow": {"capabilities": "read"}})
    kept, filtering = filter_context(above({key: {"password": "hunter2"}}), {}, None, scope)
    assert kept == above({MARKER: {"password": MARKER}})
    assert "thinking" not in filtering.text()


def test_the_tag_of_a_pinned_image_is_no_password():
    image = "docker://nginx:stable-alpine3@sha256:" + "ab12" * 16
    assert redacted(image) == image


@pytest.mark.parametrize(
    "resource",
    [
        "auth:user-12345",
        "token:order12345",
        "credentials:aws-123456",
        "secret:prod-db-2024",
        "https://x.example/pass=1234/y",
        "s3://lake/auth=team-123/part-0001.parquet",
    ],
)
def test_a_resource_that_is_named_like_a_secret_is_recorded(resource):
    call = {"resources": [resource], "arguments": {"target": resource}}
    assert (redacted(call), secrets_in(call)) == (call, frozenset())


@pytest.mark.parametrize(
    "text", ["pass:hunter2", "pin:1234", "/db/password=maple-2", "token:a1b2c3d4e5"]
)
def test_a_secret_that_is_written_like_a_resource_is_withheld(text):
    assert redacted(text).endswith(MARKER)
