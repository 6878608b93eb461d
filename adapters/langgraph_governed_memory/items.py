"""A store's items as records: where each one lives, how its value is kept, and checks on all input.

The stored format of a value: the record's kind is "value", its metadata is the value, and its text is a
rendering for the adapters that show text to a model. Unlike LangGraph's errors, these never quote a key.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import timedelta
from functools import wraps
from typing import Any, Literal, TypeVar, cast

from langchain_core.embeddings import Embeddings
from langgraph.store.base import (
    GetOp,
    IndexConfig,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from governed_memory import GovernedMemory, InvalidInput, Principal, Record
from governed_memory.adapting import MAX_TEXT_CHARS, checked_json

Namespace = tuple[str, ...]
_RESERVED_ROOT = "langgraph"
_STORABLE = re.compile(r"[^\x00\ud800-\udfff]{1,4096}")
_NAME_RULE = "must be a string of 1 to 4,096 characters, not blank, with no NUL or lone surrogate"
WHOLE_VALUE = "$"
_KIND = "value"
_BODY_FIELDS = ("content", "text", "memory", "data")
Audiences = str | Mapping[Any, str] | Callable[[Namespace], str | None]
Address = tuple[Namespace, str]
OWN = "user"
_MOST_MINUTES = 1_000 * 365 * 24 * 60
Method = TypeVar("Method", bound=Callable[..., Any])


class InvalidNamespace(InvalidInput, InvalidNamespaceError):
    """A bad namespace. Handlers written for either library catch it."""


def checked_namespace(namespace: object) -> Namespace:
    if not isinstance(namespace, tuple | list):
        raise InvalidNamespace(f"A namespace must be a tuple of strings, not {type(namespace).__name__}.")
    for position, label in enumerate(namespace):
        if not _is_name(label):
            raise InvalidNamespace(f"Label {position} (counting from 0) of a namespace {_NAME_RULE}.")
        if "." in label:
            raise InvalidNamespace(
                f"Label {position} (counting from 0) of a namespace holds a period, which LangGraph forbids."
            )
    return tuple(namespace)


def writable_namespace(namespace: object) -> Namespace:
    checked = checked_namespace(namespace)
    if not checked:
        raise InvalidNamespace("A namespace to write to cannot be empty.")
    if checked[0] == _RESERVED_ROOT:
        raise InvalidNamespace(f'A namespace cannot start with "{_RESERVED_ROOT}", which is reserved.')
    return checked


def checked_key(key: str) -> str:
    if not _is_name(key):
        raise InvalidInput(f"A key {_NAME_RULE}.")
    return key


def checked_condition(condition: MatchCondition) -> MatchCondition:
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInput('A match_type must be "prefix" or "suffix".')
    return MatchCondition(condition.match_type, checked_namespace(condition.path))


def starts_with(namespace: Namespace, prefix: Namespace) -> bool:
    return namespace[: len(prefix)] == prefix


def meets(namespace: Namespace, conditions: Iterable[MatchCondition]) -> bool:
    for match_type, path in conditions:
        if len(namespace) < len(path):
            return False
        labels = namespace if match_type == "prefix" else namespace[len(namespace) - len(path) :]
        if not all(wanted in ("*", label) for wanted, label in zip(path, labels, strict=False)):
            return False
    return True


def nameable_part(namespace: Namespace) -> Namespace:
    """Return the labels before the first that has a period. Other adapters allow one; LangGraph does not."""
    return next((namespace[:at] for at, label in enumerate(namespace) if "." in label), namespace)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name.strip() and _STORABLE.fullmatch(name))


def checked_value(value: object) -> dict[str, Any]:
    return checked_json(value, "A value")


def value_of(record: Record) -> dict[str, Any]:
    return record.metadata if record.kind == _KIND else {**record.metadata, "content": record.text}


def as_write(value: dict[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """Return the options of the write that stores a checked value, to be searched by `fields`."""
    return {"kind": _KIND, "text": readable(value), "metadata": value, "index": _searchable(value, fields)}


def readable(value: dict[str, Any]) -> str:
    """Render a value as text that is never blank: its main field, then a line for each other field."""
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


class Layout:
    """Maps namespaces to spaces, and records to addresses. A record with no namespace is called unfiled."""

    def __init__(self, audience: Audiences | None, unfiled_under: str | Sequence[str] | None) -> None:
        self._function = audience if callable(audience) else None
        self._by_prefix: dict[Namespace, str] = {(): audience if isinstance(audience, str) else OWN}
        if isinstance(audience, Mapping):
            self._by_prefix |= {_prefix(prefix): space for prefix, space in audience.items()}
        elif not (isinstance(audience, str | None) or self._function):
            raise InvalidInput("audience must be a string, a dict from namespace prefixes, or a function.")
        self._unfiled_under = None if unfiled_under is None else _prefix(unfiled_under)

    def audience_of(self, namespace: Namespace) -> str:
        if self._function and namespace:
            return self._function(namespace) or OWN
        longest = max((prefix for prefix in self._by_prefix if starts_with(namespace, prefix)), key=len)
        return self._by_prefix[longest]

    def audiences_under(self, prefix: Namespace, principal: Principal) -> list[str]:
        """Those of the principal's spaces that a namespace starting with `prefix` may live in."""
        if self._function:
            return list(principal.audiences)
        deeper = {space for mapped, space in self._by_prefix.items() if starts_with(mapped, prefix)}
        return [space for space in principal.audiences if space in {self.audience_of(prefix), *deeper}]

    def shows_unfiled(self, namespace: Namespace) -> bool:
        return self._unfiled_under is not None and starts_with(namespace, self._unfiled_under)

    def address_of(self, record: Record, asked: Namespace) -> Address | None:
        """Where the record appears to a read of `asked`; None if its namespace lives in another space."""
        is_home = record.audience == self.audience_of(record.namespace)
        if not record.namespace and self.shows_unfiled(asked) and (asked or not is_home):
            return asked, record.id
        if not is_home:
            return None
        namespace = nameable_part(record.namespace)
        return namespace, record.key if record.key and namespace == record.namespace else record.id

    def by_key(self, address: Address) -> dict[str, Any]:
        namespace, key = address
        return {"key": key, "namespace": namespace, "audience": self.audience_of(namespace)}


