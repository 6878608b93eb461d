"""One span and one measurement for each operation, and the gauges. No metric names a tenant, user or tool."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from time import perf_counter
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from opentelemetry import context, metrics, trace
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation
from opentelemetry.trace import Span, StatusCode, Tracer, TracerProvider

from governed_memory.errors import GovernedMemoryError
from governed_memory.index.hybrid import HybridIndex
from governed_memory.kernel.decisions import Verdict
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.ledger import Ledger
from governed_memory.telemetry import attributes
from governed_memory.telemetry.attributes import PREFIX, Event, decisions_in

logger = logging.getLogger("governed_memory")
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_CLOSE_WAIT_SECONDS = 5
_DECISION_FIELDS = {name: PREFIX + name for name in ("verdict", "rule", "would")}
Result = TypeVar("Result", bound=Sequence[object])
_NO_SDK = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


class Instruments:
    def __init__(self, provider: MeterProvider | None) -> None:
        meter = metrics.get_meter("governed_memory", meter_provider=provider)
        self._decisions = meter.create_counter(PREFIX + "decisions", "{decision}", "Gate decisions.")
        self._duration = meter.create_histogram(
            PREFIX + "operation.duration",
            "s",
            "How long operations take.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        # An SDK keeps only the first callback of a gauge, so each must speak for all its provider's memories.
        meter.create_observable_gauge(
            PREFIX + "reviews.open",
            [partial(_observe, provider, _open_reviews)],
            "{review}",
            "Held changes and actions that wait for a person.",
        )
        meter.create_observable_gauge(
            PREFIX + "index.lag",
            [partial(_observe, provider, _index_lag)],
            "{record}",
            "Records that Chroma has yet to copy.",
        )

    def record(self, operation: str, seconds: float, events: Sequence[Event], error: type | None) -> None:
        about = {PREFIX + "operation": operation}
        self._duration.record(seconds, {**about, "error.type": error.__name__} if error else about)
        for decision, count in decisions_in(events):
            outcome = {key: decision[name] for name, key in _DECISION_FIELDS.items() if name in decision}
            self._decisions.add(count, about | outcome)


def instruments_of(provider: MeterProvider | None) -> Instruments:
    return _global_instruments() if provider is None else Instruments(provider)


@cache
def _global_instruments() -> Instruments:
    # Until an SDK is set, the API keeps every meter that it hands out.
    return Instruments(None)


class GaugedMemory:
    """An open memory, as the gauges see it. They hold it weakly."""

    def __init__(self, provider: MeterProvider | None, ledger: Ledger, index: HybridIndex) -> None:
        self.provider = provider
        self.index = index
        self._ledger = ledger
        self._reading = PerProcess(threading.Lock)
        _open[id(self)] = self

    def open_reviews(self) -> list[str]:
        with self._reading.get():
            if id(self) not in _open:
                return []
            with self._ledger.snapshot("") as snapshot:
                return snapshot.reviews.open_in_all_tenants()

    def close(self) -> None:
        """Stop reporting, and wait for a gauge that is being read, since the ledger is about to close."""
        _open.pop(id(self), None)
        # A forked child may have inherited the lock without the thread that holds it.
        if self._reading.get().acquire(timeout=_CLOSE_WAIT_SECONDS):
            self._reading.get().release()


_open: WeakValueDictionary[int, GaugedMemory] = WeakValueDictionary()


def _observe(
    provider: MeterProvider | None, measure: Callable[[Collection[GaugedMemory]], int], _: CallbackOptions
) -> Iterator[Observation]:
    default = metrics.get_meter_provider()
    # valuerefs() is one atomic copy, so memories may open and close meanwhile.
    alive = filter(None, (reference() for reference in _open.valuerefs()))
    memories = [each for each in alive if (each.provider or default) is (provider or default)]
    if memories:
        try:
            yield Observation(measure(memories))
        except GovernedMemoryError as error:
            logger.warning("A gauge was not read (%s), and has no value this time.", type(error).__name__)


def _open_reviews(memories: Collection[GaugedMemory]) -> int:
    # By id, since several memories may have one ledger open.
    return len({review for memory in memories for review in memory.open_reviews()})


def _index_lag(memories: Collection[GaugedMemory]) -> int:
    return sum(memory.index.lag() for memory in memories)


class Telemetry:
    def __init__(self, tracers: TracerProvider | None, meters: MeterProvider | None = None) -> None:
        self._tracers, self._meters = tracers, meters
        self._tracer: Tracer | None = None
        self._instruments = instruments_of(meters)
        self._gauged: GaugedMemory | None = None

    def gauge(self, ledger: Ledger, index: HybridIndex) -> None:
        self._gauged = GaugedMemory(self._meters, ledger, index)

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
            outcome = attributes.of_outcome(self._name, self.events)
            span.set_attributes(outcome)
            if outcome.get("gen_ai.operation.name") == attributes.DELETE_MEMORY:
                span.update_name(attributes.DELETE_MEMORY)

    def _show_outcome(self, span: Span, failure: Exception | None) -> None:
        documents, retrieved = attributes.documents_in(self._result), attributes.is_retrieval(self._name)
        if retrieved:
            span.set_attributes(attributes.of_documents(documents))
        if failure is not None:
            # Only its class: an embedder's message may quote the text.
            span.set_attribute("error.type", type(failure).__name__)
            span.set_status(StatusCode.ERROR)
        if attributes.captures_content():
            span.set_attributes(attributes.of_query(self.query))
            span.set_attributes(attributes.of_document_texts(documents, retrieved=retrieved))
            if failure is not None:
                span.add_event("exception", attributes.of_exception(failure))
