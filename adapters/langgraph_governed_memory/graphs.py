"""`govern`: attach the store, the checkpointer and the guard to a graph that is already compiled."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource, checked_memory
from langchain_governed_memory import deep_agents, server
from langchain_governed_memory._compat import is_in_server
from langgraph_governed_memory._compat import (
    AnyGraph,
    check_before_each_use,
    dialect,
    is_on_running_loop,
    with_optional_thread,
)
from langgraph_governed_memory.checkpointer import GovernedCheckpointer
from langgraph_governed_memory.importers import Stock, holds_unimported_data
from langgraph_governed_memory.replaced import redirect_in_governed_runs
from langgraph_governed_memory.store import GovernedStore
from langgraph_governed_memory.tool_nodes import with_guard

Graph = TypeVar("Graph", bound=AnyGraph)
_CACHE_PREFIX = "governed:"


def govern(
    graph: Graph,
    memory: GovernedMemory,
    *,
    principal: PrincipalSource | None = None,
    inputs: Mapping[str, str] | None = None,
    **store_options: Any,
) -> Graph:
    """Return a copy of `graph` on `memory`. A store or saver that it replaces passes on its settings.

    Args:
        principal: Who calls when neither `with chat:` nor the run's config says.
        inputs: The keys of the graph's state that hold outside text, each with its source.
        store_options: For `GovernedStore`, such as `audience=`.

    Raises:
        InvalidInput: The graph's store or saver holds data that has not been imported.
    """
    if not isinstance(graph, Pregel):
        raise InvalidInput(
            f"govern needs a compiled graph, not {type(graph).__name__}. Call .compile() first."
        )
    checked_memory(memory)
    stores, savers = _parts_in_use(graph, "store"), _parts_in_use(graph, "checkpointer")
    stores += [store for store in deep_agents.stores_of_backends(graph) if not _is_on(memory, store)]
    replaced = [part for part in (*stores, *savers) if not _is_on(memory, part)]
    later = [_OnFirstRun(partial(_require_imported, p, memory)) for p in replaced if is_on_running_loop(p)]
    for part in replaced:
        if not is_on_running_loop(part):
            _require_imported(part, memory)
    governed = with_guard(_with_separate_caches(graph), memory, principal, inputs)
    if is_in_server():
        governed = _for_server(governed, memory, store_options)
    else:
        store = _governed_store(next(iter(stores), None), memory, principal, store_options)
        governed = governed.copy({"store": store})
        # True and False are a subgraph's choice about its parent's checkpointer.
        if not isinstance(graph.checkpointer, bool):
            governed.checkpointer = _governed_saver(next(iter(savers), None), memory, principal)
        if graph.checkpointer is None:
            # It ran without a thread before, and must still.
            governed.__class__ = with_optional_thread(type(graph))
    for part in stores:
        if not _is_on(memory, part):
            redirect_in_governed_runs(part)
    return governed.with_config(callbacks=later) if later else governed


def _for_server(graph: Graph, memory: GovernedMemory, store_options: Mapping[str, Any]) -> Graph:
    """Leave the store and the saver for the server to add, and refuse to run unless they are governed."""
    if store_options:
        raise InvalidInput(
            f"The server uses the store that langgraph.json names. Give {min(store_options)}= to that one."
        )

    def check(store: object, saver: object) -> None:
        server.require_governed("store", store, memory)
        if saver is not None:
            server.require_governed("checkpointer", saver, memory)

    is_choice = isinstance(graph.checkpointer, bool)
    graph = graph.copy({"store": None, "checkpointer": graph.checkpointer if is_choice else None})
    check_before_each_use(graph, check)
    return graph


def _is_on(memory: GovernedMemory, part: object) -> bool:
    return isinstance(part, GovernedStore | GovernedCheckpointer) and part.memory is memory


def _parts_in_use(graph: AnyGraph, name: str) -> list[Any]:
    """Return the graph's store or checkpointer or, if it has none, those of its subgraphs."""
    part = getattr(graph, name)
    if part is not None:
        return [] if isinstance(part, bool) else [part]
    subgraphs = (each for node in graph.nodes.values() for each in node.subgraphs if isinstance(each, Pregel))
    return [part for subgraph in subgraphs for part in _parts_in_use(subgraph, name)]


