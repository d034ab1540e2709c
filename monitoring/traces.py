"""Spans in the trace that a packet names. They are recorded only if an endpoint is configured."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..core.base.errors import InvalidInput
from ..core.terms.contract import Trace

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def is_enabled() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def add_span(name: str, above: Trace | None, began_ns: int, fields: Mapping[str, str]) -> None:
    """Add a finished span. A create's trace is in the ledger only after the step is done."""
    headers = above.model_dump(exclude_none=True) if above else {}
    parent = TraceContextTextMapPropagator().extract(headers)
    attributes = {f"handoff.{key}": value for key, value in fields.items()}
    tracer = trace.get_tracer("handoff_workbench")
    tracer.start_span(name, parent, attributes=attributes, start_time=began_ns).end()


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export spans by OTLP over HTTP, as configured by OpenTelemetry's own variables."""
    if not (named := next(filter(os.environ.get, _ENDPOINTS), None)):
        yield
        return
    if not os.environ[named].startswith(("http://", "https://")):
        raise InvalidInput(f"{named}: write it like http://collector:4318")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider, export, sampling
    except ImportError:
        raise InvalidInput(f'{named} needs an extra; in a clone: pip install ".[otel]"') from None

    # An agent with no tracing sends "not sampled" by default, so ignore that flag.
    sampler = None if os.environ.get("OTEL_TRACES_SAMPLER") else sampling.ALWAYS_ON
    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or service})
    provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
    provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
