"""Spans for operations and gate decisions. They carry ids, rules and counts, never a user's text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode, TracerProvider

from governed_memory.kernel.decisions import Verdict

_PREFIX = "governed_memory."
_KIND = "openinference.span.kind"
# From the GenAI conventions, which Python's semantic-conventions package does not have yet.
_GEN_AI_OPERATIONS = {
    "write": "upsert_memory",
    **dict.fromkeys(("search", "get", "list", "history", "namespaces"), "search_memory"),
    **dict.fromkeys(("delete", "purge"), "delete_memory"),
}
_EVENT_FIELDS = (
    "verdict",
    "rule",
    "would",
    "origins",
    "purpose",
    "adapter",
    "action",
    "source",
    "review",
    "seq",
)


class Telemetry:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._tracer = trace.get_tracer("governed_memory", tracer_provider=provider)

    @contextmanager
    def operation(self, name: str, tenant: str) -> Iterator[Span]:
        conventional = _GEN_AI_OPERATIONS.get(name)
        attributes = {
            _PREFIX + "operation": name,
            "gen_ai.memory.store.id": tenant,
            _KIND: "RETRIEVER" if conventional == "search_memory" else "CHAIN",
            **({"gen_ai.operation.name": conventional} if conventional else {}),
        }
        # The defaults would export an exception's message, and an embedder's may quote the text.
        with self._tracer.start_as_current_span(
            conventional or _PREFIX + name,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise

    def report(self, span: Span, events: Sequence[Mapping[str, Any]]) -> None:
        """Show committed audit events: one child span for each kind of decision among them."""
        if not span.is_recording() or not events:
            return
        decisions: dict[tuple[str, str], dict[str, Any]] = {}
        for event in events:
            for part in (event, *_withholdings(event)):
                merged = decisions.setdefault((part["verdict"], part["rule"]), _attributes(part))
                merged[_PREFIX + "count"] = merged.get(_PREFIX + "count", 0) + part.get("count", 1)
        for (verdict, rule), attributes in decisions.items():
            self._tracer.start_span(f"{verdict} {rule}", attributes={**attributes, _KIND: "GUARDRAIL"}).end()
        span.set_attributes(
            _attributes(next((e for e in events if e["verdict"] != Verdict.ALLOW), events[0]))
        )
        records = [id for event in events for id in event.get("records", ())]
        span.set_attribute("gen_ai.memory.record.count", len(records))
        if len(records) == 1:
            span.set_attribute("gen_ai.memory.record.id", records[0])


def trace_id(span: Span) -> str | None:
    context = span.get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


def _withholdings(event: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    shared = {name: event[name] for name in ("seq", "purpose", "adapter") if name in event}
    for rule, count in event.get("withheld", {}).items():
        yield {**shared, "verdict": Verdict.WITHHOLD.value, "rule": rule, "count": count}
    for rule, count in event.get("would_withhold", {}).items():
        yield {
            **shared,
            "verdict": Verdict.ALLOW.value,
            "would": Verdict.WITHHOLD.value,
            "rule": rule,
            "count": count,
        }


def _attributes(event: Mapping[str, Any]) -> dict[str, Any]:
    attributes = {_PREFIX + name: event[name] for name in _EVENT_FIELDS if name in event}
    if "withheld" in event:
        attributes[_PREFIX + "withheld"] = sum(event["withheld"].values())
    return attributes
