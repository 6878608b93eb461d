"""A server's OpenTelemetry: metrics for Prometheus to scrape, and spans for an OTLP endpoint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from governed_memory.cli.output import CommandError, warn
from governed_memory.extras import needs_extra

OTLP_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
metrics_option = click.option(
    "--metrics-port",
    type=click.IntRange(1, 65_535),
    metavar="N",
    help="Serve /metrics for Prometheus on this port, which asks for no key.",
)


@contextmanager
def served_metrics(host: str, port: int | None) -> Iterator[MeterProvider | None]:
    """They have a port of their own, since they cover every tenant and an API key is one tenant's."""
    if port is None:
        yield None
        return
    try:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from opentelemetry.sdk import metrics
        from prometheus_client import CollectorRegistry, start_http_server
    except ImportError as error:
        raise CommandError(needs_extra("--metrics-port", "tracing")) from error

    registry = CollectorRegistry()
    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise CommandError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another with --metrics-port."
        ) from error
    with server:
        try:
            yield metrics.MeterProvider([reader], shutdown_on_exit=False)
        finally:
            server.shutdown()


@contextmanager
def sent_traces() -> Iterator[TracerProvider | None]:
    """Send spans to the OTLP/HTTP endpoint that the standard variables name, if they name one."""
    if not any(map(os.environ.get, OTLP_VARIABLES)):
        yield None
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk import trace
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        # The variables may be set for another program.
        warn(needs_extra("Sending spans", "tracing"))
        provider = None
    else:
        provider = trace.TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield provider
    finally:
        if provider:
            provider.shutdown()
