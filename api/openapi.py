"""The parts of the OpenAPI document that FastAPI cannot see: raw bodies, payloads and examples."""

import json
from importlib.resources import files
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from ..core.authority.templates import TemplateDraft
from ..core.base.model import Frozen
from ..core.crypto.quotes import Challenge
from ..core.evidence.acknowledgement import Acknowledgement
from ..core.evidence.bundle import Seal
from ..core.evidence.receipt import Receipt
from ..core.evidence.statement import Statement
from ..core.policy import PolicyDraft
from ..core.protocol.batch import Request
from ..core.protocol.commands import COMMANDS, Signed
from ..core.protocol.watching import Watchlist
from ..core.views.replies import ChainStatus, Problem, Updates

_REF = "#/components/schemas/{model}"


def body_of(model: type[Frozen]) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": _REF.format(model=model.__name__)}}}
    return {"requestBody": {"required": True, "content": content}}


def complete_openapi(app: FastAPI) -> None:
    generated = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        document = generated()
        # Written by tests/api/openapi_examples.py, with the real rules.
        examples = json.loads(files(__package__).joinpath("examples.json").read_bytes())
        _add_unseen_schemas(document["components"]["schemas"])
        for path, operations in document["paths"].items():
            for operation in operations.values():
                _fix_operation(path, operation, examples)
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _add_unseen_schemas(schemas: dict[str, Any]) -> None:
    commands = list(dict.fromkeys(COMMANDS.values()))
    unseen: list[type[Frozen]] = [Request, Problem, Signed, Receipt, Seal, ChainStatus, *commands]
    unseen += [Acknowledgement, Challenge, Statement, PolicyDraft, TemplateDraft]
    unseen += [Watchlist, Updates]
    _, found = models_json_schema([(model, "validation") for model in unseen], ref_template=_REF)
    schemas.update(found["$defs"])
    schemas["Command"] = {
        "description": "A command's payload: RFC 8785 JSON, with fields at their default left out.",
        "oneOf": [{"$ref": _REF.format(model=command.__name__)} for command in commands],
    }
    for fastapis_own in ("HTTPValidationError", "ValidationError"):
        schemas.pop(fastapis_own, None)


def _fix_operation(path: str, operation: dict[str, Any], examples: dict[str, Any]) -> None:
    responses = operation["responses"]
    if "application/json" in responses.get("422", {}).get("content", {}):
        del responses["422"]  # FastAPI's default; a bad parameter gets a 400 problem here
    for status, part in [*responses.items(), ("body", operation.get("requestBody", {}))]:
        for media_type, media in part.get("content", {}).items():
            name = media.get("schema", {}).get("$ref", media_type).rpartition("/")[2]
            key = path if name == "event-stream" else status if status in examples else name
            media["example"] = examples[key]
