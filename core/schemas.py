"""The JSON Schema of a handoff's output. It may hold floats, so it is signed as RFC 8785 text."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from . import limits
from .encoding import canonical, parse_json
from .errors import InvalidInput
from .text import quoted

_REFERENCES = ("$ref", "$dynamicRef")


def _schema_text(value: Any) -> str:
    schema = parse_json(value) if isinstance(value, str) else value
    if not isinstance(schema, dict):
        raise InvalidInput("must be a JSON Schema, such as {type: object}")
    text = canonical(schema)
    limits.within_bytes("the schema", len(text), limits.SCHEMA_BYTES)
    _require_self_contained(schema)
    return text.decode()


def _require_self_contained(part: Any) -> None:
    for key, inner in part.items() if isinstance(part, dict) else enumerate(part):
        if key in _REFERENCES and isinstance(inner, str) and not inner.startswith("#"):
            raise InvalidInput(f"{key} {quoted(inner)} points outside; copy that part into $defs")
        if isinstance(inner, dict | list):
            _require_self_contained(inner)


def require_valid_schema(text: str) -> None:
    """For its sender, who can mend it. To the service, a broken one is one that nothing meets."""
    from jsonschema import Draft202012Validator, SchemaError  # slow to import, and seldom needed

    try:
        Draft202012Validator.check_schema(parse_json(text))
    except SchemaError as error:
        where = "".join(f".{step}" for step in error.path)
        raise InvalidInput(
            f"output_schema{quoted(where)[1:-1]}: {quoted(error.message, 200)}"
        ) from None


SchemaText = Annotated[str, BeforeValidator(_schema_text)]
