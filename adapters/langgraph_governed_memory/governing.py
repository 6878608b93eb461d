"""`govern`: the store, the checkpointer and the guard, attached to a graph that is already compiled."""

import logging
from functools import cache
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource
from langgraph_governed_memory.cache import SeparateCache
from langgraph_governed_memory.checkpointer import GovernedCheckpointer
from langgraph_governed_memory.checkpoints.state_types import AnyGraph
from langgraph_governed_memory.items.langmem_managers import note_replaced
from langgraph_governed_memory.store import GovernedStore
from langgraph_governed_memory.tool_nodes import with_guard

logger = logging.getLogger("governed_memory")

Graph = TypeVar("Graph", bound=AnyGraph)


def govern(
    graph: Graph, memory: GovernedMemory, *, principal: PrincipalSource | None = None, **store_options: Any
) -> Graph:
    """A copy of `graph` on `memory`. Tools that the policy does not list are reported in the log.

    Args:
        principal: Who calls when neither `with chat:` nor the run's config says.
        store_options: For `GovernedStore`, such as `audience=`.
    """
    if not isinstance(graph, Pregel):
        raise InvalidInput(
            f"govern needs a compiled graph, not {type(graph).__name__}. Call .compile() first."
        )
    store, saver = graph.store, graph.checkpointer
    if store_options or not _is_on(memory, store):
        store = GovernedStore(memory, principal=principal, **store_options)
    # True and False are a subgraph's choice about its parent's checkpointer.
    if not isinstance(saver, bool) and not _is_on(memory, saver):
        saver = GovernedCheckpointer(memory, principal=principal)
    _report_replaced(graph, memory)
    governed = with_guard(_with_separate_caches(graph), memory, principal)
    governed = governed.copy({"store": store, "checkpointer": saver})
    if graph.checkpointer is None:
        governed.__class__ = _thread_optional(type(graph))
    return governed


def _is_on(memory: GovernedMemory, part: object) -> bool:
    return isinstance(part, GovernedStore | GovernedCheckpointer) and part.memory is memory


@cache
def _thread_optional(kind: type[AnyGraph]) -> Any:
    """A graph that had no checkpointer was run without a thread, and must still be."""

    def resolve(graph: AnyGraph, config: RunnableConfig) -> Any:
        has_thread = config.get("configurable", {}).get("thread_id") is not None
        return kind._resolve_checkpointer(graph, config) if has_thread else None

    return type(kind.__name__, (kind,), {"_resolve_checkpointer": resolve})


def _with_separate_caches(graph: Graph) -> Graph:
    nodes = {
        name: node.copy({"bound": _with_separate_caches(node.bound), "subgraphs": None})
        for name, node in graph.nodes.items()
        if isinstance(node.bound, Pregel)
    }
    cache = None if graph.cache is None else SeparateCache(graph.cache)
    return graph.copy({"nodes": graph.nodes | nodes, "cache": cache})


def _report_replaced(graph: AnyGraph, memory: GovernedMemory) -> None:
    for part in (graph.store, graph.checkpointer):
        if isinstance(part, bool | None) or _is_on(memory, part):
            continue
        if part is graph.store:
            note_replaced(part)
        if not isinstance(part, InMemoryStore | InMemorySaver):
            logger.warning(
                "govern replaces the graph's %s, whose data is not carried over.", type(part).__name__
            )
