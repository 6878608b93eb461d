"""Inspecting an agent without running it: its tools, and the ways by which text passes no gate.

Frameworks are recognised by the names of their classes, so that none has to be installed or imported.
"""

import asyncio
import functools
import importlib
import inspect
import operator
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from governed_memory.authoring.tools import ToolSpec, as_mapping, distinct, tool_from_json
from governed_memory.cli.output import CommandError
from governed_memory.errors import InvalidInput

_GRAPH = "langgraph.Pregel"
_LANGCHAIN_TOOL = "langchain_core.BaseTool"
_LLAMA_TOOL = "llama_index.BaseTool"
_OPENAI_TOOL = "agents.FunctionTool"
_RETRIEVER = "langchain_core.BaseRetriever"
_GRAPH_STORE = "langgraph.BaseStore"
_CHAT_HISTORY = "langchain_core.BaseChatMessageHistory"
_AGENTS = {"llama_index.BaseWorkflowAgent", "llama_index.AgentWorkflow", "agents.Agent"}
_OUTLIVES = "What is saved there outlives the run, and comes back with no label, to any user."
_UNGATED = "What is read from it passes no read gate."
_USE_VECTOR_STORE = "Use GovernedVectorStore from langchain_governed_memory, which also has import_chroma."
_USE_LLAMA_STORE = "Use a VectorStoreIndex on GovernedVectorStore from llama_index_governed_memory."
_USE_BACKEND = "Use governed_backend(memory) from langgraph_governed_memory."
_USE_MEM0 = "Use Memory from mem0_governed_memory, or wrap it with guard_client."
# Each kind of object that holds text, what that means when it is not ours, and what to use in its place.
_HOLDERS = {
    _GRAPH_STORE: (
        _OUTLIVES,
        "Use govern(graph, memory) and the store that the run is given, or for deepagents' files "
        "governed_backend(memory).",
    ),
    "langgraph.BaseCheckpointSaver": ("No erasure reaches its threads.", "Use govern(graph, memory)."),
    "langchain_core.VectorStore": (_UNGATED, _USE_VECTOR_STORE),
    _RETRIEVER: (_UNGATED, "Use GovernedRetriever, wrap it with guard_retriever, or govern the graph."),
    "langchain_core.BaseStore": (_UNGATED, "Use GovernedByteStore from langchain_governed_memory."),
    _CHAT_HISTORY: (_OUTLIVES, "Use GovernedChatHistory from langchain_governed_memory."),
    "deepagents.FilesystemBackend": (_OUTLIVES, _USE_BACKEND),
    "deepagents.ContextHubBackend": (_OUTLIVES, _USE_BACKEND),
    "llama_index.BasePydanticVectorStore": (_UNGATED, _USE_LLAMA_STORE),
    "llama_index.BaseIndex": (_UNGATED, _USE_LLAMA_STORE),
    "llama_index.BaseMemory": (_OUTLIVES, "Use GovernedChatMemory from llama_index_governed_memory."),
    "mem0.MemoryBase": (_OUTLIVES, _USE_MEM0),
    "mem0.MemoryClient": (_OUTLIVES, _USE_MEM0),
    "mem0.AsyncMemoryClient": (_OUTLIVES, "Use AsyncMemory from mem0_governed_memory."),
    "chromadb.CollectionCommon": (_UNGATED, _USE_VECTOR_STORE),
    "chromadb.ClientAPI": (_UNGATED, _USE_VECTOR_STORE),
}
# These may keep their text in other holders, and are then as good as those.
_WRAPPERS = {_RETRIEVER, "langchain_classic.EncoderBackedStore", "llama_index.VectorStoreIndex"}
# Inside these there is nothing of the application's, or only what they put behind the gates.
_OPAQUE = {
    "governed_memory.GovernedMemory",
    "governed_memory.Conversation",
    "governed_memory.Admin",
    "langchain_governed_memory._MemoryRetriever",
    "llama_index_governed_memory._MemoryRetriever",
    "mem0_governed_memory.GuardedClient",
    "logging.Logger",
}
# A graph's builder has its nodes as they were before `govern`, and an index's context has unused stores.
_UNUSED = ("builder", "_storage_context")
_PATH_OF_A_NODE = re.compile(r"agent(\.nodes\[[^]]*\]\.bound(\._node)?)+")
_SCALARS = (str, bytes, int, float, type(None))
_MOST_OBJECTS = 200_000


