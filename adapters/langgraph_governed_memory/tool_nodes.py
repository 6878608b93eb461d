"""Putting the guard on the tools of a graph that is already compiled."""

import json
import logging
from collections.abc import Iterator
from typing import Any, TypeVar

from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from governed_memory import GovernedMemory
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory import GuardCallback, GuardMiddleware
from langchain_governed_memory._compat import with_inner_wrappers

logger = logging.getLogger("governed_memory")

AnyGraph = Pregel[Any, Any, Any, Any]
Graph = TypeVar("Graph", bound=AnyGraph)


def with_guard(graph: Graph, memory: GovernedMemory, principal: PrincipalSource | None) -> Graph:
    """Return a copy of `graph` in which the guard decides every tool call."""
    _report_unguarded(graph, memory)
    guarded = _with_guarded_tools(graph, GuardMiddleware(memory, principal=principal))
    return guarded.with_config(callbacks=[GuardCallback(memory, principal=principal)])


def _with_guarded_tools(graph: Graph, guard: GuardMiddleware) -> Graph:
    """The callback reaches every tool, but only in a `ToolNode` can a denial become a message."""
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if isinstance(node.bound, ToolNode):
            # Innermost, so that the guard sees each call as the graph's own middleware left it.
            guarded = with_inner_wrappers(node.bound, guard.wrap_tool_call, guard.awrap_tool_call)
            nodes[name] = node.copy({"bound": guarded})
        elif isinstance(node.bound, Pregel):
            nodes[name] = node.copy({"bound": _with_guarded_tools(node.bound, guard), "subgraphs": None})
    return graph.copy({"nodes": nodes})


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


def _all_nodes(graph: AnyGraph) -> Iterator[tuple[str, Any]]:
    for name, node in graph.nodes.items():
        yield name, node
        for subgraph in node.subgraphs:
            if isinstance(subgraph, Pregel):
                yield from _all_nodes(subgraph)
