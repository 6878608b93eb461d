"""Async twins: the logic is written once, and runs in a worker thread with the caller's context."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from governed_memory.ledger.forks import Process, this_process

_THREADS_PER_TENANT = 32

Self = TypeVar("Self")
P = ParamSpec("P")
R = TypeVar("R")


def async_twin(
    method: Callable[Concatenate[Self, P], R],
) -> Callable[Concatenate[Self, P], Coroutine[Any, Any, R]]:
    """`asearch = async_twin(search)`, in a class body. A subclass's override of `search` is honoured."""

    @wraps(method)
    async def twin(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        caller = getattr(self, "_caller", None)
        tenant = getattr(getattr(caller, "principal", None), "tenant", None)
        workers = _workers(this_process(), tenant) if isinstance(tenant, str) else None
        work = partial(copy_context().run, getattr(self, method.__name__), *args, **kwargs)
        result: R = await asyncio.get_running_loop().run_in_executor(workers, work)
        return result

    return twin


@lru_cache(maxsize=16)
def _workers(process: Process, tenant: str) -> ThreadPoolExecutor:
    """One tenant's waiting calls would fill the loop's own few threads. An evicted pool finishes its work."""
    return ThreadPoolExecutor(_THREADS_PER_TENANT, "governed-memory")
