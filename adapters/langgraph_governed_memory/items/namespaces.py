"""LangGraph's rules for namespaces and keys. Unlike its own errors, these never quote one."""

import re
from collections.abc import Iterable

from langgraph.store.base import InvalidNamespaceError, MatchCondition

from governed_memory import InvalidInput

Namespace = tuple[str, ...]

_RESERVED_ROOT = "langgraph"
_STORABLE = re.compile(r"[^\x00\ud800-\udfff]{1,4096}")
_NAME_RULE = "must be a string of 1 to 4,096 characters, not blank, with no NUL or lone surrogate"


class InvalidNamespace(InvalidInput, InvalidNamespaceError):
    """Caught by handlers written for either library."""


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
    """Other adapters allow periods in a label; a store's caller can name only what comes before one."""
    return next((namespace[:at] for at, label in enumerate(namespace) if "." in label), namespace)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name.strip() and _STORABLE.fullmatch(name))
