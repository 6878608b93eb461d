"""Turning whatever a tool returns into text or JSON-like data."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from math import isfinite

from pydantic import BaseModel

from governed_memory.limits import MAX_NESTING


def as_data(result: object) -> object:
    """Keep the structure of dicts, lists, dataclasses and Pydantic models. Anything else becomes its text.

    A framework shows a model `str(result)`, so no text that this would print is left out.
    """
    return _converted(result, ())


def _converted(value: object, parents: tuple[int, ...]) -> object:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value)):
        return value
    inner = (*parents, id(value))
    if id(value) not in parents and len(inner) < MAX_NESTING:
        if (named := _fields(value)) is not None:
            return {str(name): _converted(item, inner) for name, item in named.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_converted(item, inner) for item in value]
    # Printing a container prints the repr of each item.
    return repr(value) if parents else str(value)


def _fields(value: object) -> Mapping[str, object] | None:
    """None also for an object that has a `__str__` of its own, which may print more than its fields."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel) and type(value).__str__ is BaseModel.__str__:
        return dict(value) | {name: getattr(value, name) for name in type(value).model_computed_fields}
    if is_dataclass(value) and not isinstance(value, type) and type(value).__str__ is object.__str__:
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None
