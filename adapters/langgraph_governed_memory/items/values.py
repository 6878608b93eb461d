"""A store's value as a record, and any record as a value.

This is a stored format: the record's kind is "value", its metadata is the value, and its text is a rendering
for the adapters that show text to a model. The value is never read back from the text.
"""

import json
from collections.abc import Sequence
from typing import Any

from langgraph.store.base import get_text_at_path

from governed_memory import Record
from governed_memory.adapting import MAX_TEXT_CHARS, checked_json

WHOLE_VALUE = "$"

_KIND = "value"
_BODY_FIELDS = ("content", "text", "memory", "data")


def checked_value(value: object) -> dict[str, Any]:
    return checked_json(value, "A value")


def value_of(record: Record) -> dict[str, Any]:
    return record.metadata if record.kind == _KIND else {**record.metadata, "content": record.text}


def as_write(value: dict[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """The options of the write that stores a checked value, to be searched by `fields`."""
    return {"kind": _KIND, "text": readable(value), "metadata": value, "index": _searchable(value, fields)}


def readable(value: dict[str, Any]) -> str:
    """The body of the value bare, then a line for each other field. Never blank."""
    return "\n".join(_lines(value))[:MAX_TEXT_CHARS].strip() or "{}"


def _searchable(value: dict[str, Any], fields: Sequence[str]) -> str | bool:
    """A write's `index`: the text of `fields`, True for the record's own text, or False for none."""
    if WHOLE_VALUE in fields:
        return True
    texts = dict.fromkeys(text for field in fields for text in get_text_at_path(value, field))
    return "\n".join(texts)[:MAX_TEXT_CHARS].strip() or False


def _lines(value: dict[str, Any]) -> list[str]:
    # LangMem's managers wrap each memory with the name of its schema.
    if value.keys() == {"kind", "content"} and isinstance(value["content"], dict):
        return _lines(value["content"])
    body = next((field for field in _BODY_FIELDS if isinstance(value.get(field), str | dict)), None)
    others = _labelled({field: item for field, item in value.items() if field != body})
    if body is None:
        return others
    return [*(_lines(value[body]) if isinstance(value[body], dict) else [value[body]]), *others]


def _labelled(value: dict[str, Any]) -> list[str]:
    return [f"{field}: {_inline(item)}" for field, item in value.items() if item not in (None, "", [], {})]


def _inline(item: Any) -> str:
    if isinstance(item, dict):
        return f"({'; '.join(_labelled(item))})"
    if isinstance(item, list):
        return ", ".join(map(_inline, item))
    return item if isinstance(item, str) else json.dumps(item)
