"""The part of a graph's cache that governed runs use."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.cache.base import BaseCache, FullKey, Namespace

_PREFIX = "governed:"


class SeparateCache(BaseCache[Any]):
    """Keeps its entries in `cache` under keys of its own.

    An entry that an ungoverned run left there may hold a tool's output, and a hit would skip the guard.
    """

    def __init__(self, cache: BaseCache[Any]) -> None:
        super().__init__(serde=cache.serde)
        self._cache = cache

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return _unprefixed(self._cache.get([*map(_prefixed, keys)]))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return _unprefixed(await self._cache.aget([*map(_prefixed, keys)]))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        self._cache.set({_prefixed(key): entry for key, entry in pairs.items()})

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        await self._cache.aset({_prefixed(key): entry for key, entry in pairs.items()})

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._cache.clear(namespaces)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._cache.aclear(namespaces)


def _prefixed(key: FullKey) -> FullKey:
    namespace, name = key
    return namespace, _PREFIX + name


def _unprefixed(found: Mapping[FullKey, Any]) -> dict[FullKey, Any]:
    return {(namespace, name.removeprefix(_PREFIX)): value for (namespace, name), value in found.items()}
