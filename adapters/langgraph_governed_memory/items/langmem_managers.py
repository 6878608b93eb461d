"""LangMem's store manager takes a config, but starts no run and does not hand the config to its store.

The store would then miss the thread that the manager's messages come from, and write them without its label.
So the manager's methods are wrapped to keep the config within the store's reach. Other stores ignore that.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache, wraps
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from governed_memory import InvalidInput
from langchain_governed_memory.runs import as_one_run

_METHODS = ("invoke", "get", "search", "put", "delete")

# By id, the stores that `govern` took out of a graph.
_replaced: WeakValueDictionary[int, object] = WeakValueDictionary()


def note_replaced(store: object) -> None:
    _replaced[id(store)] = store


@cache
def let_managers_pass_their_config() -> None:
    # Imported here, since the application may import LangMem only after it has made its store.
    try:
        # Its dependencies' deprecations are nothing to an application that did not ask for it.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            manager = import_module("langmem.knowledge.extraction").MemoryStoreManager
    except ImportError:
        return
    for name in (prefix + method for method in _METHODS for prefix in ("", "a")):
        # Another release may lack one.
        if method := vars(manager).get(name):
            setattr(manager, name, _passing_config(method))


def _passing_config(method: Callable[..., Any]) -> Callable[..., Any]:
    bind = inspect.signature(method).bind

    def call(*args: Any, **kwargs: Any) -> Any:
        with _calling(bind(*args, **kwargs).arguments):
            return method(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        with _calling(bind(*args, **kwargs).arguments):
            return await method(*args, **kwargs)

    return wraps(method)(acall if inspect.iscoroutinefunction(method) else call)


def _calling(arguments: Mapping[str, Any]) -> AbstractContextManager[None]:
    store = getattr(arguments["self"], "_store", None)
    if id(store) in _replaced:
        raise InvalidInput(
            f"This LangMem manager still uses the {type(store).__name__} that govern replaced, so the "
            "governed agent would not find what it saves. Give it store=agent.store."
        )
    return as_one_run(arguments.get("config"))
