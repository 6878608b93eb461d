"""A store's value as a record, and any record as a value.

This is a stored format: the record's kind is "value", its metadata is the value, and its text is a rendering
for the adapters that show text to a model. The value is never read back from the text.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.store.base import get_text_at_path

from governed_memory import InvalidInput, Record
from governed_memory.adapting import MAX_NESTING, MAX_TEXT_CHARS

WHOLE_VALUE = "$"

_KIND = "value"
_BODY_FIELDS = ("content", "text", "memory", "data")


def checked_value(value: object) -> dict[str, Any]:
    """A copy in plain dicts and lists."""
    if not isinstance(value, Mapping):
        raise InvalidInput(f"A value must be a dict, not {type(value).__name__}.")
    copy: dict[str, Any] = _plain(value, depth=1)
    return copy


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


def _plain(value: object, depth: int) -> Any:
    if isinstance(value, Mapping | list | tuple) and depth > MAX_NESTING:
        raise InvalidInput(f"A value is nested past the limit of {MAX_NESTING} levels; flatten it.")
    if isinstance(value, Mapping):
        if not all(isinstance(field, str) for field in value):
            raise InvalidInput("A value is not JSON: it has a key that is not a string; convert it.")
        return {field: _plain(item, depth + 1) for field, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput("A value is not JSON: it holds NaN or infinity; convert it to a string.")
    if not isinstance(value, str | int | float | None):
        raise InvalidInput(f"A value is not JSON: it holds a {type(value).__name__}; convert it to a string.")
    return value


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
