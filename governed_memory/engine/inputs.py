"""Checks on what callers pass, before any work is done. A message names the argument, never its value."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any, Self, TypedDict, TypeVar

from governed_memory.errors import InvalidInput
from governed_memory.index.passages import Embedded
from governed_memory.index.vectorizer import given_vector
from governed_memory.index.view import Vectors
from governed_memory.kernel.names import OWN, checked_name, checked_names, checked_readers, optional_name
from governed_memory.kernel.write_labels import Rollback
from governed_memory.limits import (
    MAX_BATCH,
    MAX_HOPS,
    MAX_METADATA_CHARS,
    MAX_NAMES,
    MAX_NESTING,
    MAX_TEXT_CHARS,
)

Item = TypeVar("Item")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LONGEST_SPAN = timedelta(days=365_000)
_LARGEST_INTEGER = 10**1_000
Checked = TypeVar("Checked")
Names = str | Sequence[str]
Triple = tuple[str, str, str]


def checked_string(value: object, argument: str) -> str:
    """Accept any string, even an empty or a long one. It is for text that is only scanned."""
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


def checked_hops(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= MAX_HOPS:
        raise InvalidInput(f"hops must be a whole number from 1 to {MAX_HOPS}.")
    return value


def checked_fraction(value: object, argument: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InvalidInput(f"{argument} must be a number from 0 to 1.")
    return float(value)


def checked_flag(value: object, argument: str) -> bool:
    """Accept only True or False. The string "false" is true to Python, and must not open a gate."""
    if not isinstance(value, bool):
        raise InvalidInput(f"{argument} must be True or False, not {type(value).__name__}.")
    return value


def checked_time(value: object, argument: str) -> datetime:
    """Accept a datetime, a date or an ISO 8601 string. One with no zone is local time."""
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
        """A copy with a redacted value. The limit is not checked again, since a placeholder may be longer."""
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


class FactOptions(TypedDict, total=False):
    """The options of a write that can hold for all the facts of a message."""

    source: str | None
    ref: str | None
    namespace: Names | None
    audience: Names | None
    purposes: Iterable[str] | None
    subjects: Iterable[str] | None
    metadata: Mapping[str, Any] | None
    created_at: datetime | date | str | None
    updated_at: datetime | date | str | None
    expires: datetime | date | str | timedelta | None
    ttl: timedelta | None
    parents: Iterable[str] | None
    confidence: float | None
    independent: bool | None
    sensitivity: Iterable[str] | None
    identifiers: Iterable[str] | None


class WriteOptions(FactOptions, total=False):
    """The options of a write; docs/api.md describes each. None means the same as leaving one out."""

    key: str | None
    at: datetime | date | str | None
    hold: bool | None
    reinforce: bool | None
    if_version: int | None
    kind: str | None
    index: bool | str | None
    vector: Sequence[float] | Vectors | None
    entities: Iterable[str] | None
    relations: Iterable[Sequence[str]] | None


@dataclass
class Draft:
    """A write whose options have been checked, before it is labelled or stored."""

    text: str
    source: str
    ref: str | None = None
    key: str | None = None
    namespace: tuple[str, ...] = ()
    audience: str = OWN
    purposes: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    metadata: JsonCopy = field(default_factory=lambda: JsonCopy({}, "metadata"))
    at: datetime | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    expires: datetime | timedelta | None = None
    ttl: timedelta | None = None
    parents: tuple[str, ...] = ()
    confidence: float | None = None
    independent: bool = False
    hold: bool = False
    reinforce: bool = False
    if_version: int | None = None
    sensitivity: tuple[str, ...] = ()
    identifiers: tuple[str, ...] = ()
    kind: str | None = None
    index: bool | str = True
    vector: Embedded | None = None
    entities: tuple[str, ...] = ()
    relations: tuple[Triple, ...] = ()
    flagged: bool = False
    redacted: tuple[str, ...] = ()
    rollback: Rollback | None = None

    @property
    def searchable_text(self) -> str:
        return self.index if isinstance(self.index, str) else self.text

    @property
    def everything_said(self) -> str:
        """All of the write's text that could reach a prompt, for the injection scanner."""
        fields = (
            self.text,
            self.searchable_text,
            self.key,
            self.ref,
            *self.namespace,
            *self.metadata.strings,
            *self.entities,
            *map(" ".join, self.relations),
        )
        return "\n".join(dict.fromkeys(filter(None, fields)))


