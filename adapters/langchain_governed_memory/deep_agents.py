"""Noticing the files that deepagents puts into a system prompt from a backend that keeps no labels."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from langchain_governed_memory import _compat

# By the name of deepagents' middleware, its module and the key of the state that holds what it loaded.
_LOADERS = {
    "MemoryMiddleware": ("deepagents.middleware.memory", "memory_contents"),
    "SkillsMiddleware": ("deepagents.middleware.skills", "skills_metadata"),
}
_watched: set[str] = set()


def watch_prompts(note: Callable[[str, object], None]) -> None:
    """Once deepagents is imported, have `note` called with each middleware's name and its unlabelled text."""
    for name, (module, _) in _LOADERS.items():
        if module in sys.modules and name not in _watched:
            _compat.before_prompt_is_extended(module, name, _noting(name, note))
            _watched.add(name)


def _noting(name: str, note: Callable[[str, object], None]) -> Callable[[Any, Any, Any], None]:
    def check(backend: Any, paths: Any, state: Any) -> None:
        loaded = state.get(_LOADERS[name][1])
        if loaded and not all(_keeps_labels(each) for path in paths for each in _backends_of(backend, path)):
            note(name, loaded)

    return check


def _backends_of(backend: Any, path: str) -> Iterator[Any]:
    """Yield the backends that may hold `path`, or a file below it."""
    if not isinstance(backend, _compat.require("deepagents.backends", "CompositeBackend")):
        yield backend
        return
    folder = path.rstrip("/") + "/"
    # Longest first.
    for route, inner in backend.sorted_routes:
        prefix = route.rstrip("/") + "/"
        if folder.startswith(prefix):
            yield from _backends_of(inner, folder[len(prefix) - 1 :])
            return
        if prefix.startswith(folder):
            yield from _backends_of(inner, "/")
    yield from _backends_of(backend.default, path)


def _keeps_labels(backend: Any) -> bool:
    """Whether it is the graph's state, which is under its thread's label, or a governed store."""
    if isinstance(backend, _compat.require("deepagents.backends", "StoreBackend")):
        return hasattr(_compat.store_of_backend(backend), "memory")
    return isinstance(backend, _compat.require("deepagents.backends", "StateBackend"))