def _prefix(prefix: object) -> Namespace:
    return checked_namespace((prefix,) if isinstance(prefix, str) else prefix)


def indexed_fields(index: IndexConfig | Literal[False] | None, memory: GovernedMemory) -> list[str] | None:
    """Return the paths that a query searches, or None for a store with no index."""
    if index is False:
        return None
    config = _known({} if index is None else index, "index", {"fields", "embed", "dims"})
    if config.get("embed") is not None and config["embed"] != memory.embedder:
        raise InvalidInput(
            'index["embed"] is not this memory\'s embedder. Give it to GovernedMemory as embedder=.'
        )
    if config.get("dims") is not None and config["dims"] != _vector_size(memory.embedder):
        raise InvalidInput(
            'index["dims"] is not known to be the size of this memory\'s vectors. Leave it out: '
            "the embedder sets the size."
        )
    return checked_fields(config.get("fields") or [WHOLE_VALUE], 'index["fields"]')


def checked_fields(fields: object, argument: str) -> list[str]:
    if not isinstance(fields, list | tuple) or not all(isinstance(field, str) for field in fields):
        raise InvalidInput(f'{argument} must be a list of paths, such as ["content"].')
    return list(fields)


def checked_ttl_config(ttl: TTLConfig | None) -> TTLConfig | None:
    if ttl is None:
        return None
    config = _known(ttl, "ttl", {"default_ttl", "refresh_on_read", "omit_expired", "sweep_interval_minutes"})
    lifetime(config.get("default_ttl"), 'ttl["default_ttl"]')
    if not isinstance(config.get("refresh_on_read", True), bool):
        raise InvalidInput('ttl["refresh_on_read"] must be True or False.')
    if not config.get("omit_expired", True):
        raise InvalidInput('ttl["omit_expired"] cannot be False: an expired item is never returned.')
    return ttl.copy()


