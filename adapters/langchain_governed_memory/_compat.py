"""Every use of a private part of LangChain or LangGraph, and every method of theirs that is wrapped.

A release that lacks one of these parts raises `ImportError` with its name, so that nothing runs unguarded.
"""

import inspect
import sys
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig

# Given the arguments of a call by name, it returns the context in which the call runs.
Around = Callable[[Mapping[str, Any]], AbstractContextManager[object]]


def require(module: str, name: str) -> Any:
    """Return `name`, which may be dotted, from a framework's module."""
    try:
        # A framework's own deprecations mean nothing to an application that did not import the module.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError) as error:
        raise _missing(f"{module}.{name}") from error


def _missing(name: str) -> ImportError:
    return ImportError(
        f"governed-memory relies on {name}, which the installed release lacks. "
        "Install a release that has it, or upgrade governed-memory."
    )


ambient_config: ContextVar[RunnableConfig | None] = require(
    "langchain_core.runnables.config", "var_child_runnable_config"
)
RUNTIME_KEY: str = require("langgraph._internal._constants", "CONFIG_KEY_RUNTIME")
_SCRATCHPAD_KEY: str = require("langgraph._internal._constants", "CONFIG_KEY_SCRATCHPAD")
_CHECKPOINTER_KEY: str = require("langgraph._internal._constants", "CONFIG_KEY_CHECKPOINTER")
_CHECKPOINTS_KEY: str = require("langgraph._internal._constants", "CONFIG_KEY_CHECKPOINT_MAP")
_handled_error: ContextVar[tuple[object, ...]] = ContextVar("handled_error", default=())


def has_checkpointer(config: RunnableConfig) -> bool:
    return bool(config.get("configurable", {}).get(_CHECKPOINTER_KEY))


def attempt_of(config: RunnableConfig) -> object:
    """An object that is new for each attempt at a task, whose name stays the same on a retry or a resume."""
    scratchpad = config.get("configurable", {}).get(_SCRATCHPAD_KEY)
    return scratchpad and scratchpad.interrupt_counter


def step_of(config: RunnableConfig) -> tuple[str, ...] | None:
    """The checkpoints that a node runs from, which it shares with exactly the nodes that run beside it."""
    # The functional API's tasks share one too, but run one after another. Their paths end in True.
    if config.get("metadata", {}).get("langgraph_path", (True,))[-1] is True:
        return None
    return tuple(config.get("configurable", {}).get(_CHECKPOINTS_KEY, {}).values())


@dataclass(frozen=True)
class _Computed:
    """Stands in for a configure hook's context variable, on which LangChain only calls `get`."""

    get: Callable[[], BaseCallbackHandler | None]


def add_to_every_run(
    handler: Callable[[], BaseCallbackHandler | None], unless_it_has: type[BaseCallbackHandler] | None = None
) -> None:
    """Have LangChain call `handler` as each run starts, and add what it returns to that run's callbacks."""
    register = require("langchain_core.tracers.context", "register_configure_hook")
    register(_Computed(handler), True, unless_it_has)


def wrap_tool_execution(guards_in: Callable[[RunnableConfig], Iterable[Any]]) -> None:
    """Have every `ToolNode` run each call through the middleware that `guards_in` finds in its config.

    They go inside the node's own wrappers. A `wrap_tool_call` on the node would not do: with one, a node
    handles every exception, whatever types its `handle_tool_errors` names.
    """
    module = "langgraph.prebuilt.tool_node"
    node_class = require(module, "ToolNode")
    stock = require(module, "ToolNode._execute_tool_sync")
    async_stock = require(module, "ToolNode._execute_tool_async")

    def wrapped(method: Callable[..., Any], hook: str) -> Callable[..., Any]:
        @wraps(method)
        def execute(node: Any, request: Any, input_type: Any, config: RunnableConfig) -> Any:
            handler = partial(method, node, input_type=input_type, config=config)
            for guard in guards_in(config):
                handler = partial(getattr(guard, hook), handler=handler)
            return handler(request)

        return execute

    node_class._execute_tool_sync = wrapped(stock, "wrap_tool_call")
    node_class._execute_tool_async = wrapped(async_stock, "awrap_tool_call")


