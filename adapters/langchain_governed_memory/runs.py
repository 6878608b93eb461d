"""Finding the LangChain run that a call belongs to.

A config names only its immediate parent run, and a nested agent with a thread of its own starts from an
empty `configurable`. So two inert callback handlers ride along with every run, through LangChain's configure
hooks: one marks the top-level run, the other remembers the configs that a call is nested in.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.types import Command

from governed_memory import GovernedMemory, Principal
from governed_memory.adapting import CallSite, PrincipalSource, Run, ToolCall, checked_memory
from langchain_governed_memory import _compat, deep_agents, server
from langchain_governed_memory._compat import RUNTIME_KEY as RUNTIME_KEY
from langchain_governed_memory._compat import ambient_config
from langchain_governed_memory.messages import input_messages, pending_calls
from langchain_governed_memory.parts import parts_of

Handler = TypeVar("Handler", bound=BaseCallbackHandler)

# Where a checkpointer, which is called before any handler exists, leaves the run that it saw begin.
# With this prefix LangGraph keeps the key out of metadata, traces and streams.
RUN_KEY = "__pregel_governed_run"
_TASK = "langgraph_checkpoint_ns"


class _Inert(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_retry = ignore_chain = ignore_agent = True
    ignore_retriever = ignore_chat_model = ignore_custom_event = True


class RunMarker(_Inert):
    """Lives as long as one top-level run.

    Attributes:
        given: The input of the top-level run.
        input: The messages in it, unless they are declared as outside text.
        notes: What the guard keeps for the length of the run.
        guarded: The guards that watch each graph as its middleware.
        callers: The ids of the tools and nodes that have called a memory.
        used_memory: Whether anything in the run has called a memory or its guard.
        unlabelled: The files that deepagents has put in a prompt, by its middleware's name and their repr.
        chosen: The tool calls in each node's input. They were chosen before anything in its step ran.
        tools: For a tool's run, and for the chains and retrievers inside it, the id of that run.
    """

    ignore_chain = ignore_agent = ignore_retriever = False

    def __init__(self) -> None:
        self.run = Run()
        self.given: object = None
        self.input: list[BaseMessage] = []
        self._has_started = False
        self.notes: dict[Hashable, Any] = {}
        self.guarded: dict[Hashable, set[Guarding]] = {}
        self.callers: set[object] = set()
        self.used_memory = False
        self.unlabelled: dict[tuple[str, str], object] = {}
        self.chosen: dict[object, list[ToolCall]] = {}
        self.tools: dict[UUID | None, UUID] = {}
        self._answers: list[object] = []

    def on_tool_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self.tools[run_id] = run_id

    def on_retriever_start(self, *args: Any, **kwargs: Any) -> None:
        self._follow_tool(**kwargs)

    def on_chain_start(self, serialized: dict[str, Any], inputs: object, **kwargs: Any) -> None:
        self._follow_tool(**kwargs)
        is_node = any(tag.startswith("graph:step:") for tag in kwargs.get("tags") or ())
        if is_node and (calls := pending_calls(inputs)):
            self.chosen[kwargs["metadata"].get(_TASK)] = calls
        if not self._has_started:
            self._has_started = True
            # If a run has a parent, its input may be a model's words.
            self.given = None if kwargs.get("parent_run_id") else inputs
            self.input = input_messages(self.given)
        if isinstance(inputs, Command) and inputs.resume is not None:
            by_interrupt = inputs.resume.values() if isinstance(inputs.resume, Mapping) else ()
            self._answers += [inputs.resume, *by_interrupt]

    def was_resumed_with(self, answer: object) -> bool:
        """False for an earlier run's answer, which LangGraph loads from the checkpoint and delivers again."""
        return any(answer is given for given in self._answers)

    def _follow_tool(self, run_id: UUID, parent_run_id: UUID | None = None, **_: Any) -> None:
        if tool := self.tools.get(parent_run_id):
            self.tools[run_id] = tool


class Guarding(BaseCallbackHandler):
    """A handler that guards tools on behalf of a memory."""

    _memory: GovernedMemory
    _principal: PrincipalSource | None


class _Enclosure(_Inert):
    def __init__(self, config: RunnableConfig, outer: "_Enclosure | None") -> None:
        self.config = config
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0


@dataclass
class Passed:
    """A call that does not make its config ambient, such as a retriever's.

    Attributes:
        ambient: The config that was ambient when the call began.
        runnable: What was called.
        used_memory: Whether anything in the call has called a memory.
    """

    config: RunnableConfig
    ambient: RunnableConfig | None
    runnable: object
    used_memory: bool = False