@dataclass(frozen=True)
class Address:
    """A record by its id, or a key within a namespace and, if given, one audience's space."""

    id: str | None = None
    key: str | None = None
    namespace: tuple[str, ...] = ()
    audience: str | None = None


def _some_names(value: object, argument: str) -> tuple[str, ...]:
    if not (names := checked_names(value, argument)):
        raise InvalidInput(f'{argument} is empty. Name at least one, give "*" for any, or leave it out.')
    return names


def _expiry(value: object, argument: str) -> datetime | timedelta:
    check = checked_span if isinstance(value, timedelta) else checked_time
    return check(value, argument)


def _relations(value: Any, argument: str) -> tuple[tuple[str, ...], ...]:
    given = checked_batch(value, argument)
    checked_count(len(given), f"The number of {argument}", MAX_NAMES)
    if not all(isinstance(each, list | tuple) and len(each) == 3 for each in given):
        raise InvalidInput(f'{argument} must be a list of triples, such as [("Bob", "works for", "Acme")].')
    return tuple(checked_names(each, argument) for each in given)


_CHECKS: dict[str, Callable[[Any, str], object]] = {
    **dict.fromkeys(("source", "ref", "key", "kind"), checked_name),
    **dict.fromkeys(("namespace", "subjects", "parents", "sensitivity", "identifiers"), checked_names),
    "text": checked_text,
    "audience": lambda value, _: checked_readers(value),
    "purposes": _some_names,
    "metadata": JsonCopy,
    **dict.fromkeys(("at", "created_at", "updated_at"), checked_time),
    "expires": _expiry,
    "ttl": checked_span,
    "confidence": checked_fraction,
    **dict.fromkeys(("independent", "hold"), checked_flag),
    "reinforce": checked_flag,
    "if_version": checked_count,
    "index": lambda value, name: value if isinstance(value, bool) else checked_text(value, name),
    "vector": lambda value, _: Embedded(given_vector(value)),
    "entities": checked_names,
    "relations": _relations,
}


def draft(item: object, shared: Mapping[str, object], default_source: str) -> Draft:
    """Check a write. `item` is a text, or a mapping with a text and options that win over `shared`."""
    own = item if isinstance(item, Mapping) else {"text": item}
    given: dict[str, Any] = {"source": default_source, "text": None}
    for options in (shared, own):
        if unknown := options.keys() - _CHECKS.keys():
            name = str(min(unknown, key=str))
            shown = repr(name) if name.isidentifier() and len(name) < 40 else "of that name"
            raise InvalidInput(f"A write has no option {shown}. Put your own fields in metadata=.")
        given |= {name: value for name, value in options.items() if value is not None}
    checked: dict[str, Any] = {name: _CHECKS[name](value, name) for name, value in given.items()}
    if "if_version" in checked and "key" not in checked:
        raise InvalidInput("if_version needs a key, since only keys have versions.")
    return Draft(**checked)


def address(item: object) -> Address:
    """Check an address: a record's id, or a mapping with an id, or with a key, namespace and audience."""
    given = item if isinstance(item, Mapping) else {"id": item}
    if given.keys() - {"id", "key", "namespace", "audience"}:
        raise InvalidInput(
            "A record is addressed by id, or by key, namespace and audience, and nothing else."
        )
    id, key = optional_name(given.get("id"), "A record's id"), optional_name(given.get("key"), "key")
    if (id is None) == (key is None):
        raise InvalidInput("Give either a record's id or key, not both and not neither.")
    audience = None if given.get("audience") is None else checked_readers(given["audience"])
    return Address(id, key, checked_names(given.get("namespace"), "namespace"), audience)


def each(items: Iterable[Item], check: Callable[[Item], Checked]) -> list[Checked]:
    """Check a whole batch, saying which item is at fault."""
    batch = checked_batch(items, "items")
    checked: list[Checked] = []
    try:
        checked.extend(check(item) for item in batch)
    except InvalidInput as error:
        if len(batch) == 1:
            raise
        raise InvalidInput(f"Item {len(checked)} (counting from 0): {error} Nothing was changed.") from None
    return checked
