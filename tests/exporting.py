"""Exports and statements of a test's ledger, without a service."""

from functools import partial

from handoff_workbench.core.base.scratch import IN_MEMORY
from handoff_workbench.core.crypto.envelope import Envelope
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.ledger.export.bundle import write_bundle
from handoff_workbench.ledger.export.statements import write_statement
from handoff_workbench.ledger.export.steps import Reading, Steps


def exported(db, reader, selection, keyring):
    work = partial(write_bundle, reader=reader, selection=selection, keyring=keyring)
    return read_bundle(_output(db, reader, work))


def stated(db, reader, name, keyring):
    work = partial(write_statement, reader=reader, name=name, keyring=keyring)
    return Envelope.model_validate_json(_output(db, reader, work))


def _output(db, reader, work):
    steps, output = Steps(Reading(reader.tenant, IN_MEMORY), work), b""
    while not steps.is_done:
        output += steps.advance(db)
    return output