@dataclass(frozen=True)
class Gap:
    """One way by which text reaches the agent, or outlives its run, without passing a gate."""

    kind: str
    message: str


class Inspection:
    """What an agent holds: its nodes and tools, their closures, and the globals that its own code names."""

    def __init__(self, agent: object) -> None:
        self._agent = agent
        self._is_graph = _is_a(agent, _GRAPH)
        if not (self._is_graph or isinstance(agent, list | tuple) or _classes(agent) & _AGENTS):
            raise InvalidInput(
                "--agent takes a compiled LangGraph graph, a LlamaIndex or OpenAI agent, or a list of tools, "
                f"and this is a {type(agent).__name__}."
            )
        self._held = list(_walk(agent))

    def tools(self) -> list[ToolSpec]:
        if not self._is_graph:
            return distinct(map(_spec, self._listed_tools()))
        found = {each.name: each for _, each in reversed(self._held) if _is_a(each, _LANGCHAIN_TOOL)}
        return distinct(map(_spec, reversed(found.values())))

    def memories(self) -> list[Any]:
        return [each for _, each in self._held if _is_a(each, "governed_memory.GovernedMemory")]

    def gaps(self) -> list[Gap]:
        is_guarded = self._is_graph and _has_guard_callback(self._agent)
        return [
            *self._unguarded_tools(is_guarded=is_guarded),
            *self._undeclared_inputs(),
            *self._stock_holders(is_guarded=is_guarded),
        ]

    def _listed_tools(self) -> list[Any]:
        """The tools of the list or agent, and of each agent that it holds, as in a hand-off or a tool."""
        agents = (each for _, each in self._held if _classes(each) & _AGENTS)
        lists = [self._agent] if isinstance(self._agent, list | tuple) else []
        lists += [getattr(agent, "tools", None) or () for agent in agents]
        return list({id(tool): tool for tools in lists for tool in tools}.values())

    def _unguarded_tools(self, *, is_guarded: bool) -> Iterator[Gap]:
        if self._is_graph:
            has_middleware = any(
                _is_a(each, "langchain_governed_memory.GuardMiddleware") for _, each in self._held
            )
            names = [] if is_guarded or has_middleware else [tool.name for tool in self.tools()]
        else:
            names = [_spec(tool).name for tool in self._listed_tools() if not _is_guarded(tool)]
        if names:
            cure = "Use govern(graph, memory)." if self._is_graph else "Wrap them with the adapter's guard."
            yield Gap(
                "tools", f"No guard decides these tools or sees their output: {', '.join(names)}. {cure}"
            )

    def _undeclared_inputs(self) -> Iterator[Gap]:
        if not self._is_graph:
            return
        from langgraph_governed_memory.tool_nodes import declared_inputs

        graph: Any = self._agent
        # A graph of the functional API has no builder, and no keys to name.
        builder = getattr(graph, "builder", None)
        channels = builder.schemas[builder.input_schema] if builder else {}
        known = {"messages", *declared_inputs(graph)}
        for name, channel in channels.items():
            if name not in known and getattr(channel, "ValueType", int) not in (bool, int, float):
                yield Gap(
                    "input",
                    f"Text in the input key {name!r} taints nothing. Name its source, as in "
                    f'govern(..., inputs={{"{name}": "email"}}), or leave it out of the input schema.',
                )

    def _stock_holders(self, *, is_guarded: bool) -> Iterator[Gap]:
        for path, each in self._held:
            kind = _holder_kind(each)
            # The guard's callback observes what any retriever returns.
            if not kind or _is_ours(each) or _wraps_a_holder(each) or (kind == _RETRIEVER and is_guarded):
                continue
            if not (kind == _GRAPH_STORE and self._is_redirected(each)):
                name = (each if isinstance(each, type) else type(each)).__name__
                yield Gap("storage", f"{path} is a stock {name}. {' '.join(_HOLDERS[kind])}")

    def _is_redirected(self, store: object) -> bool:
        """Whether this agent's runs use its governed store wherever they name `store`."""
        if not _is_ours(getattr(self._agent, "store", None)):
            return False
        from langgraph_governed_memory.replaced import is_replaced

        return is_replaced(store)


