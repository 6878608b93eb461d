"""Putting the guard on a graph that is already compiled: on its tools, and on its outside input."""

import json
import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.constants import START
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource, ToolGuard, in_thread, policy_warnings
from langchain_governed_memory import GuardMiddleware
from langchain_governed_memory.messages import marks_a_hand_off
from langchain_governed_memory.middleware import guard_every_tool_node
from langchain_governed_memory.runs import marker_of

logger = logging.getLogger("governed_memory")

AnyGraph = Pregel[Any, Any, Any, Any]
Graph = TypeVar("Graph", bound=AnyGraph)


def with_guard(
    graph: Graph,
    memory: GovernedMemory,
    principal: PrincipalSource | None,
    inputs: Mapping[str, str] | None = None,
) -> Graph:
    """Return a copy of `graph` in which the guard decides every tool call, and observes `inputs`."""
    _check_tools(graph, memory)
    if inputs is not None:
        outside = _OutsideText(memory, principal, _checked_inputs(graph, inputs))
        nodes = {
            name: node.copy({"bound": _ObservingNode(node.bound, outside, is_start=name == START)})
            for name, node in graph.nodes.items()
        }
        graph = graph.copy({"nodes": nodes})
    return graph.with_config(callbacks=[guard_every_tool_node(GuardMiddleware(memory, principal=principal))])


def declared_inputs(graph: AnyGraph) -> Mapping[str, str]:
    """What `govern` was given as `inputs=` for this graph."""
    start = graph.nodes[START].bound if START in graph.nodes else None
    return start.sources if isinstance(start, _ObservingNode) else {}


def _checked_inputs(graph: AnyGraph, inputs: object) -> dict[str, str]:
    if not isinstance(inputs, Mapping) or not all(isinstance(each, str) and each for each in inputs.values()):
        raise InvalidInput('inputs must map keys of the state to sources, such as {"email_input": "email"}.')
    if START not in graph.channels or not hasattr(graph, "builder"):
        raise InvalidInput(
            "inputs= needs a StateGraph. Elsewhere, call memory.current_conversation().observe(source)."
        )
    graphs = [graph, *(each for _, node in _all_nodes(graph) for each in node.subgraphs)]
    keys = sorted({key for each in graphs if hasattr(each, "builder") for key in each.builder.channels})
    if unknown := [key for key in inputs if key not in keys]:
        raise InvalidInput(f"inputs names {unknown[0]!r}, but the graph's state has only {json.dumps(keys)}.")
    return dict(inputs)


@dataclass(frozen=True, eq=False)
class _OutsideText(BaseCallbackHandler):
    """The keys of a graph's state that hold outside text, each with its source.

    As a node's callback handler, it observes them for the nodes of every graph that runs inside that node.
    """

    memory: GovernedMemory
    principal: PrincipalSource | None
    sources: Mapping[str, str]
    raise_error = True

    def on_chain_start(
        self, serialized: dict[str, Any], inputs: object, *, tags: list[str] | None = None, **kwargs: Any
    ) -> None:
        if any(tag.startswith("graph:step:") for tag in tags or ()):
            self.observe(inputs, ensure_config(), is_start=False)

    def observe(self, state: object, config: RunnableConfig | None, *, is_start: bool) -> None:
        """Observe the values that a node is about to read, unless this run has already."""
        marker = marker_of(config)
        if self.sources.get("messages", "user") != "user":
            marker.input = []
        for key, source in self.sources.items():
            value = _value_in(state, key)
            if not value:
                continue
            guard = ToolGuard(self.memory.current_conversation(self.principal, adapter="guard"))
            if source == "user":
                # Later values of the key, and a nested run's, may be a model's.
                if is_start and isinstance(value, str) and value == _value_in(marker.given, key):
                    guard.on_input(value)
            elif marker.notes.get(note := (self, guard.chat.id, key)) != (text := repr(value)):
                parts = value if isinstance(value, list) else [value]
                guard.on_history([(key, part) for part in parts], source=source)
                marker.notes[note] = text


def _value_in(state: object, key: str) -> object:
    return state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)


class _ObservingNode(Runnable[Any, Any]):
    """Runs a node after observing its outside text, be that from the input, an update or a node."""

    def __init__(self, node: Runnable[Any, Any], outside: _OutsideText, *, is_start: bool) -> None:
        self._node = node
        self.sources = outside.sources
        self._outside = outside
        self._is_start = is_start

    def _observe(self, state: object, config: RunnableConfig | None) -> None:
        self._outside.observe(state, config, is_start=self._is_start)
        # The manager is this task's own, and a graph that the node calls with no config finds it too.
        if isinstance(callbacks := (config or {}).get("callbacks"), BaseCallbackManager):
            callbacks.add_handler(self._outside)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        self._observe(input, config)
        return self._node.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        await in_thread(self._observe, input, config)
        return await self._node.ainvoke(input, config, **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        self._observe(input, config)
        yield from self._node.stream(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        await in_thread(self._observe, input, config)
        async for chunk in self._node.astream(input, config, **kwargs):
            yield chunk


def _check_tools(graph: AnyGraph, memory: GovernedMemory) -> None:
    """Log where the policy and the graph's tools do not fit each other."""
    tool_nodes = (node.bound for _, node in _all_nodes(graph) if isinstance(node.bound, ToolNode))
    tools = {
        name: {"schema": {"properties": tool.args}}
        for node in tool_nodes
        for name, tool in node.tools_by_name.items()
        if not marks_a_hand_off(tool.metadata)
    }
    for warning in policy_warnings(memory.policy, tools):
        logger.warning("%s", warning)
    if unlisted := sorted(tool for tool in tools if memory.policy.tool_source(tool) is None):
        logger.info(
            "The policy does not list the tools %s, so their output is unverified. "
            "`governed-memory policy init --agent` drafts one that does.",
            json.dumps(unlisted),
        )


def _all_nodes(graph: AnyGraph) -> Iterator[tuple[str, Any]]:
    for name, node in graph.nodes.items():
        yield name, node
        for subgraph in node.subgraphs:
            if isinstance(subgraph, Pregel):
                yield from _all_nodes(subgraph)