def wrap_method(module: str, name: str, around: Around) -> None:
    """Run every call of the method `name`, such as "Chain.invoke", inside `around`."""
    owner, _, attribute = name.rpartition(".")
    method = require(module, name)
    bind = inspect.signature(method).bind

    def call(*args: Any, **kwargs: Any) -> Any:
        with around(bind(*args, **kwargs).arguments):
            return method(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        with around(bind(*args, **kwargs).arguments):
            return await method(*args, **kwargs)

    wrapper = acall if inspect.iscoroutinefunction(method) else call
    setattr(require(module, owner), attribute, wraps(method)(wrapper))


def wrap_calls_that_drop_config(around: Around) -> None:
    """Wrap retrievers and legacy chains, which do not pass their config on to what they call."""
    classes = {"langchain_core.retrievers": "BaseRetriever"}
    if find_spec("langchain_classic"):
        classes["langchain_classic.chains.base"] = "Chain"
    for module, name in classes.items():
        wrap_method(module, f"{name}.invoke", around)
        wrap_method(module, f"{name}.ainvoke", around)


def note_handled_errors() -> None:
    """Let `is_handled_error` know a tool's status, which LangChain drops if the call has no id."""
    module = "langchain_core.tools.base"
    stock = require(module, "_format_output")
    bind = inspect.signature(stock).bind

    # A tool calls this just before its callbacks' `on_tool_end`, in the same context.
    @wraps(stock)
    def format_output(*args: Any, **kwargs: Any) -> Any:
        output = stock(*args, **kwargs)
        _handled_error.set((output,) if bind(*args, **kwargs).arguments["status"] == "error" else ())
        return output

    vars(import_module(module))["_format_output"] = format_output


def is_handled_error(output: object) -> bool:
    """In `on_tool_end`, whether `output` came from the tool's handler of tool or validation errors."""
    return any(output is each for each in _handled_error.get())


def cache_results_only_if(may_cache: Callable[[RunnableConfig], bool]) -> None:
    """Make LangGraph ask `may_cache`, with a task's config, before it caches that task's result."""
    require("langgraph.types", "PregelExecutableTask.cache_key")
    loop_class = require("langgraph.pregel._loop", "PregelLoop")
    stock = require("langgraph.pregel._loop", "PregelLoop.put_writes")

    # The sync and the async loop both call this, and then cache the result if the task has a key.
    @wraps(stock)
    def put_writes(loop: Any, task_id: str, *args: Any, **kwargs: Any) -> None:
        task = getattr(loop, "tasks", {}).get(task_id)
        if task and task.cache_key and not may_cache(task.config):
            object.__setattr__(task, "cache_key", None)
        stock(loop, task_id, *args, **kwargs)

    loop_class.put_writes = put_writes


def chroma_collection(store: object) -> Any:
    """The collection behind LangChain's `Chroma`. Anything else is returned as it is."""
    if not any(cls.__name__ == "Chroma" for cls in type(store).__mro__):
        return store
    if not hasattr(store, "_collection"):
        raise _missing("Chroma._collection")
    return store._collection


def store_and_saver(config: RunnableConfig) -> tuple[object, object]:
    """Return the store and the saver of the graph whose node has this config."""
    configurable = config.get("configurable", {})
    return getattr(configurable.get(RUNTIME_KEY), "store", None), configurable.get(_CHECKPOINTER_KEY)


def is_in_server() -> bool:
    """Whether this process is LangGraph's server."""
    return "langgraph_api.graph" in sys.modules


def server_user() -> Any:
    """Return the user of the request or run that LangGraph's server is handling, or None."""
    context = require("langgraph_api.utils", "get_auth_ctx")() if is_in_server() else None
    return context and context.user


def check_each_served_graph(check: Callable[[object, object, object], None]) -> None:
    """Have the server call `check(graph, store, saver)` as it starts or, for a factory, on each new graph."""
    module = "langgraph_api.graph"
    register, generate = require(module, "register_graph"), require(module, "_generate_graph")
    pregel, builder = require("langgraph.pregel", "Pregel"), require("langgraph.graph", "StateGraph")

    async def checked(graph: Any) -> None:
        if isinstance(graph, pregel | builder):
            store = await require("langgraph_api.store", "get_store")()
            saver = await require("langgraph_api._checkpointer", "get_checkpointer")()
            check(graph.compile() if isinstance(graph, builder) else graph, store, saver)

    async def register_graph(graph_id: str, graph: object, *args: Any, **kwargs: Any) -> None:
        await checked(graph)
        await register(graph_id, graph, *args, **kwargs)

    @asynccontextmanager
    async def generate_graph(value: object, graph_id: str, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with generate(value, graph_id, *args, **kwargs) as graph:
            if graph is not require(module, "GRAPHS").get(graph_id):
                await checked(graph)
            yield graph

    vars(import_module(module)).update(register_graph=register_graph, _generate_graph=generate_graph)


def before_prompt_is_extended(module: str, name: str, check: Callable[[Any, Any], None]) -> None:
    """Call `check(backend, state)` whenever deepagents' middleware `name` adds to a system prompt."""

    def around(arguments: Mapping[str, Any]) -> AbstractContextManager[object]:
        check(private(arguments["self"], "_backend"), arguments["request"].state)
        return nullcontext()

    wrap_method(module, f"{name}.modify_request", around)


def store_of_backend(backend: object) -> object:
    """Return the store that deepagents' `StoreBackend` uses here and now."""
    store = private(backend, "_get_store")()
    return getattr(store, "governed_in_run", lambda: None)() or store


def private(owner: object, name: str) -> Any:
    """Return an attribute of a framework's object or class."""
    if not hasattr(owner, name):
        raise _missing(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
    return getattr(owner, name)