# Innermost first.
_passed: ContextVar[tuple[Passed, ...]] = ContextVar("passed", default=())

_reads_nothing: ContextVar[bool] = ContextVar("reads_nothing", default=False)

# The guard that middleware lends to whatever its tool calls.
lent_guard: ContextVar[Guarding | None] = ContextVar("lent_guard", default=None)


def connect(memory: GovernedMemory) -> None:
    """Let every adapter of `memory` find the running LangChain or LangGraph conversation."""
    checked_memory(memory).add_site_finder(current_site)
    memory.add_call_listener(_note_use)
    _install_hooks()
    if _compat.is_in_server():
        _check_served_graphs()


def current_site() -> CallSite | None:
    ambient, passed = ambient_config.get(), _passed.get()
    configs = [each.config for each in passed if each.ambient is ambient] + ([ambient] if ambient else [])
    if not configs and not passed:
        caller = server.authenticated()
        return CallSite(principal=caller, config={"configurable": {}}) if caller else None
    further_out = [each.config for each in passed if each.ambient is not ambient]
    configs += [*_outwards(_innermost(ambient) or _innermost(next(iter(configs), None))), *further_out]
    if not _reads_nothing.get():
        markers = filter(None, (handler_of(config, RunMarker) for config in configs))
        users: list[RunMarker | Passed] = [*markers, *passed]
        for user in users:
            user.used_memory = True
    if ambient:
        marker_of(ambient).callers.add(getattr(ambient.get("callbacks"), "parent_run_id", None))
    return _nested(configs)


def _note_use() -> None:
    """Keep the running graph from caching, also after a call on a conversation that no adapter opened."""
    if not _reads_nothing.get() and (marker := handler_of(ambient_config.get(), RunMarker)):
        marker.used_memory = True


def site_of(config: RunnableConfig) -> CallSite:
    """For `site=`: the place that `config` describes, without what `current_site` finds around it."""
    found_anyway = _innermost(ambient_config.get())
    return _nested([config, *_outwards(None if found_anyway else _innermost(config))])


def _nested(configs: list[RunnableConfig]) -> CallSite:
    """The first config's place, within the others'."""
    nearest = (configs[0], ambient_config.get() or {})
    marker = handler_of(nearest[0], RunMarker) or handler_of(nearest[1], RunMarker)
    started = (each.get("configurable", {}).get(RUN_KEY) for each in nearest)
    run = next(filter(None, started), marker.run if marker else None)
    site = _named_by_metadata(configs, run)
    for each in reversed(configs):
        site = CallSite(
            run=run,
            principal=_principal(each),
            thread=thread_of(each),
            config=each,
            guarded_by=_guards(each, marker),
            outer=site,
        )
    return cast(CallSite, site)


@contextmanager
def passing(config: RunnableConfig | None, runnable: object = None) -> Iterator[None]:
    """Let `current_site` find `config` during a call that does not make it ambient."""
    ambient, outer = ambient_config.get(), _passed.get()
    if outer and outer[0].ambient is ambient and not ensure_config(config)["configurable"]:
        # A wrapping retriever gives its inner one only callbacks.
        config = {**(config or {}), "configurable": outer[0].config["configurable"]}
    token = _passed.set((Passed(ensure_config(config), ambient, runnable), *outer))
    try:
        yield
    finally:
        _passed.reset(token)


def passed_calls() -> tuple[Passed, ...]:
    """The calls that `passing` is running here, innermost first."""
    return _passed.get()


@contextmanager
def reading_nothing() -> Iterator[None]:
    """For calls to a memory that bring nothing into the run, so that its nodes may still be cached."""
    token = _reads_nothing.set(True)
    try:
        yield
    finally:
        _reads_nothing.reset(token)


def as_one_run(config: RunnableConfig | None) -> AbstractContextManager[None]:
    """`passing`, for something that starts no run: what it reads must mark what it then writes."""
    config = ensure_config(config)
    config["configurable"][RUN_KEY] = site_of(config).run or Run()
    return passing(config)


def handlers_of(config: RunnableConfig | None, kind: type[Handler]) -> list[Handler]:
    callbacks = config.get("callbacks") if config else None
    handlers = callbacks if isinstance(callbacks, list) else callbacks.handlers if callbacks else []
    return [handler for handler in handlers if isinstance(handler, kind)]


def handler_of(config: RunnableConfig | None, kind: type[Handler]) -> Handler | None:
    return next(iter(handlers_of(config, kind)), None)


def marker_of(config: RunnableConfig | None) -> RunMarker:
    return handler_of(config, RunMarker) or _marker_for_new_run()


