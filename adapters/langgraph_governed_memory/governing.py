"""`govern`: the store, the checkpointer and the guard, attached to a graph that is already compiled."""

import copy
import json
import logging
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory import GuardCallback, GuardMiddleware
from langgraph_governed_memory.checkpointer import GovernedCheckpointer
from langgraph_governed_memory.checkpoints.state_types import AnyGraph
from langgraph_governed_memory.items.langmem_managers import note_replaced
from langgraph_governed_memory.store import GovernedStore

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
    _report_unguarded(graph, memory)
    _report_replaced(graph, memory)
    governed = _with_guarded_tools(graph, GuardMiddleware(memory, principal=principal))
    governed = governed.copy({"store": store, "checkpointer": saver})
    if graph.checkpointer is None:
        governed.__class__ = _thread_optional(type(graph))
    return governed.with_config(callbacks=[GuardCallback(memory, principal=principal)])


def _is_on(memory: GovernedMemory, part: object) -> bool:
    return isinstance(part, GovernedStore | GovernedCheckpointer) and part.memory is memory


@cache
def _thread_optional(kind: type[AnyGraph]) -> Any:
    """A graph that had no checkpointer was run without a thread, and must still be."""

    def resolve(graph: AnyGraph, config: RunnableConfig) -> Any:
        has_thread = config.get("configurable", {}).get("thread_id") is not None
        return kind._resolve_checkpointer(graph, config) if has_thread else None

    return type(kind.__name__, (kind,), {"_resolve_checkpointer": resolve})


def _with_guarded_tools(graph: Graph, guard: GuardMiddleware) -> Graph:
    """The callback reaches every tool, but only in a `ToolNode` can a denial become a message."""
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if isinstance(node.bound, ToolNode):
            nodes[name] = node.copy({"bound": _guarded(node.bound, guard)})
        elif isinstance(node.bound, Pregel):
            nodes[name] = node.copy({"bound": _with_guarded_tools(node.bound, guard), "subgraphs": None})
    return graph.copy({"nodes": nodes})


def _guarded(tools: ToolNode, guard: GuardMiddleware) -> ToolNode:
    """The guard goes innermost, so that it sees each call as the graph's own middleware left it."""
    outer, async_outer = tools._wrap_tool_call, tools._awrap_tool_call

    def wrap(request: Any, execute: Any) -> Any:
        guarded = partial(guard.wrap_tool_call, handler=execute)
        return outer(request, guarded) if outer else guarded(request)

    async def awrap(request: Any, execute: Any) -> Any:
        guarded = partial(guard.awrap_tool_call, handler=execute)
        return await (async_outer(request, guarded) if async_outer else guarded(request))

    guarded = copy.copy(tools)
    guarded.func, guarded.afunc = guarded._func, guarded._afunc
    guarded._wrap_tool_call = wrap
    # Given only a sync wrapper, a ToolNode uses that in async runs too.
    guarded._awrap_tool_call = None if outer and not async_outer else awrap
    return guarded


def _report_unguarded(graph: AnyGraph, memory: GovernedMemory) -> None:
    nodes = list(_all_nodes(graph))
    tools = {
        tool for _, node in nodes if isinstance(node.bound, ToolNode) for tool in node.bound.tools_by_name
    }
    if unlisted := sorted(tool for tool in tools if memory.policy.tool_source(tool) is None):
        logger.warning(
            "The policy does not list the tools %s, so their output is unverified: it is remembered, "
            "but no privileged action runs after it. List each under [tools] with the source that it "
            'counts as, such as %s = "system" if you vouch for all that it returns. "email" and "web" are '
            "untrusted: nothing that a thread saves after them is recalled, not even the user's own words, "
            'unless the policy also has [sources] unverified = ["web"].',
            json.dumps(unlisted),
            json.dumps(unlisted[0]),
        )
    if cached := sorted(name for name, node in nodes if node.cache_policy and graph.cache):
        logger.warning(
            "The nodes %s are cached, and the guard cannot see a cached result.", json.dumps(cached)
        )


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


def _all_nodes(graph: AnyGraph) -> Iterator[tuple[str, Any]]:
    for name, node in graph.nodes.items():
        yield name, node
        for subgraph in node.subgraphs:
            if isinstance(subgraph, Pregel):
                yield from _all_nodes(subgraph)