def inspect_agent(reference: str) -> Inspection:
    """Import `module:attribute` or `file.py:attribute`. A function is called, to make the agent."""
    module, _, attribute = reference.rpartition(":")
    if not module or not attribute:
        raise click.UsageError("--agent takes MODULE:ATTRIBUTE, such as my_app.agent:graph.")
    sys.path.insert(0, str(Path(module).absolute().parent if module.endswith(".py") else Path.cwd()))
    try:
        # Whatever the application prints must not end up in a policy that is being redirected to a file.
        with redirect_stdout(sys.stderr):
            loaded = importlib.import_module(Path(module).stem if module.endswith(".py") else module)
            agent = operator.attrgetter(attribute)(loaded)
            agent = agent() if inspect.isfunction(agent) else agent
            agent = asyncio.run(agent) if inspect.iscoroutine(agent) else agent
    except Exception as error:
        raise CommandError(f"{reference} cannot be loaded: {type(error).__name__}: {error}") from error
    return Inspection(agent)


def _spec(tool: Any) -> ToolSpec:
    if isinstance(tool, Mapping):
        return tool_from_json(tool)
    if _is_a(tool, _LANGCHAIN_TOOL):
        schema = tool.tool_call_schema
        schema = schema if isinstance(schema, Mapping) else schema.model_json_schema()
        # The MCP adapter keeps a tool's annotations as its metadata.
        return ToolSpec(tool.name, tool.description, schema, annotations=as_mapping(tool.metadata))
    if _is_a(tool, _LLAMA_TOOL):
        about = tool.metadata
        # Its generated description begins with the function's signature.
        first, _, rest = about.description.partition("\n")
        description = rest if first.startswith(f"{about.name}(") else about.description
        return ToolSpec(about.get_name(), description, about.get_parameters_dict())
    if _is_a(tool, _OPENAI_TOOL):
        return ToolSpec(tool.name, tool.description, tool.params_json_schema)
    if inspect.isroutine(tool):
        parameters = inspect.signature(tool).parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        schema = {"properties": {each.name: {} for each in parameters}, "required": required}
        return ToolSpec(tool.__name__, inspect.getdoc(tool) or "", schema)
    if isinstance(name := getattr(tool, "name", None), str):
        return ToolSpec(name)
    raise InvalidInput(f"A {type(tool).__name__} is not a tool of LangChain, LlamaIndex or OpenAI's SDK.")


def _has_guard_callback(graph: Any) -> bool:
    callbacks = (graph.config or {}).get("callbacks") or ()
    handlers = getattr(callbacks, "handlers", callbacks)
    return any(_is_a(each, "langchain_governed_memory.GuardCallback") for each in handlers)


def _is_guarded(tool: object) -> bool:
    if _is_a(tool, _OPENAI_TOOL):
        from openai_agents_governed_memory.tools import is_guarded

        return is_guarded(tool)  # type: ignore[arg-type]
    return _is_ours(tool)


