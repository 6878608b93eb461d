"""`AsyncMemory`: `Memory`, run in a worker thread with the caller's context."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from governed_memory import GovernedMemory
from governed_memory.adapting import PrincipalSource, async_twin
from mem0_governed_memory.memory import Memory

P = ParamSpec("P")
R = TypeVar("R")


def _awaitable(
    method: Callable[Concatenate[Memory, P], R],
) -> Callable[Concatenate["AsyncMemory", P], Coroutine[Any, Any, R]]:
    twin = async_twin(method)

    @wraps(method)
    async def call(self: "AsyncMemory", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await twin(self._sync, *args, **kwargs)

    return call


class AsyncMemory:
    """A stand-in for `mem0.AsyncMemory`, with the arguments of `Memory`."""

    def __init__(
        self,
        config: object = None,
        *,
        memory: GovernedMemory | None = None,
        tenant: str | None = None,
        llm: object = None,
        principal: PrincipalSource | None = None,
        reconcile: bool | None = None,
    ) -> None:
        self._sync = Memory(
            config, memory=memory, tenant=tenant, llm=llm, principal=principal, reconcile=reconcile
        )
        self.memory = self._sync.memory

    @classmethod
    def from_config(cls, config_dict: Mapping[str, Any]) -> Self:
        return cls(config_dict)

    add = _awaitable(Memory.add)
    search = _awaitable(Memory.search)
    get_all = _awaitable(Memory.get_all)
    get = _awaitable(Memory.get)
    update = _awaitable(Memory.update)
    delete = _awaitable(Memory.delete)
    history = _awaitable(Memory.history)
    delete_all = _awaitable(Memory.delete_all)
    reset = _awaitable(Memory.reset)
    chat = _awaitable(Memory.chat)

    def close(self) -> None:
        self._sync.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
