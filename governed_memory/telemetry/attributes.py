"""What a span says: ids, rules and counts. Users' text is added only if the standard switch is on."""

import json
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.results import Hit, Record

Event = Mapping[str, Any]
Attributes = dict[str, Any]
PREFIX = "governed_memory."
KIND = "openinference.span.kind"
# By default an SDK keeps 128 attributes of a span, and drops the oldest.
MOST_DOCUMENTS = 20
# From the GenAI conventions, which Python's semantic-conventions package does not have yet.
GEN_AI_OPERATIONS = {
    **dict.fromkeys(("write", "rollback"), "upsert_memory"),
    **dict.fromkeys(("search", "context", "get", "list", "history", "namespaces"), "search_memory"),
}
# In those conventions, a span of this name with no record's id stands for deleting the whole store.
DELETE_MEMORY = "delete_memory"
_DELETIONS = ("delete", "purge")
_EVENT_FIELDS = (
    "verdict",
    "rule",
    "would",
    "reason",
    "remedy",
    "origins",
    "purpose",
    "adapter",
    "action",
    "source",
    "review",
    "seq",
)
_WITHHOLDINGS = {
    "withheld": {"verdict": Verdict.WITHHOLD.value},
    "would_withhold": {"verdict": Verdict.ALLOW.value, "would": Verdict.WITHHOLD.value},
}
_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ON = ("true", "span_only", "span_and_event")
_MOST_TEXT = 1_000
_MOST_TRACEBACK = 8_000


def is_retrieval(operation: str) -> bool:
    return GEN_AI_OPERATIONS.get(operation) == "search_memory"


def of_operation(name: str, tenant: str) -> Attributes:
    conventional = GEN_AI_OPERATIONS.get(name)
    return {
        PREFIX + "operation": name,
        "gen_ai.memory.store.id": tenant,
        KIND: "RETRIEVER" if is_retrieval(name) else "CHAIN",
        **({"gen_ai.operation.name": conventional} if conventional else {}),
    }


def decisions_in(events: Sequence[Event]) -> Iterator[tuple[Event, int]]:
    """Each event, and each rule by which it withheld records, with the number of decisions that it is."""
    for event in events:
        yield event, 1
        for field, outcome in _WITHHOLDINGS.items():
            if field in event:
                shared = {name: event[name] for name in ("seq", "purpose", "adapter") if name in event}
                for rule, count in event[field].items():
                    yield {**shared, **outcome, "rule": rule, field: {rule: count}}, count


def of_decisions(events: Sequence[Event], result: Sequence[object]) -> list[Attributes]:
    """One entry for each kind of decision, which describes the first of that kind."""
    # A read's event only counts what was withheld; the reasons are with its result.
    objections = [each for each in getattr(result, "decisions", result) if isinstance(each, Decision)]
    why = {each.rule.value: {"reason": each.reason, "remedy": each.remedy} for each in reversed(objections)}
    kinds: dict[object, Attributes] = {}
    for decision, count in decisions_in(events):
        kind = (decision["verdict"], decision["rule"], decision.get("action"))
        if kind not in kinds:
            said = {**why.get(decision["rule"], {}), **decision}
            kinds[kind] = {**_of_event(said), KIND: "GUARDRAIL", PREFIX + "count": 0}
            if said.get("reason"):
                # Dashboards put this one in front.
                kinds[kind]["output.value"] = "\n\n".join(filter(None, [said["reason"], said.get("remedy")]))
        kinds[kind][PREFIX + "count"] += count
    return list(kinds.values())


def of_outcome(operation: str, events: Sequence[Event]) -> Attributes:
    """The attributes of the operation's own span: its most important decision, and its count of records."""
    telling = min(
        events,
        key=lambda event: (
            # Another caller's review that lapses on the way says nothing of this call.
            event["operation"] == "lapse",
            event["verdict"] == Verdict.ALLOW,
            "would" not in event,
            event["operation"] != operation,
        ),
    )
    attributes, records = _of_event(telling), _records_of(operation, events)
    if records or is_retrieval(operation):
        attributes["gen_ai.memory.record.count"] = len(records)
    if len(records) == 1 and records[0]:
        attributes["gen_ai.memory.record.id"] = records[0]
        if operation in _DELETIONS:
            attributes["gen_ai.operation.name"] = DELETE_MEMORY
    return attributes


def _records_of(operation: str, events: Sequence[Event]) -> list[str | None]:
    """The ids that a read returned or a change attempted. None stands for a record that is absent."""
    # A rollback's first event is its read of the old version.
    own = events[-1:] if operation == "rollback" else events
    return [
        id
        for event in own
        for id in event.get("records", [None] if event["rule"] == Rule.RECORD_ABSENT else [])
    ]


def documents_in(result: Sequence[object]) -> list[tuple[Record, float | None]]:
    """The first records of a result, with their scores. A held write did not get through, and is left out."""
    found: list[tuple[Record, float | None]] = []
    for item in result:
        if isinstance(item, Hit):
            found.append((item.record, item.score))
        elif isinstance(item, Record) and (item.decision is None or item.decision.allowed):
            found.append((item, None))
        if len(found) == MOST_DOCUMENTS:
            break
    return found


def of_documents(documents: Sequence[tuple[Record, float | None]]) -> Attributes:
    return {
        document_field(at, name): value
        for at, (record, score) in enumerate(documents)
        for name, value in (("id", record.id), ("score", score))
        if value is not None
    }


def document_field(at: int, name: str) -> str:
    return f"retrieval.documents.{at}.document.{name}"


def _of_event(event: Event) -> Attributes:
    attributes = {PREFIX + name: event[name] for name in _EVENT_FIELDS if event.get(name)}
    for field in _WITHHOLDINGS:
        if field in event:
            attributes[PREFIX + field] = sum(event[field].values())
    return attributes


def captures_content() -> bool:
    return os.environ.get(_SWITCH, "").strip().lower() in _ON


def of_query(query: str) -> Attributes:
    return dict.fromkeys(("gen_ai.memory.query.text", "input.value"), _cut(query)) if query else {}


def of_document_texts(documents: Sequence[tuple[Record, float | None]], *, retrieved: bool) -> Attributes:
    if not documents:
        return {}
    records = [
        {"id": record.id, "content": _cut(record.text), **({} if score is None else {"score": score})}
        for record, score in documents
    ]
    attributes: Attributes = {"gen_ai.memory.records": json.dumps(records, ensure_ascii=False)}
    if retrieved:
        attributes |= {document_field(at, "content"): each["content"] for at, each in enumerate(records)}
    return attributes


def of_exception(error: Exception) -> Attributes:
    kind = type(error)
    return {
        "exception.type": f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."),
        "exception.message": _cut(str(error)),
        "exception.stacktrace": "".join(traceback.format_exception(error))[-_MOST_TRACEBACK:],
    }


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_TEXT else text[: _MOST_TEXT - 1] + "…"
