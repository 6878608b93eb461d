"""Checks on a store's operations, made before any of them runs. Filters are the memory's to check."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

from langgraph.store.base import GetOp, ListNamespacesOp, Op, PutOp, SearchOp

from governed_memory import InvalidInput
from langgraph_governed_memory.items.namespaces import (
    checked_condition,
    checked_key,
    checked_namespace,
    writable_namespace,
)
from langgraph_governed_memory.items.options import checked_fields, lifetime
from langgraph_governed_memory.items.values import checked_value

Method = TypeVar("Method", bound=Callable[..., Any])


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


def checking_first(method: Method, check: Callable[[object], object] = checked_namespace) -> Method:
    """BaseStore's methods quote an invalid namespace in their error, so it is refused before they see it."""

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
