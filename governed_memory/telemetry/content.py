"""Users' text in spans, which is off unless the standard switch is on."""

import json
import os
import traceback
from collections.abc import Sequence

from governed_memory.results import Record
from governed_memory.telemetry.attributes import Attributes, document_field

_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ON = ("true", "span_only", "span_and_event")
_MOST_TEXT = 1_000
_MOST_TRACEBACK = 8_000


def is_wanted() -> bool:
    return os.environ.get(_SWITCH, "").strip().lower() in _ON


def of_query(query: str) -> Attributes:
    return dict.fromkeys(("gen_ai.memory.query.text", "input.value"), _cut(query)) if query else {}


def of_documents(documents: Sequence[tuple[Record, float | None]], *, retrieved: bool) -> Attributes:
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
