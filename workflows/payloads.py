"""How values are written into Temporal's history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes

from ..activities.sealing import Sealing


class _PayloadConverter(PydanticPayloadConverter):
    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        """Leave what has no declared type as bytes, so no workflow input can fail to decode."""
        return super().from_payloads(payloads, type_hints or [RawValue] * len(payloads))


DATA_CONVERTER = DataConverter(payload_converter_class=_PayloadConverter)


def sealed_by(sealing: Sealing) -> DataConverter:
    """A failure's message and stack trace are then sealed too."""
    return replace(
        DATA_CONVERTER,
        payload_codec=sealing,
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
