"""The commands of a sender or its principal."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...client import Client, Handoff, Result, Unreachable
from ...client._local.files import display_path, load
from ...core.authoring.drafts import ExpiryOverride, PacketDraft
from ...core.base.errors import InvalidInput
from ...core.evidence.bundle_check import CheckedBundle, check_record
from ..options import As, Id, IdempotencyKey, Json, SignOnly
from ..render.bundle_check import summary_lines
from ..render.descriptions import progress, terms
from ..render.output import columns, one_line, show
from ..runner import command_for, command_with_reason, run_as, run_transition

PacketFile = Annotated[Path, typer.Argument(metavar="FILE", help="The packet, as YAML or JSON.")]
Expires = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="When the authority expires. Overrides the file."),
]


def create(
    file: PacketFile,
    expires: Expires = None,
    hold: Annotated[
        bool, typer.Option("--hold", help="After approval, do not offer it until `handoff offer`.")
    ] = False,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    fields = _arguments(file, expires)
    handoff = run_as(name, lambda client: client.delegate(**fields, key=key, hold=hold), sign_only)
    status = handoff.status
    first, *next_step = progress(status)
    show(as_json, status.plain(), first, *columns(terms(status), indent="  "), *next_step)


def revise(
    handoff_id: Id,
    file: PacketFile,
    expires: Expires = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """The sender, the work id and the parent cannot change."""
    fields = _arguments(file, expires)

    async def transition(handoff: Handoff) -> None:
        packet = handoff.packet
        fixed = {"sender": packet.sender, "work": packet.work, "parent": packet.parent.id}
        for field, value in fixed.items():
            if fields.pop(field) not in (None, value):
                raise InvalidInput(
                    f"{display_path(file)}: {field}: a revision must keep it at {value}"
                )
        await handoff.revise(**fields, key=key)

    run_transition(handoff_id, transition, name, sign_only, as_json)


offer = command_for(Handoff.offer)
rework = command_with_reason(Handoff.rework)


def verify(
    handoff_id: Id,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """To review the result first, run `handoff show ID --attachments`."""

    async def work(client: Client) -> tuple[Handoff, Result, CheckedBundle | None]:
        handoff = await client.get(handoff_id)
        result = await handoff.returned()
        await handoff.verify(key=key)
        try:
            bundle = await handoff._remote.bundle()
        except Unreachable:  # the verify command has already succeeded
            return handoff, result, None
        return handoff, result, check_record(bundle, client._session.trust)

    handoff, result, checked = run_as(name, work, sign_only)
    receipt = checked.receipts[handoff.id].plain() if checked else None
    unchecked = f"{handoff.id} is verified. Its receipt could not be fetched, so was not checked."
    show(
        as_json,
        handoff.status.plain() | {"receipt": receipt},
        f"Output: {one_line(result.output, 2_000)}",
        *([f"Notes: {one_line(notes, 2_000)}"] if (notes := result.notes.plain()) else []),
        *(summary_lines(checked) if checked else [unchecked]),
        f"Keep the proof: handoff export {handoff.id} --out bundle.json",
    )


def cancel(
    handoff_id: Id,
    reason: Annotated[
        str | None, typer.Option("--reason", "-m", metavar="TEXT", help="The reason, to record.")
    ] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    run_transition(handoff_id, lambda it: it.cancel(reason, key=key), name, sign_only, as_json)


def _arguments(file: Path, expires: str | None) -> dict[str, Any]:
    draft = load(PacketDraft, file, None, **{"expires": ExpiryOverride(expires)} if expires else {})
    fields = draft.fields()
    return {"to": fields.pop("receiver"), **fields}
