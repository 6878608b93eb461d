"""Sends the demo's spans to an OTLP endpoint, if one is named."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.trace import TracerProvider, get_tracer_provider

from governed_memory.cli.output import CommandError, warn
from governed_memory.cli.telemetry import OTLP_VARIABLES
from governed_memory.extras import needs_extra

_NAME = "governed-memory-demo"


@contextmanager
def tracer_provider(url: str | None) -> Iterator[TracerProvider]:
    """Yield a provider whose spans go to `url`, or else to where the standard variables say."""
    if not url and not any(map(os.environ.get, OTLP_VARIABLES)):
        yield get_tracer_provider()
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk import resources, trace
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        from governed_memory.cli.demo.sampling import WithoutRoutine
    except ImportError:
        _fail_or_warn(url, needs_extra("Sending spans", "tracing"))
    else:
        ours = resources.Resource({"service.name": _NAME, "openinference.project.name": _NAME})
        resource = resources.Resource.create().merge(ours).merge(resources.OTELResourceDetector().detect())
        provider = trace.TracerProvider(WithoutRoutine(), resource, shutdown_on_exit=False)
        # Sent in one request at the end, since a batch processor would not say whether they arrived.
        collected = InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(collected))
        yield provider
        spans = collected.get_finished_spans()
        if spans and OTLPSpanExporter(url).export(spans) is not SpanExportResult.SUCCESS:
            _fail_or_warn(
                url, "The spans were not accepted. Is the endpoint running, and does it take OTLP/HTTP?"
            )
        return
    yield get_tracer_provider()


def _fail_or_warn(url: str | None, message: str) -> None:
    """Fail if --otlp was given. The variables may be set for another program, so they only get a warning."""
    if url:
        raise CommandError(message)
    warn(message)
