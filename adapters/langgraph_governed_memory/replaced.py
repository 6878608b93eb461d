"""A store that `govern` has replaced, but that a node, a tool or a backend still holds."""

from collections.abc import Callable
from functools import cache, wraps
from inspect import iscoroutinefunction
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.store.base import BaseStore

from langchain_governed_memory._compat import store_and_saver

_METHODS = ("batch", "get", "search", "put", "delete", "list_namespaces")


def redirect_in_governed_runs(store: BaseStore) -> None:
    """Send the calls that a governed graph's run makes on `store` to that graph's store. Others stay."""
    if not is_replaced(store):
        store.__class__ = _redirecting(type(store))


def is_replaced(store: object) -> bool:
    return hasattr(store, "governed_in_run")


def governed_in_run() -> Any:
    """Return the running graph's store if it is governed, and otherwise None."""
    store, _ = store_and_saver(ensure_config())
    return store if hasattr(store, "memory") and not is_replaced(store) else None


@cache
def _redirecting(kind: type) -> Any:
    names = (prefix + method for method in _METHODS for prefix in ("", "a"))
    methods = {name: _redirected(name, getattr(kind, name)) for name in names}
    return type(
        kind.__name__, (kind,), {"__slots__": (), "governed_in_run": staticmethod(governed_in_run), **methods}
    )


def _redirected(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        governed = governed_in_run()
        return getattr(governed, name)(*args, **kwargs) if governed else stock(self, *args, **kwargs)

    async def acall(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    return wraps(stock)(acall if iscoroutinefunction(stock) else call)
