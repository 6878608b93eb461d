"""deepagents' backends: the stores that they hold, and the unlabelled files that they put in a prompt."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from governed_memory import InvalidInput
from langchain_governed_memory import _compat
from langchain_governed_memory.parts import parts_of

# By the name of deepagents' middleware, its module and the key of the state that holds what it loaded.
_LOADERS = {
    "MemoryMiddleware": ("deepagents.middleware.memory", "memory_contents"),
    "SkillsMiddleware": ("deepagents.middleware.skills", "skills_metadata"),
}
_BACKENDS = "deepagents.backends"
_watched: set[str] = set()


def watch_prompts(note: Callable[[str, object], None]) -> None:
    """Once deepagents is imported, have `note` called with each middleware's name and its unlabelled text."""
    for name, (module, _) in _LOADERS.items():
        if module in sys.modules and name not in _watched:
            _compat.before_prompt_is_extended(module, name, _noting(name, note))
            _watched.add(name)


def stores_of_backends(graph: object) -> list[Any]:
    """Return the stores that a graph's `StoreBackend`s were given. One that this misses is refused in use."""
    if _BACKENDS not in sys.modules:
        return []
    _refuse_stock_stores_in_governed_runs()
    kind = _compat.require(_BACKENDS, "StoreBackend")
    stores = (_compat.private(part, "_store") for part in parts_of(graph) if isinstance(part, kind))
    return [store for store in stores if store is not None]


@cache
def _refuse_stock_stores_in_governed_runs() -> None:
    def check(arguments: Mapping[str, Any]) -> AbstractContextManager[object]:
        own = _compat.private(arguments["self"], "_store")
        graphs, _ = _compat.store_and_saver(_compat.ambient_config.get() or {})
        is_stock = own is not None and not hasattr(own, "memory") and not hasattr(own, "governed_in_run")
        if is_stock and hasattr(graphs, "memory"):
            raise InvalidInput(
                f"A StoreBackend in this governed run has its own {type(own).__name__}, which would give one "
                "user's files to another. Leave out its store=, or use governed_backend(memory)."
            )
        return nullcontext()

    _compat.wrap_method(_BACKENDS, "StoreBackend._get_store", check)


def _noting(name: str, note: Callable[[str, object], None]) -> Callable[[Any, Any], None]:
    def check(backend: Any, state: Any) -> None:
        loaded = state.get(_LOADERS[name][1]) or ()
        # Memory files are kept by their paths, and each skill names its own.
        paths = [each if isinstance(each, str) else each["path"] for each in loaded]
        if not all(_keeps_labels(_backend_of(backend, path)) for path in paths):
            note(name, loaded)

    return check


def _backend_of(backend: Any, path: str) -> Any:
    """Return the backend that holds the file at `path`."""
    if not isinstance(backend, _compat.require(_BACKENDS, "CompositeBackend")):
        return backend
    # Longest first.
    for route, inner in backend.sorted_routes:
        prefix = route.rstrip("/") + "/"
        if f"{path}/".startswith(prefix):
            return _backend_of(inner, path[len(prefix) - 1 :])
    return _backend_of(backend.default, path)


def _keeps_labels(backend: Any) -> bool:
    """Only a governed store does. A file in the graph's state may have come with the input, from anywhere."""
    is_on_a_store = isinstance(backend, _compat.require(_BACKENDS, "StoreBackend"))
    return is_on_a_store and hasattr(_compat.store_of_backend(backend), "memory")