def _walk(agent: object) -> Iterator[tuple[str, Any]]:
    """Each object that the agent can reach, once, with the shortest path to it."""
    pending, visited = deque([("agent", agent)]), {id(agent): agent}
    # A graph that is a node runs on its parent's store and saver, whatever it was compiled with.
    inherited = [f".{name}" for name in ("store", "checkpointer") if _is_ours(getattr(agent, name, None))]
    while pending:
        path, item = pending.popleft()
        yield path, item
        if _classes(item) & _OPAQUE or (_holder_kind(item) and not _classes(item) & _WRAPPERS):
            continue
        for name, part in _parts(item):
            if name in inherited and _is_a(item, _GRAPH) and _PATH_OF_A_NODE.fullmatch(path):
                continue
            if id(part) not in visited and not isinstance(part, _SCALARS) and not inspect.ismodule(part):
                visited[id(part)] = part
                pending.append((name if name[0].isalpha() else path + name, part))
        if len(visited) > _MOST_OBJECTS:
            raise InvalidInput(f"The agent holds over {_MOST_OBJECTS:,} objects, too many to inspect.")


def _parts(item: Any) -> Iterator[tuple[str, object]]:
    """What an object refers to. A name that begins with a letter starts a new path, since it says enough."""
    if isinstance(item, dict):
        yield from ((f"[{key!r}]" if isinstance(key, str) else "[...]", part) for key, part in item.items())
    elif isinstance(item, list | tuple | set | frozenset):
        yield from ((f"[{index}]", part) for index, part in enumerate(item))
    elif isinstance(item, functools.partial):
        yield from ((f".{name}", getattr(item, name)) for name in ("func", "args", "keywords"))
    elif inspect.ismethod(item):
        yield from ((".__self__", item.__self__), (".__func__", item.__func__))
    elif inspect.isfunction(item):
        yield from ((f"The variable {name!r} of {item.__name__}()", part) for name, part in _variables(item))
    elif not isinstance(item, type):
        attributes = {**getattr(item, "__dict__", {}), **(getattr(item, "__pydantic_private__", None) or {})}
        yield from ((f".{name}", part) for name, part in attributes.items() if name not in _UNUSED)
        kind: Any = type(item)
        yield from ((f".{method.__name__}", method) for method in _own_methods(kind))


@functools.cache
def _own_methods(kind: type) -> list[Any]:
    """The methods that the application wrote for a class, such as a tool's `_run`."""
    bases = (each for each in kind.__mro__ if not _package_of(each).endswith("governed_memory"))
    methods = (each for base in bases for each in vars(base).values() if inspect.isfunction(each))
    return [each for each in methods if not each.__code__.co_filename.startswith(_library_folders())]


def _variables(function: Any) -> Iterator[tuple[str, object]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents
    yield from (("default", each) for each in function.__defaults__ or ())
    yield from (function.__kwdefaults__ or {}).items()
    if not code.co_filename.startswith(_library_folders()):
        yield from (
            (name, function.__globals__[name]) for name in _names(code) if name in function.__globals__
        )


def _names(code: Any) -> list[str]:
    """The global names that code uses, also in its comprehensions and inner functions."""
    return [
        *code.co_names,
        *(name for each in code.co_consts if inspect.iscode(each) for name in _names(each)),
    ]


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return ("<frozen ", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def _holder_kind(item: object) -> str | None:
    return next((kind for kind in _HOLDERS if _is_a(item, kind)), None)


def _wraps_a_holder(item: object) -> bool:
    is_wrapper = bool(_classes(item) & _WRAPPERS)
    return is_wrapper and any(_holder_kind(each) for _, each in _walk(item) if each is not item)


def _is_ours(item: object) -> bool:
    return any(name.partition(".")[0].endswith("governed_memory") for name in _classes(item))


def _is_a(item: object, name: str) -> bool:
    return name in _classes(item)


def _classes(item: object) -> frozenset[str]:
    # A chat history is made when its session begins, so until then only its class shows it.
    if isinstance(item, type) and _CHAT_HISTORY in _lineage_of(item) and not inspect.isabstract(item):
        return _lineage_of(item)
    kind: Any = type(item)
    return _lineage_of(kind)


@functools.cache
def _lineage_of(kind: type) -> frozenset[str]:
    """The package and name of a class and of each of its bases."""
    return frozenset(f"{_package_of(each)}.{each.__name__}" for each in kind.__mro__)


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
