"""Read a result from the form that completes a handoff, and inspect it before it is signed."""

import asyncio
import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from ...activities.schema_pool import SchemaPool
from ...core.authoring.content import read_json_text
from ...core.base.errors import InvalidInput
from ...core.base.text import capitalized, quoted
from ...core.identity.members import Member
from ...core.protocol.packet import Packet
from ...core.redaction.key_paths import restore_keys
from ...core.rules.results import Notes, Returned, result_problems
from ...core.terms.contract import Artifact
from ...core.views.replies import Status
from ...ledger.lookups import SqlRecords
from ...ledger.read import Reader
from ..forms import FieldError, Form, errors_at

_DIGEST = re.compile(r"(?<!\S)(?:sha256:)?([0-9a-f]{64})(?!\S)", re.IGNORECASE)


def read_result(form: Form, packet: Packet) -> Returned:
    form.required("output", "Say what came of the work.")
    notes: dict[str, Any] = {"answers": {}, "artifacts": _artifacts(form)}
    for n, criterion in enumerate(packet.criteria):
        if answer := form.optional(f"answer.{n}"):
            try:
                Notes.of({"answers": {"it": answer}})
            except InvalidInput as error:
                raise FieldError(f"answer.{n}", str(error).partition(": ")[2]) from None
            notes["answers"][criterion] = answer
    with errors_at("artifacts"):
        notes = Notes.of(notes).plain()
    evidence = [item for _, item in _evidence(form, packet)]
    return Returned(_output(form, packet), evidence, notes)


def load_witness(db: Connection, reader: Reader, packet: Packet) -> Member | None:
    name = packet.evidence.signed_by
    return SqlRecords(db, reader.tenant).members([name]).get(name) if name else None


async def require_acceptable(
    form: Form, status: Status, witness: Member | None, schemas: SchemaPool
) -> None:
    """Run the service's inspection. Once signed, a failure would count against `reworks`."""
    returned = await asyncio.to_thread(read_result, form, status.packet)
    problems = await asyncio.to_thread(list, islice(result_problems(status, returned, witness), 10))
    if schema := status.packet.output_schema:
        problems = await schemas.faults(schema, returned.output) + problems
    if problems:
        named = [restore_keys(it, vars(returned)) for it in problems]
        placed = [_at_field(it, form, status.packet) for it in named]
        field = placed[0][0]
        raise FieldError(field, ". ".join(what for at, what in placed if at == field))


def _at_field(problem: str, form: Form, packet: Packet) -> tuple[str, str]:
    """Return the field that a problem is about, and the problem in the words of the form."""
    for n, criterion in enumerate(packet.criteria):
        if problem == f"the criterion {quoted(criterion)} has no answer":
            if not form.optional(f"answer.{n}"):
                return f"answer.{n}", "Say how the result meets this"
        elif problem.startswith(f"notes.answers.{criterion[:60]}"):
            return f"answer.{n}", capitalized(problem.rpartition(": ")[2])
    for n, kind in enumerate(packet.evidence.kinds):
        if problem == f"no evidence has the kind {quoted(kind)}":
            return f"evidence.{n}", "The sender asks for this evidence"
    if found := re.match(r"evidence\[(\d+)\]", problem):
        return _evidence(form, packet)[int(found[1])][0], capitalized(problem.rpartition(": ")[2])
    if problem.startswith("no evidence"):
        return "evidence", capitalized(problem)
    if problem.startswith(("it must list its artifacts", "notes.artifacts")):
        return "artifacts", capitalized(problem)
    if found := re.match(r"output(?:\.|(?=\[))", problem):
        return "output", problem[found.end() :]
    if problem.startswith("notes"):
        return "", problem
    return "output", capitalized(re.sub(r"^output\b", "the result", problem))


def _output(form: Form, packet: Packet) -> object:
    """Read the output as its schema takes it: `42` may be a number, and `{}` may be text."""
    types = json.loads(packet.output_schema or "{}").get("type")
    if types in ("string", ["string"]):
        return form.text("output")
    if types and "string" not in types:
        try:
            return read_json_text(form["output"])
        except InvalidInput as error:
            raise FieldError("output", f"The schema asks for JSON. This is {error}") from None
    if packet.output_schema and not types:
        with suppress(InvalidInput):
            return read_json_text(form["output"])
    return form.content("output")


def _evidence(form: Form, packet: Packet) -> list[tuple[str, object]]:
    """Return each item of evidence, with its field."""
    items: list[tuple[str, object]] = []
    for n, kind in enumerate(packet.evidence.kinds):
        if form.optional(field := f"evidence.{n}"):
            given = form.content(field)
            has_kind = isinstance(given, dict) and given.get("kind") == kind
            items.append((field, given if has_kind else {"kind": kind, "content": given}))
    if form.optional("evidence"):
        given = form.content("evidence")
        items += [("evidence", it) for it in (given if isinstance(given, list) else [given])]
    return items


def _artifacts(form: Form) -> list[Artifact]:
    """Read a reference and a digest from each line, in either order."""
    artifacts = []
    for line in form.lines("artifacts"):
        found, reference = _DIGEST.search(line), _DIGEST.sub("", line, count=1).strip()
        if not (found and reference):
            raise FieldError("artifacts", f"{quoted(line)} needs a name and a SHA-256 digest")
        with errors_at("artifacts"):
            digest = f"sha256:{found[1].lower()}"
            artifacts.append(Artifact.of({"reference": reference.lstrip("*"), "digest": digest}))
    return artifacts