def _governed_store(
    old: BaseStore | None, memory: GovernedMemory, principal: PrincipalSource | None, options: dict[str, Any]
) -> GovernedStore:
    settings: dict[str, Any] = {"principal": principal} if principal else {}
    if isinstance(old, GovernedStore):
        is_as_asked = old.memory is memory and not options
        return old if is_as_asked else GovernedStore(memory, **old.settings | settings | options)
    if old is not None and old.ttl_config:
        # An expired item is never returned here, whatever the old store did until its next sweep.
        settings["ttl"] = {name: value for name, value in old.ttl_config.items() if name != "omit_expired"}
    index = getattr(old, "index_config", None) or {}
    # The SQLite store calls them text_fields.
    if fields := index.get("fields") or index.get("text_fields"):
        settings["index"] = {"fields": [fields] if isinstance(fields, str) else fields}
    return GovernedStore(memory, **settings | options)


def _governed_saver(
    old: BaseCheckpointSaver[Any] | None, memory: GovernedMemory, principal: PrincipalSource | None
) -> GovernedCheckpointer:
    if isinstance(old, GovernedCheckpointer) and old.memory is memory:
        return old
    serde = None if old is None else old.serde
    # The memory encrypts every thread itself, after compressing it.
    serde = serde.serde if isinstance(serde, EncryptedSerializer) else serde
    return GovernedCheckpointer(memory, principal=principal, serde=serde)


def _require_imported(old: Stock, memory: GovernedMemory) -> None:
    is_store = isinstance(old, BaseStore)
    kind, argument = ("store", "store=") if is_store else ("checkpoints", "checkpointer=")
    remedy = f"Copy it in with import_{kind}()"
    if dialect(old):
        remedy += f" or `governed-memory import --from langgraph-{kind}`"
    remedy += f", or compile the graph without {argument} to start empty."
    try:
        has_data = holds_unimported_data(old, memory)
    except Exception as error:
        raise InvalidInput(
            f"govern replaces the graph's {type(old).__name__}, and could not see whether it holds data "
            f"({type(error).__name__}). {remedy}"
        ) from error
    if has_data:
        raise InvalidInput(
            f"govern replaces the graph's {type(old).__name__}, which holds data that the governed graph "
            f"would not find. {remedy}"
        )


class _OnFirstRun(BaseCallbackHandler):
    """Runs `check` in a worker thread before each run, until it has passed once.

    An async store or saver cannot answer a sync call that is made on its own event loop, as `govern` may be.
    """

    raise_error = True

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = cache(check)

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        self._check()


def _with_separate_caches(graph: Graph) -> Graph:
    nodes = {
        name: node.copy({"bound": _with_separate_caches(node.bound), "subgraphs": None})
        for name, node in graph.nodes.items()
        if isinstance(node.bound, Pregel)
    }
    cache = None if graph.cache is None else _SeparateCache(graph.cache)
    return graph.copy({"nodes": graph.nodes | nodes, "cache": cache})


class _SeparateCache(BaseCache[Any]):
    """Keeps its entries in `cache` under keys of its own.

    An entry that an ungoverned run left there may hold a tool's output, and a hit would skip the guard.
    """

    def __init__(self, cache: BaseCache[Any]) -> None:
        super().__init__(serde=cache.serde)
        self._cache = cache

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return _unprefixed(self._cache.get([*map(_prefixed, keys)]))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return _unprefixed(await self._cache.aget([*map(_prefixed, keys)]))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        self._cache.set({_prefixed(key): entry for key, entry in pairs.items()})

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        await self._cache.aset({_prefixed(key): entry for key, entry in pairs.items()})

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._cache.clear(namespaces)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._cache.aclear(namespaces)


def _prefixed(key: FullKey) -> FullKey:
    namespace, name = key
    return namespace, _CACHE_PREFIX + name


def _unprefixed(found: Mapping[FullKey, Any]) -> dict[FullKey, Any]:
    return {
        (namespace, name.removeprefix(_CACHE_PREFIX)): value for (namespace, name), value in found.items()
    }
