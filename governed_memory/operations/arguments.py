"""Checks on values that callers pass. A message names the argument and the cure, never the value."""

import copy
import math
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any, Self, TypeVar

from governed_memory.errors import InvalidInput
from governed_memory.limits import MAX_BATCH, MAX_METADATA_CHARS, MAX_NESTING, MAX_TEXT_CHARS

Item = TypeVar("Item")

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LONGEST_SPAN = timedelta(days=365_000)
_LARGEST_INTEGER = 10**1_000


def checked_string(value: object, argument: str) -> str:
    """For text that is only scanned, so it may be empty or long."""
    if not isinstance(value, str):
        raise InvalidInput(f"{argument} must be a string, not {type(value).__name__}.")
    return value


def checked_strings(values: Iterable[str], argument: str) -> list[str]:
    batch = checked_batch(values, argument)
    if not all(isinstance(value, str) for value in batch):
        raise InvalidInput(f"{argument} must all be strings.")
    return batch


def checked_text(value: object, argument: str) -> str:
    value = checked_string(value, argument)
    if len(value) > MAX_TEXT_CHARS:
        raise InvalidInput(f"{argument} is over the limit of {MAX_TEXT_CHARS:,} characters; split it.")
    if not value.strip():
        raise InvalidInput(f"{argument} is empty; give some text.")
    return _encodable(value, argument)


def checked_batch(items: Iterable[Item], argument: str) -> list[Item]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInput(f"{argument} must be a list, not one {type(items).__name__}.")
    batch = list(islice(items, MAX_BATCH + 1))
    if len(batch) > MAX_BATCH:
        raise InvalidInput(f"{argument} is over the limit of {MAX_BATCH:,} at once; send several batches.")
    return batch


def checked_count(value: object, argument: str, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise InvalidInput(f"{argument} must be a whole number, 0 or more.")
    if most is not None and value > most:
        raise InvalidInput(f"{argument} is over the limit of {most:,}; give a smaller number.")
    return value


def checked_fraction(value: object, argument: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InvalidInput(f"{argument} must be a number from 0 to 1.")
    return float(value)


def checked_flag(value: object, argument: str) -> bool:
    """The string "false" is true to Python, which must not open a gate."""
    if not isinstance(value, bool):
        raise InvalidInput(f"{argument} must be True or False, not {type(value).__name__}.")
    return value


def checked_time(value: object, argument: str) -> datetime:
    """A time without a zone is local time, as elsewhere in Python."""
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, date):
            moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
            return moment if moment.tzinfo else moment.astimezone()
    except (ValueError, OverflowError):
        raise InvalidInput(f"{argument} is not a valid time. Write it like 2026-03-01T09:30:00Z.") from None
    raise InvalidInput(
        f"{argument} must be a datetime, a date or an ISO 8601 string, not {type(value).__name__}."
    )


def checked_span(value: object, argument: str) -> timedelta:
    if not isinstance(value, timedelta) or abs(value) > _LONGEST_SPAN:
        raise InvalidInput(f"{argument} must be a timedelta of at most 1,000 years.")
    return value


def checked_json(value: object, argument: str) -> dict[str, Any]:
    """For adapters: a copy in plain dicts and lists, held to the limits of a record's metadata."""
    return JsonCopy(value, argument).value


class JsonCopy:
    """A deep copy of a JSON object, and every string in it, for the scanners."""

    def __init__(self, value: object, argument: str) -> None:
        if not isinstance(value, Mapping):
            raise InvalidInput(f"{argument} must be a dict, not {type(value).__name__}.")
        self.strings: list[str] = []
        self._argument = argument
        self._room = MAX_METADATA_CHARS
        self.value: dict[str, Any] = self._copy(value, depth=1)

    def holding(self, value: dict[str, Any]) -> Self:
        """With a redacted value, which is not held to the limit again: a placeholder may be the longer."""
        changed = copy.copy(self)
        changed.value, changed.strings = value, []
        return changed

    def _copy(self, value: object, depth: int) -> Any:
        self._room -= len(value) + 1 if isinstance(value, str) else 1
        if self._room < 0:
            raise InvalidInput(
                f"{self._argument} is over the limit of {MAX_METADATA_CHARS:,} characters; trim it."
            )
        if isinstance(value, str):
            self.strings.append(_encodable(value, self._argument))
            return str.__str__(value)
        if isinstance(value, Mapping | list | tuple):
            return self._copy_container(value, depth)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value, int) and abs(value) < _LARGEST_INTEGER:
            return value if isinstance(value, bool) else int(value)
        if value is None:
            return None
        found = (
            "NaN, infinity or an enormous number" if isinstance(value, int | float) else type(value).__name__
        )
        raise InvalidInput(
            f"{self._argument} holds a value that is not JSON ({found}); convert it to a string."
        )

    def _copy_container(self, value: Mapping[Any, Any] | list[Any] | tuple[Any, ...], depth: int) -> Any:
        if depth > MAX_NESTING:
            raise InvalidInput(
                f"{self._argument} is nested past the limit of {MAX_NESTING} levels; flatten it."
            )
        if not isinstance(value, Mapping):
            return [self._copy(item, depth + 1) for item in value]
        if not all(isinstance(key, str) for key in value):
            raise InvalidInput(
                f"{self._argument} is not JSON: it has a key that is not a string; convert it."
            )
        return {self._copy(key, depth): self._copy(item, depth + 1) for key, item in value.items()}


def _encodable(text: str, argument: str) -> str:
    if not text.isascii() and _SURROGATE.search(text):
        raise InvalidInput(
            f"{argument} holds a lone surrogate, which is not text; decode its source properly."
        )
    return text
