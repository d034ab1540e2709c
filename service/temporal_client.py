"""Connect to Temporal: in plain text, with TLS or mTLS, or with an API key."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from temporalio.client import Client, TLSConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, PayloadLimitsConfig, RPCError, RPCStatusCode

from ..core.base.errors import InvalidInput
from ..core.base.text import visible
from ..workflows import DATA_CONVERTER
from ..workflows.encryption import EncryptionCodec
from ..workflows.payloads import encrypting_converter
from .errors import CannotRun
from .settings import Settings, read_named_file, revealed
from .temporal_health import REGISTERING, UNREACHABLE, WriteFailures, prepare_namespace

_log = logging.getLogger(__name__)
_CONNECT_TIMEOUT = 5  # seconds


async def connect(address: str, settings: Settings) -> Client:
    """Connect and register the search attributes. If that is not allowed, they must exist."""
    temporal = await open_client(address, settings)
    if (fault := await prepare_namespace(temporal)) and fault != REGISTERING:
        raise CannotRun(f"Cannot use Temporal at {visible(address)}: {fault}")
    return temporal


async def connect_now_or_later(address: str, settings: Settings) -> Client:
    """Carry on if Temporal is down or empty: the API must still serve revocations and actions.

    Behind a proxy, an outage looks like a rejected certificate, so that is not fatal either.
    """
    try:
        temporal = await asyncio.wait_for(open_client(address, settings), _CONNECT_TIMEOUT)
    except (CannotRun, TimeoutError) as error:
        _log.warning("Starting without Temporal. %s", str(error) or UNREACHABLE)
        return _with_rpc_errors(await open_client(address, settings, lazy=True))
    if fault := await prepare_namespace(temporal, within=_CONNECT_TIMEOUT):
        _log.warning("%s", fault)
    return temporal


def _with_rpc_errors(temporal: Client) -> Client:
    """Raise RPCError if a lazy client cannot connect.

    The SDK raises RuntimeError for that, and does not apply the call's timeout to it.
    """
    service: Any = temporal.service_client
    call = service._rpc_call

    async def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                await service._connected_client()
        except (RuntimeError, TimeoutError) as error:
            raise RPCError(str(error) or "timed out", RPCStatusCode.UNAVAILABLE, b"") from None
        return await call(*args, **kwargs)

    service._rpc_call = checked
    return temporal


async def open_client(address: str, settings: Settings, lazy: bool = False) -> Client:
    keys, tls = revealed(settings.payload_keys), _tls(settings)
    with explaining_errors(address):
        return await Client.connect(
            address,
            namespace=settings.temporal_namespace,
            tls=tls,
            lazy=lazy,
            interceptors=[WriteFailures()],
            api_key=revealed(settings.temporal_api_key),
            data_converter=encrypting_converter(EncryptionCodec(keys)) if keys else DATA_CONVERTER,
            payload_limits=PayloadLimitsConfig(payloads_warn_size=0),  # we have our own limits
            grpc_compression=GrpcCompression.NONE,  # signatures and keys do not compress
        )


def forward_logs() -> None:
    """Send the SDK core's logs to `logging`, for one format. Call it before any connection."""
    lines = LogForwardingConfig(logging.getLogger("temporalio"), append_log_fields_to_message=False)
    config = TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, lines))
    Runtime.set_default(Runtime(telemetry=config), error_if_already_set=False)


def configured_address(settings: Settings) -> str:
    if settings.temporal_address is None:
        raise InvalidInput("Set HANDOFF_TEMPORAL_ADDRESS, such as localhost:7233.")
    return settings.temporal_address


@contextmanager
def explaining_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, RPCError) as error:
        kind = InvalidInput if isinstance(error, ValueError) else CannotRun
        raise kind(
            f"Cannot use Temporal at {visible(address)}: {visible(str(error))[:300]}\n"
            "Check HANDOFF_TEMPORAL_ADDRESS and HANDOFF_TEMPORAL_NAMESPACE, and any"
            " HANDOFF_TEMPORAL_TLS… or HANDOFF_TEMPORAL_API_KEY that it needs."
        ) from None


def _tls(settings: Settings) -> TLSConfig | bool:
    """Return the TLS config. Any TLS setting or API key enables TLS, so no key is exposed."""

    def pem(name: str) -> bytes | None:
        variable, path = f"HANDOFF_{name.upper()}", getattr(settings, name)
        content = read_named_file(variable, path) if path else None
        if content is not None and b"-----BEGIN " not in content:
            raise InvalidInput(f"{variable}: the file is not PEM")
        return content

    config = TLSConfig(
        server_root_ca_cert=pem("temporal_tls_ca"),
        client_cert=pem("temporal_tls_cert"),
        client_private_key=pem("temporal_tls_key"),
        domain=settings.temporal_tls_server_name,
    )
    if config != TLSConfig():
        return config
    return bool(settings.temporal_tls or settings.temporal_api_key)
