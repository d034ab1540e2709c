"""How values are written into Temporal's history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    DefaultPayloadConverter,
)

from ..core.base.model import Frozen
from .encryption import EncryptionCodec


class _Json(PydanticJSONPlainPayloadConverter):
    def to_payload(self, value: Any) -> Payload | None:
        if isinstance(value, Frozen):  # its own JSON is shorter
            return Payload(metadata={"encoding": b"json/plain"}, data=value.text().encode())
        return super().to_payload(value)


# Temporal makes a converter for each workflow. They share this one's compiled types.
_JSON = _Json()


class _PayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        usual = DefaultPayloadConverter.default_encoding_payload_converters
        super().__init__(*(_JSON if each.encoding == _JSON.encoding else each for each in usual))

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        """Leave what has no declared type as bytes, so no workflow input can fail to decode."""
        return super().from_payloads(payloads, type_hints or [RawValue] * len(payloads))


DATA_CONVERTER = DataConverter(payload_converter_class=_PayloadConverter)


def encrypting_converter(codec: EncryptionCodec) -> DataConverter:
    """Return a converter that encrypts payloads, and failures' messages and stack traces too."""
    return replace(
        DATA_CONVERTER,
        payload_codec=codec,
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
