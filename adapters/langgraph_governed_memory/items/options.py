"""A store's `index` and `ttl` configuration. Each key is honoured, or refused by name."""

from collections.abc import Mapping, Set
from datetime import timedelta
from typing import Any, Literal

from langchain_core.embeddings import Embeddings
from langgraph.store.base import IndexConfig, TTLConfig

from governed_memory import GovernedMemory, InvalidInput
from langgraph_governed_memory.items.values import WHOLE_VALUE

_MOST_MINUTES = 1_000 * 365 * 24 * 60


def indexed_fields(index: IndexConfig | Literal[False] | None, memory: GovernedMemory) -> list[str] | None:
    """None for a store with no index."""
    if index is False:
        return None
    config = _known({} if index is None else index, "index", {"fields", "embed", "dims"})
    if config.get("embed") is not None and config["embed"] != memory.embedder:
        raise InvalidInput(
            'index["embed"] is not this memory\'s embedder. Give it to GovernedMemory as embedder=.'
        )
    if config.get("dims") is not None and config["dims"] != _vector_size(memory.embedder):
        raise InvalidInput(
            'index["dims"] is not known to be the size of this memory\'s vectors. Leave it out: '
            "the embedder sets the size."
        )
    return checked_fields(config.get("fields") or [WHOLE_VALUE], 'index["fields"]')


def checked_fields(fields: object, argument: str) -> list[str]:
    if not isinstance(fields, list | tuple) or not all(isinstance(field, str) for field in fields):
        raise InvalidInput(f'{argument} must be a list of paths, such as ["content"].')
    return list(fields)


def checked_ttl_config(ttl: TTLConfig | None) -> TTLConfig | None:
    if ttl is None:
        return None
    config = _known(ttl, "ttl", {"default_ttl", "refresh_on_read", "omit_expired", "sweep_interval_minutes"})
    lifetime(config.get("default_ttl"), 'ttl["default_ttl"]')
    if not isinstance(config.get("refresh_on_read", True), bool):
        raise InvalidInput('ttl["refresh_on_read"] must be True or False.')
    if not config.get("omit_expired", True):
        raise InvalidInput('ttl["omit_expired"] cannot be False: an expired item is never returned.')
    return ttl.copy()


def lifetime(minutes: object, argument: str) -> timedelta | None:
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 <= minutes <= _MOST_MINUTES:
        raise InvalidInput(f"{argument} must be a number of minutes, from 0 to 1,000 years.")
    return timedelta(minutes=minutes)


def _known(config: object, argument: str, keys: Set[str]) -> Mapping[str, Any]:
    if not isinstance(config, Mapping):
        raise InvalidInput(f"{argument} must be a dict, not {type(config).__name__}.")
    if unknown := config.keys() - keys:
        raise InvalidInput(
            f"{argument} has no key {min(unknown, key=str)!r}. It takes {', '.join(sorted(keys))}."
        )
    return config


def _vector_size(embedder: object) -> int | None:
    """None for a sentence-transformers model, which would have to be loaded."""
    if isinstance(embedder, Embeddings):
        return len(embedder.embed_query("size"))
    if callable(embedder) and not hasattr(embedder, "encode"):
        return len(next(iter(embedder(["size"]))))
    return None
