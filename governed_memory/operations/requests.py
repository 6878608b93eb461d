"""Writes and addresses, checked before any work is done on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, TypedDict, TypeVar

from governed_memory.errors import InvalidInput
from governed_memory.index.columns import Vectors
from governed_memory.kernel.gates.writing import Rollback
from governed_memory.kernel.names import OWN, checked_audience, checked_name, checked_names, optional_name
from governed_memory.operations import arguments
from governed_memory.operations.vectors import given_vector

Checked = TypeVar("Checked")
Item = TypeVar("Item")
Names = str | Sequence[str]


class FactOptions(TypedDict, total=False):
    """The options of a write that can hold for all the facts of a message."""

    source: str | None
    ref: str | None
    namespace: Names | None
    audience: str | None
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


@dataclass
class Draft:
    text: str
    source: str
    ref: str | None = None
    key: str | None = None
    namespace: tuple[str, ...] = ()
    audience: str = OWN
    purposes: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    metadata: arguments.JsonCopy = field(default_factory=lambda: arguments.JsonCopy({}, "metadata"))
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
    vector: Vectors | None = None
    flagged: bool = False
    redacted: tuple[str, ...] = ()
    rollback: Rollback | None = None

    @property
    def searchable_text(self) -> str:
        return self.index if isinstance(self.index, str) else self.text

    @property
    def everything_said(self) -> str:
        """Any of it may reach a prompt."""
        fields = (
            self.text,
            self.searchable_text,
            self.key,
            self.ref,
            *self.namespace,
            *self.metadata.strings,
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
    check = arguments.checked_span if isinstance(value, timedelta) else arguments.checked_time
    return check(value, argument)


_CHECKS: dict[str, Callable[[Any, str], object]] = {
    **dict.fromkeys(("source", "ref", "key", "kind"), checked_name),
    **dict.fromkeys(("namespace", "subjects", "parents", "sensitivity", "identifiers"), checked_names),
    "text": arguments.checked_text,
    "audience": lambda value, _: checked_audience(value),
    "purposes": _some_names,
    "metadata": arguments.JsonCopy,
    **dict.fromkeys(("at", "created_at", "updated_at"), arguments.checked_time),
    "expires": _expiry,
    "ttl": arguments.checked_span,
    "confidence": arguments.checked_fraction,
    **dict.fromkeys(("independent", "hold"), arguments.checked_flag),
    "reinforce": arguments.checked_flag,
    "if_version": arguments.checked_count,
    "index": lambda value, name: value if isinstance(value, bool) else arguments.checked_text(value, name),
    "vector": lambda value, _: given_vector(value),
}


def draft(item: object, shared: Mapping[str, object], default_source: str) -> Draft:
    """`item` is a text, or a mapping with a text and options of its own that win over `shared`."""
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
    """`item` is a record's id, or a mapping with an id, or with a key and its namespace and audience."""
    given = item if isinstance(item, Mapping) else {"id": item}
    if given.keys() - {"id", "key", "namespace", "audience"}:
        raise InvalidInput(
            "A record is addressed by id, or by key, namespace and audience, and nothing else."
        )
    id, key = optional_name(given.get("id"), "A record's id"), optional_name(given.get("key"), "key")
    if (id is None) == (key is None):
        raise InvalidInput("Give either a record's id or key=, not both and not neither.")
    audience = None if given.get("audience") is None else checked_audience(given["audience"])
    return Address(id, key, checked_names(given.get("namespace"), "namespace"), audience)


def each(items: Iterable[Item], check: Callable[[Item], Checked]) -> list[Checked]:
    """Check a whole batch, saying which item is at fault."""
    batch = arguments.checked_batch(items, "items")
    checked: list[Checked] = []
    try:
        checked.extend(check(item) for item in batch)
    except InvalidInput as error:
        if len(batch) == 1:
            raise
        raise InvalidInput(f"Item {len(checked)} (counting from 0): {error} Nothing was changed.") from None
    return checked
