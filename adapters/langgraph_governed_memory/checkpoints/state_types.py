"""The classes that a graph declares for its state, which are the ones a checkpoint may rebuild."""

from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from enum import Enum
from inspect import get_annotations
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from langgraph.pregel import Pregel
from pydantic import BaseModel, SecretBytes, SecretStr

AnyGraph = Pregel[Any, Any, Any, Any]
Allowlist = frozenset[tuple[str, ...]]

_known: WeakKeyDictionary[object, Allowlist] = WeakKeyDictionary()


def state_types(graph: AnyGraph) -> Allowlist:
    # `with_config` copies a graph, often for each request, and the copies share their builder.
    builder = getattr(graph, "builder", None)
    owner = builder or graph
    if (found := _known.get(owner)) is None:
        declared = [*getattr(builder, "schemas", ())]
        for channel in graph.channels.values():
            declared += [getattr(channel, "ValueType", None), getattr(channel, "UpdateType", None)]
        found = _known[owner] = frozenset((each.__module__, each.__name__) for each in _classes(declared))
    return found


def _classes(annotations: list[Any]) -> Iterator[type]:
    # Holding each annotation keeps its id from being reused.
    visited: dict[int, object] = {}
    while annotations:
        annotation = annotations.pop()
        if id(annotation) not in visited:
            visited[id(annotation)] = annotation
            annotations += _parts(annotation)
            if isinstance(annotation, type) and _is_data(annotation):
                yield annotation


def _is_data(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or is_dataclass(cls) or issubclass(cls, BaseModel | Enum | SecretStr | SecretBytes)


def _parts(annotation: Any) -> Iterable[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return arguments[:1]
    if origin is Literal:
        return map(type, arguments)
    if origin is not None:
        return [origin, *arguments]
    if not isinstance(annotation, type):
        # What a NewType or a `type` statement stands for.
        return [getattr(annotation, name, None) for name in ("__supertype__", "__value__")]
    if issubclass(annotation, BaseModel):
        return [field.annotation for field in annotation.model_fields.values()]
    if not (_is_data(annotation) or issubclass(annotation, dict)):
        return []
    try:
        return get_type_hints(annotation).values()
    except NameError:
        # A name imported only for type checkers cannot be resolved; the other fields still count.
        return get_annotations(annotation).values()
