"""Every use of a private part of LangChain or LangGraph, and every method of theirs that is wrapped.

A release that lacks one of these parts raises `ImportError` with its name, so that nothing runs unguarded.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import reduce, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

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
        raise ImportError(
            f"governed-memory relies on {module}.{name}, which the installed release lacks. "
            "Install a release that has it, or upgrade governed-memory."
        ) from error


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
