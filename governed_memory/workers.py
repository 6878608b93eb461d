"""The one way in which async code calls the library: the sync code runs in a worker thread."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

from governed_memory.ledger.forks import Process, this_process

_THREADS_PER_TENANT = 32
P = ParamSpec("P")
R = TypeVar("R")


async def in_thread(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `function` in a worker thread, with the caller's context variables.

    The threads are the library's own, so they neither wait for the application's nor use them up. A call on
    a conversation has its tenant's, so that one tenant's waiting calls delay no other's.
    """
    owner = getattr(function, "__self__", args[0] if args else None)
    tenant = getattr(getattr(getattr(owner, "_caller", None), "principal", None), "tenant", None)
    workers = _workers(this_process(), tenant if isinstance(tenant, str) else "")
    work = partial(function, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(workers, copy_context().run, work)


def async_twin(method: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Make the async version of a method or a function: `asearch = async_twin(search)`.

    If a subclass overrides the method, the async version calls the override.
    """
    scope = method.__qualname__.rpartition(".")[0]
    is_method = bool(scope) and not scope.endswith("<locals>") and not hasattr(method, "__self__")

    @wraps(method)
    async def call(*args: Any, **kwargs: Any) -> R:
        if is_method:
            bound: Callable[..., R] = getattr(args[0], method.__name__)
            return await in_thread(bound, *args[1:], **kwargs)
        return await in_thread(method, *args, **kwargs)

    if not is_method:
        call.__name__ = call.__qualname__ = f"a{method.__name__}"
    return call


def background(tenant: str) -> ThreadPoolExecutor:
    """Threads for the work that no call is waiting for."""
    return _workers(this_process(), tenant, in_background=True)


@lru_cache(maxsize=32)
def _workers(process: Process, tenant: str, *, in_background: bool = False) -> ThreadPoolExecutor:
    """One pool for each set of arguments. A pool that drops out of the cache finishes its work."""
    return ThreadPoolExecutor(_THREADS_PER_TENANT, "governed-memory")
