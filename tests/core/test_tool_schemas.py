import pytest

from handoff_workbench.core.base.errors import InvalidInput, TooLarge
from handoff_workbench.core.tools.schemas import flattened, normalize_arguments

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/T"}}}}
EITHER = {
    "oneOf": [
        {"properties": {"id": NUMBER, "path": TEXT}, "required": ["id", "path"]},
        {"properties": {"id": TEXT, "url": TEXT}, "required": ["id", "url"]},
    ]
}


def test_a_choice_at_the_top_becomes_one_object_and_is_still_checked():
    assert flattened(EITHER) == {
        "type": "object",
        "properties": {"id": {"anyOf": [NUMBER, TEXT]}, "path": TEXT, "url": TEXT},
        "required": ["id"],
    }
    with pytest.raises(InvalidInput):
        normalize_arguments({"id": 1}, EITHER)


def test_a_recursive_reference_is_cut_and_a_parameter_may_be_named_like_a_keyword():
    schema = {"properties": {"t": {"$ref": "#/$defs/T"}, "definitions": TEXT}, "$defs": {"T": TREE}}
    assert flattened(schema)["properties"] == {
        "t": {"type": "object", "properties": {"kids": {"type": "array", "items": {}}}},
        "definitions": TEXT,
    }


def test_references_that_multiply_or_point_outside_are_refused():
    defs = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(30)}
    with pytest.raises(TooLarge):
        flattened({"$ref": "#/$defs/d0", "$defs": defs | {"d30": TEXT}})
    with pytest.raises(InvalidInput, match="lacks"):
        flattened({"properties": {"a": {"$ref": "other.json"}}})


@pytest.mark.parametrize(
    ("kind", "given", "forwarded"),
    [
        ({"type": "object"}, '{"a": 1}', {"a": 1}),
        ({"anyOf": [{"type": "array"}, {"type": "null"}]}, "[1]", [1]),
        ({"type": "array", "items": {"type": "object"}}, ['{"a": 1}'], [{"a": 1}]),
        (NUMBER, "12", 12),
        (TEXT, '{"a": 1}', '{"a": 1}'),
        ({"type": ["string", "object"]}, "{}", "{}"),
        ({}, "[1]", "[1]"),
    ],
)
def test_json_text_is_parsed_only_where_text_will_not_do(kind, given, forwarded):
    assert normalize_arguments({"x": given}, {"properties": {"x": kind}}) == {"x": forwarded}


def test_a_key_that_differs_only_in_case_is_refused_at_any_depth():
    schema = {"properties": {"x": {"properties": {"path": TEXT}}}}
    with pytest.raises(InvalidInput, match=r'x\.Path: write it as "path"'):
        normalize_arguments({"x": {"path": "/a", "Path": "/b"}}, schema)


@pytest.mark.parametrize(
    ("given", "needed", "forwarded"),
    [
        ({"order": {}, "rows": [{}]}, [], {"order": {}, "rows": [{}]}),
        ({"order": {}}, [("role",)], {"order": {}, "role": "guest"}),
        ({"order": {}}, [("order", "currency")], {"order": {"currency": "USD"}}),
        ({}, [("order", "currency")], {"order": {"currency": "USD"}}),
        ({"role": "admin"}, [("role",)], {"role": "admin"}),
    ],
)
def test_only_a_default_that_a_check_reads_is_filled_in(given, needed, forwarded):
    order = {"properties": {"currency": {"default": "USD"}, "note": {"default": ""}}}
    parameters = {
        "role": {"default": "guest"},
        "order": order | {"default": {}},
        "rows": {"items": order},
    }
    assert normalize_arguments(given, {"properties": parameters}, needed) == forwarded
