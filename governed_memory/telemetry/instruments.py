"""One span and one measurement for each operation. No metric names a tenant, a user or a purpose."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from time import perf_counter
from typing import Any, Literal, Self, TypeVar

from opentelemetry import context, metrics, trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Span, StatusCode, Tracer, TracerProvider

from governed_memory.index.hybrid import HybridIndex
from governed_memory.kernel.decisions import Verdict
from governed_memory.ledger.ledger import Ledger
from governed_memory.results import Hit, Record
from governed_memory.telemetry import attributes
from governed_memory.telemetry.attributes import PREFIX, decisions_in
from governed_memory.telemetry.gauges import GaugedMemory, create_gauges

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_DECISION_FIELDS = {name: PREFIX + name for name in ("verdict", "rule", "would")}
_MOST_TOOLS, _OTHER_TOOL = 100, "other"
_NO_SDK = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
Result = TypeVar("Result", bound=Sequence[object])
ConversationChange = Literal["started", "tainted"]


class Instruments:
    def __init__(self, provider: MeterProvider | None) -> None:
        meter = metrics.get_meter("governed_memory", meter_provider=provider)
        self._decisions = meter.create_counter(PREFIX + "decisions", "{decision}", "Gate decisions.")
        self._conversations = meter.create_counter(
            PREFIX + "conversations", "{conversation}", "Conversations that started, or became tainted."
        )
        self._recalled = meter.create_counter(PREFIX + "recalled", "{record}", "Records that reads returned.")
        self._verifications = meter.create_counter(
            PREFIX + "verifications", "{verification}", "Checks of a tenant's audit chain and rows."
        )
        self._duration = meter.create_histogram(
            PREFIX + "operation.duration",
            "s",
            "How long operations take.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        create_gauges(meter, provider)
        self._tools: set[str] = set()

    def record(self, call: "Measurement", seconds: float, error: type | None) -> None:
        about = {PREFIX + "operation": call.name}
        self._duration.record(seconds, {**about, "error.type": error.__name__} if error else about)
        for decision, count in decisions_in(call.events):
            outcome = {key: decision[name] for name, key in _DECISION_FIELDS.items() if name in decision}
            if "action" in decision:
                outcome[PREFIX + "tool"] = self._bounded(call.tools.get(decision["action"]))
            self._decisions.add(count, about | outcome)
        for change in call.conversations:
            self._conversations.add(1, {PREFIX + "change": change})
        if call.result and attributes.is_retrieval(call.name):
            found = (each.record if isinstance(each, Hit) else each for each in call.result)
            for trust, count in Counter(
                each.label.trust for each in found if isinstance(each, Record)
            ).items():
                self._recalled.add(count, {PREFIX + "trust": trust.value})
        if call.is_verified is not None:
            self._verifications.add(1, {PREFIX + "outcome": "ok" if call.is_verified else "failed"})

    def _bounded(self, tool: str | None) -> str:
        if tool is None or (tool not in self._tools and len(self._tools) >= _MOST_TOOLS):
            return _OTHER_TOOL
        self._tools.add(tool)
        return tool


def instruments_of(provider: MeterProvider | None) -> Instruments:
    return _global_instruments() if provider is None else Instruments(provider)


@cache
def _global_instruments() -> Instruments:
    # Until an SDK is set, the API keeps every meter that it hands out.
    return Instruments(None)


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
    """Surrounds one operation, which tells it of its committed audit events, its query and its result.

    Attributes:
        tools: The name under which each action may be counted.
    """

    def __init__(self, tracer: Tracer | None, instruments: Instruments, name: str, tenant: str) -> None:
        self._tracer, self._instruments = tracer, instruments
        self.name, self._tenant = name, tenant
        self.result: Sequence[object] = ()
        self.events: list[dict[str, Any]] = []
        self.conversations: list[ConversationChange] = []
        self.tools: dict[str, str] = {}
        self.is_verified: bool | None = None
        self.query = ""

    def returning(self, result: Result) -> Result:
        self.result = result
        return result

    def __enter__(self) -> Self:
        self._started = perf_counter()
        if self._tracer is None:
            self._span = trace.get_current_span()
        else:
            name = attributes.GEN_AI_OPERATIONS.get(self.name) or PREFIX + self.name
            about = attributes.of_operation(self.name, self._tenant)
            self._span = self._tracer.start_span(name, attributes=about)
            self._token = context.attach(trace.set_span_in_context(self._span))
        ids = self._span.get_span_context()
        self.trace = trace.format_trace_id(ids.trace_id) if ids.is_valid else None
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        failure = error if isinstance(error, Exception) else None
        seconds = perf_counter() - self._started
        try:
            self._instruments.record(self, seconds, kind if failure is not None else None)
            if self._tracer and self._span.is_recording():
                self._show_decisions(self._tracer, self._span)
                self._show_outcome(self._span, failure)
        finally:
            if self._tracer:
                context.detach(self._token)
                self._span.end()

    def _show_decisions(self, tracer: Tracer, span: Span) -> None:
        for decision in attributes.of_decisions(self.events, self.result):
            verdict, rule = decision[PREFIX + "verdict"], decision[PREFIX + "rule"]
            child = tracer.start_span(f"{verdict} {rule}", attributes=decision)
            if verdict == Verdict.DENY:
                child.set_status(StatusCode.ERROR, decision.get(PREFIX + "reason"))
            child.end()
        if self.events:
            outcome = attributes.of_outcome(self.name, self.events)
            span.set_attributes(outcome)
            if outcome.get("gen_ai.operation.name") == attributes.DELETE_MEMORY:
                span.update_name(attributes.DELETE_MEMORY)

    def _show_outcome(self, span: Span, failure: Exception | None) -> None:
        documents, retrieved = attributes.documents_in(self.result), attributes.is_retrieval(self.name)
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