def lifetime(minutes: object, argument: str) -> timedelta | None:
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 <= minutes <= _MOST_MINUTES:
        raise InvalidInput(f"{argument} must be a number of minutes, from 0 to 1,000 years.")
    return timedelta(minutes=minutes)


def _known(config: object, argument: str, keys: Set[str]) -> Mapping[str, Any]:
    if not isinstance(config, Mapping):
        raise InvalidInput(f"{argument} must be a dict, not {type(config).__name__}.")
    if unknown := config.keys() - keys:
        raise InvalidInput(
            f"{argument} has no key {min(unknown, key=str)!r}. It takes {', '.join(sorted(keys))}."
        )
    return config


def _vector_size(embedder: object) -> int | None:
    """Measure a vector. Returns None for a sentence-transformers model, which would have to be loaded."""
    if isinstance(embedder, Embeddings):
        return len(embedder.embed_query("size"))
    if callable(embedder) and not hasattr(embedder, "encode"):
        return len(next(iter(embedder(["size"]))))
    return None


def checked_ops(ops: Iterable[Op]) -> list[Op]:
    batch = list(ops)
    checked: list[Op] = []
    try:
        checked.extend(map(_checked, batch))
    except InvalidInput as error:
        if len(batch) == 1:
            raise
        raise type(error)(
            f"Operation {len(checked)} (counting from 0): {error} Nothing was changed."
        ) from None
    return checked


def with_namespace_check(method: Method, check: Callable[[object], object] = checked_namespace) -> Method:
    """Wrap a method of BaseStore to check its namespace first, since its own error would quote it."""

    def refuse_invalid(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        named = (kwargs.get(name) for name in ("namespace", "prefix", "suffix"))
        for namespace in (*args[:1], *(each for each in named if each is not None)):
            check(namespace)

    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        refuse_invalid(args, kwargs)
        return method(self, *args, **kwargs)

    async def acall(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    return cast(Method, wraps(method)(acall if inspect.iscoroutinefunction(method) else call))


def _checked(op: object) -> Op:
    if isinstance(op, GetOp):
        return GetOp(checked_namespace(op.namespace), checked_key(op.key), bool(op.refresh_ttl))
    if isinstance(op, PutOp):
        return _checked_put(op)
    if isinstance(op, SearchOp):
        if not isinstance(op.query, str | None):
            raise InvalidInput(f"query must be a string, not {type(op.query).__name__}.")
        _require_counts(limit=op.limit, offset=op.offset)
        prefix = checked_namespace(op.namespace_prefix)
        return op._replace(namespace_prefix=prefix, refresh_ttl=bool(op.refresh_ttl))
    if isinstance(op, ListNamespacesOp):
        _require_counts(limit=op.limit, offset=op.offset, max_depth=op.max_depth or 0)
        return op._replace(match_conditions=tuple(map(checked_condition, op.match_conditions or ())))
    raise InvalidInput(
        f"An operation is a GetOp, PutOp, SearchOp or ListNamespacesOp, not {type(op).__name__}."
    )


def _checked_put(op: PutOp) -> PutOp:
    if op.value is None:
        return PutOp(checked_namespace(op.namespace), checked_key(op.key), None)
    lifetime(op.ttl, "ttl")
    index = op.index if op.index is None or op.index is False else checked_fields(op.index, "index")
    return PutOp(
        writable_namespace(op.namespace), checked_key(op.key), checked_value(op.value), index, op.ttl
    )


def _require_counts(**counts: object) -> None:
    for argument, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, int) or count < 0:
            raise InvalidInput(f"{argument} must be a whole number, 0 or more.")
