"""Writing an export: the record of some links and their actions, up to the log's checkpoint."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import select

from ...core.base.errors import TooLarge
from ...core.base.ids import is_handoff
from ...core.crypto.envelope import Envelope, PayloadType, sign
from ...core.crypto.merkle import inclusion_path
from ...core.evidence.bundle import Inclusion, KeptRefusal, Refusals, Seal
from ...core.evidence.bundle_parts import Parts
from ...core.identity.service_keys import Keyring
from ...core.redaction.filter import secret_in
from ...core.views.selection import Selection
from .. import lookups
from ..audit_log import latest_checkpoint, proofs
from ..db.tables import refusals
from ..read.reader import Reader
from ..write.refusal_log import refusals_of
from .record import Record
from .statements import Statements, signing_key
from .steps import Reading, Work, batches
from .subjects import select_subjects


def write_bundle(
    reading: Reading, reader: Reader, selection: Selection, keyring: Keyring
) -> Work[None]:
    """Write the sealed bundle. A refusal of the selection comes before any output."""
    (size, note), began = latest_checkpoint(reading.db, reading.tenant), datetime.now(UTC)
    key = signing_key(reading, size, keyring)
    subjects = yield from select_subjects(reading, reader, selection, size)
    record, statements = Record(reading, size, selection.full), Statements(reading, size, key)

    def seal(digest: str) -> Envelope:
        return sign(PayloadType.SEAL, Seal(tenant=reading.tenant, contents=digest, at=began), key)

    text = Parts(
        subjects=subjects.links,
        trees=subjects.trees,
        attachments=record.attachments(),
        entries=((entry, entry.hashes) for entry in record.entries()),
        checkpoint=note,
        inclusions=_inclusions(reading, record, size),
        receipts=_receipts(reading, record),
        refusals=_refusals(reading, subjects.links),
        statements=statements,
    ).written(seal)
    yield next(text)  # The download starts here. The rest is read only after the lines below.
    yield from record.gather(subjects.links)
    with suppress(TooLarge):  # the export itself is within its limits, and must not fail
        yield from statements.sign([*filter(is_handoff, record.ended)])
    yield from text


def _inclusions(reading: Reading, record: Record, size: int) -> Iterator[Inclusion]:
    for cursors in batches(record.cursors()):
        paths = [inclusion_path(cursor - 1, size) for cursor in cursors]
        for cursor, proof in zip(cursors, proofs(reading.db, reading.tenant, paths), strict=True):
            yield Inclusion(index=cursor - 1, proof=proof)


def _receipts(reading: Reading, record: Record) -> Iterator[tuple[str, Envelope]]:
    for name in sorted(record.verified):
        if receipt := lookups.receipt(reading.db, name):
            yield name, receipt


def _refusals(reading: Reading, links: Iterable[str]) -> Iterator[tuple[str, Refusals]]:
    refused = select(refusals.c.handoff).filter_by(tenant=reading.tenant).distinct()
    for batch in batches(sorted(links)):
        for name in sorted(reading.db.scalars(refused.where(refusals.c.handoff.in_(batch)))):
            if kept := _kept_refusals(reading, name):
                yield name, Refusals(kept=kept, dropped=kept[-1].number - len(kept))


def _kept_refusals(reading: Reading, link: str) -> list[KeptRefusal]:
    return [
        KeptRefusal(
            **each.model_dump(include={"number", "at", "signer", "authentic"}),
            verb=each.outcome.verb,
            code=refusal.code,
            detail="(it seems to quote a secret)" if secret_in(refusal.detail) else refusal.detail,
        )
        for each in refusals_of(reading.db, reading.tenant, link)
        if (refusal := each.outcome.refusal)
    ]
