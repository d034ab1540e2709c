"""The receiver's commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...client import Expectations, Handoff
from ...client._local.files import display_path, load, read_file
from ...core.authoring.documents import decode_text, read_data
from ...core.base.errors import InvalidInput
from ...core.protocol.events import Cause
from ...core.rules.results import Notes
from ..options import As, Id, IdempotencyKey, Json, Reason, SignOnly
from ..runner import command_for, command_with_reason, run_transition

claim = command_for(Handoff.claim)
start = command_for(Handoff.start)


def heartbeat(
    handoff_id: Id, name: As = None, sign_only: SignOnly = False, as_json: Json = False
) -> None:
    """An agent that works from the terminal must run this once per lease (by default, 5m)."""
    run_transition(handoff_id, Handoff.heartbeat, name, sign_only, as_json)


def complete(
    handoff_id: Id,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The output file.")] = None,
    evidence: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A file of evidence. Repeatable.")
    ] = None,
    notes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Notes: artifacts, answers, uncertainties.")
    ] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """A .json, .yaml or .yml file is sent as data, and any other as text."""
    output, proofs = _content(file) if file else None, [_content(each) for each in evidence or ()]
    noted = load(Notes, notes).plain() if notes else {}
    run_transition(
        handoff_id,
        lambda it: it.complete(output, evidence=proofs, key=key, **noted),
        name,
        sign_only,
        as_json,
    )


def accept(
    handoff_id: Id,
    expect: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What the receiver expects of a packet.")
    ] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """If the packet is stale, incomplete or does not meet --expect, it is rejected instead."""
    expected = Expectations.load(expect) if expect else None
    run_transition(
        handoff_id, lambda it: it.accept(expect=expected, key=key), name, sign_only, as_json
    )


def reject(
    handoff_id: Id,
    reason: Reason,
    cause: Annotated[Cause | None, typer.Option(help="A machine-readable cause.")] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    run_transition(
        handoff_id, lambda it: it.reject(reason, cause=cause, key=key), name, sign_only, as_json
    )


fail = command_with_reason(Handoff.fail)


def _content(path: Path) -> Any:
    source = read_file(path)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return read_data(source, display_path(path))
    try:
        return decode_text(source)
    except InvalidInput as error:
        raise InvalidInput(f"{display_path(path)}, {error}") from None