def chosen_with(config: RunnableConfig, call: ToolCall) -> list[ToolCall]:
    """All the calls in the running node's input, if `call` is one of them."""
    chosen = marker_of(config).chosen.get(config.get("metadata", {}).get(_TASK), [])
    return chosen if call in chosen else []


def configs_around(config: RunnableConfig) -> list[RunnableConfig]:
    """A config, and those of the runs that it is nested in."""
    return [config, *_outwards(_innermost(config))]


def task_of(config: RunnableConfig) -> tuple[str | None, str]:
    """Names one execution of one LangGraph node, the same after a resume."""
    return thread_of(config), config.get("configurable", {}).get("checkpoint_ns", "")


def graph_of(config: RunnableConfig) -> tuple[str | None, str]:
    thread, task = task_of(config)
    return thread, task.rpartition("|")[0]


def thread_of(config: RunnableConfig) -> str | None:
    thread = config.get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def from_context(config: RunnableConfig, name: str) -> Any:
    """A field of LangGraph's `context=`, which may be a dict or any object."""
    context = _context(config)
    return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)


def _guards(config: RunnableConfig, marker: RunMarker | None) -> dict[GovernedMemory, PrincipalSource | None]:
    watching = tuple(marker.guarded.get(graph_of(config), ())) if marker else ()
    guards = filter(None, (lent_guard.get(), *watching, *handlers_of(config, Guarding)))
    # Where one memory has several guards here, one that knows the caller counts.
    return {
        guard._memory: guard._principal for guard in sorted(guards, key=lambda guard: bool(guard._principal))
    }


def _context(config: RunnableConfig) -> Any:
    return getattr(config.get("configurable", {}).get(RUNTIME_KEY), "context", None)


def _principal(config: RunnableConfig) -> Principal | None:
    stated: Principal | None = config.get("configurable", {}).get("principal")
    on_context = (_context(config), from_context(config, "principal"))
    return server.caller(stated or next((each for each in on_context if isinstance(each, Principal)), None))


def _named_by_metadata(configs: list[RunnableConfig], run: Run | None) -> CallSite | None:
    """The outer thread, from metadata, which is all that a config keeps of it across a thread pool."""
    outer = configs[0].get("metadata", {}).get("thread_id")
    threads = [thread_of(config) for config in configs]
    if outer is None or threads[0] is None or str(outer) in threads:
        return None
    return CallSite(run=run, thread=str(outer), config={"configurable": {}})


def _innermost(config: RunnableConfig | None) -> _Enclosure | None:
    return max(handlers_of(config, _Enclosure), key=lambda enclosure: enclosure.depth, default=None)


def _outwards(enclosure: _Enclosure | None) -> Iterator[RunnableConfig]:
    while enclosure:
        yield enclosure.config
        enclosure = enclosure.outer


def _note_prompt_text(middleware: str, text: object) -> None:
    marker_of(ambient_config.get()).unlabelled[middleware, repr(text)] = text


def _marker_for_new_run() -> RunMarker:
    deep_agents.watch_prompts(_note_prompt_text)
    return handler_of(ambient_config.get(), RunMarker) or RunMarker()


def _enclosure_for_new_run() -> _Enclosure | None:
    ambient = ambient_config.get()
    if not ambient:
        return None
    known = _innermost(ambient)
    if known and (thread_of(known.config), _principal(known.config)) == (
        thread_of(ambient),
        _principal(ambient),
    ):
        return known
    return _Enclosure(ambient, known)


def _guard_for_new_run() -> Guarding | None:
    """The guard around this run, which must stay even if a nested call passes callbacks of its own."""
    return lent_guard.get() or handler_of(ambient_config.get(), Guarding)


def _may_cache(config: RunnableConfig) -> bool:
    """Nothing is cached once a run has used a memory: a hit would pass no gate, and carry no label."""
    marker = handler_of(config, RunMarker)
    return marker is not None and not marker.used_memory


@cache
def _install_hooks() -> None:
    _compat.wrap_calls_that_drop_config(lambda arguments: passing(arguments.get("config"), arguments["self"]))
    _compat.cache_results_only_if(_may_cache)
    _compat.note_handled_errors()
    _compat.add_to_every_run(_marker_for_new_run, unless_it_has=RunMarker)
    _compat.add_to_every_run(_enclosure_for_new_run)
    _compat.add_to_every_run(_guard_for_new_run)


@cache
def _check_served_graphs() -> None:
    def check(graph: Any, store: object, saver: object) -> None:
        guards = handlers_of(graph.config, Guarding) or [
            p for p in parts_of(graph) if isinstance(p, Guarding)
        ]
        server.require_governed_graph({guard._memory for guard in guards}, store, saver)

    _compat.check_each_served_graph(check)
