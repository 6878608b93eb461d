"""One span and one measurement for each operation. With no SDK, no span is even started."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, Self, TypeVar

from opentelemetry import context, trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Span, StatusCode, Tracer, TracerProvider

from governed_memory.index.hybrid import HybridIndex
from governed_memory.kernel.decisions import Verdict
from governed_memory.ledger.ledger import Ledger
from governed_memory.telemetry import attributes, content
from governed_memory.telemetry.attributes import PREFIX
from governed_memory.telemetry.metrics import Gauged, Instruments, instruments_of

Result = TypeVar("Result", bound=Sequence[object])

_NO_SDK = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


class Telemetry:
    def __init__(self, tracers: TracerProvider | None, meters: MeterProvider | None = None) -> None:
        self._tracers, self._meters = tracers, meters
        self._tracer: Tracer | None = None
        self._instruments = instruments_of(meters)
        self._gauged: Gauged | None = None

    def gauge(self, ledger: Ledger, index: HybridIndex) -> None:
        self._gauged = Gauged(self._meters, ledger, index)

    def close(self) -> None:
        if self._gauged:
            self._gauged.close()

    def operation(self, name: str, tenant: str) -> "Measurement":
        # An application may set the global provider after it has opened its memory.
        if self._tracer is None:
            provider = self._tracers or trace.get_tracer_provider()
            if type(provider) not in _NO_SDK:
                self._tracer = provider.get_tracer("governed_memory")
        return Measurement(self._tracer, self._instruments, name, tenant)


class Measurement:
    """Surrounds one operation, which tells it of its committed audit events, its query and its result."""

    def __init__(self, tracer: Tracer | None, instruments: Instruments, name: str, tenant: str) -> None:
        self._tracer, self._instruments = tracer, instruments
        self._name, self._tenant = name, tenant
        self._result: Sequence[object] = ()
        self.events: list[dict[str, Any]] = []
        self.query = ""

    def returning(self, result: Result) -> Result:
        self._result = result
        return result

    def __enter__(self) -> Self:
        self._started = perf_counter()
        if self._tracer is None:
            self._span = trace.get_current_span()
        else:
            name = attributes.GEN_AI_OPERATIONS.get(self._name) or PREFIX + self._name
            about = attributes.of_operation(self._name, self._tenant)
            self._span = self._tracer.start_span(name, attributes=about)
            self._token = context.attach(trace.set_span_in_context(self._span))
        ids = self._span.get_span_context()
        self.trace = trace.format_trace_id(ids.trace_id) if ids.is_valid else None
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        failure = error if isinstance(error, Exception) else None
        seconds = perf_counter() - self._started
        try:
            self._instruments.record(self._name, seconds, self.events, kind if failure is not None else None)
            if self._tracer and self._span.is_recording():
                self._show_decisions(self._tracer, self._span)
                self._show_outcome(self._span, failure)
        finally:
            if self._tracer:
                context.detach(self._token)
                self._span.end()

    def _show_decisions(self, tracer: Tracer, span: Span) -> None:
        for decision in attributes.of_decisions(self.events, self._result):
            verdict, rule = decision[PREFIX + "verdict"], decision[PREFIX + "rule"]
            child = tracer.start_span(f"{verdict} {rule}", attributes=decision)
            if verdict == Verdict.DENY:
                child.set_status(StatusCode.ERROR, decision.get(PREFIX + "reason"))
            child.end()
        if self.events:
            span.set_attributes(attributes.of_outcome(self._name, self.events))

    def _show_outcome(self, span: Span, failure: Exception | None) -> None:
        documents, retrieved = attributes.documents_in(self._result), attributes.is_retrieval(self._name)
        if retrieved:
            span.set_attributes(attributes.of_documents(documents))
        if failure is not None:
            # Only its class: an embedder's message may quote the text.
            span.set_attribute("error.type", type(failure).__name__)
            span.set_status(StatusCode.ERROR)
        if content.is_wanted():
            span.set_attributes(content.of_query(self.query))
            span.set_attributes(content.of_documents(documents, retrieved=retrieved))
            if failure is not None:
                span.add_event("exception", content.of_exception(failure))
