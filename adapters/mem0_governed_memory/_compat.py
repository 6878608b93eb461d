"""Every use of mem0ai's own code. It is imported only on demand, because importing it writes a file."""

import os
import sys
from collections.abc import Hashable
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, cast

from governed_memory import GovernedMemoryError, InvalidInput


def llm(provider: str, config: dict[str, Any]) -> object:
    """Make one of Mem0's language model providers."""
    return _create("LlmFactory", provider, config)


def default_llm() -> object:
    """Make the model that Mem0 uses with no `llm` section, or return None if it has no API key."""
    return llm("openai", {}) if any(map(os.environ.get, ("OPENAI_API_KEY", "OPENROUTER_API_KEY"))) else None


class Embedder:
    """One of Mem0's embedding providers, with the methods that `GovernedMemory` calls."""

    def __init__(self, provider: str, config: dict[str, Any]) -> None:
        embedder = _create("EmbedderFactory", provider, config, None)
        self._embed, self._embed_batch = _part(embedder, "embed"), _part(embedder, "embed_batch")
        # The ledger records this name, so it must be the same in every process.
        self.name = f"mem0:{provider}:{_model_name(_part(embedder, 'config.model'))}"

    def embed_documents(self, texts: list[str]) -> object:
        return self._embed_batch(texts, "add")

    def embed_query(self, text: str) -> object:
        return self._embed(text, "search")


def vector_store(old: object) -> Any:
    """Return the vector store of a `mem0.Memory` or `AsyncMemory`."""
    if (store := getattr(old, "vector_store", None)) is None:
        raise InvalidInput(f"old must be a mem0.Memory, or (id, payload) pairs, not {type(old).__name__}.")
    return store


def chroma_collection(store: object) -> Any:
    """Return the Chroma collection behind a vector store, or None for a store of another kind."""
    return _part(store, "collection") if _is_kind(store, "chroma") else None


def qdrant_collection(store: object) -> tuple[Any, str] | None:
    """Return the Qdrant client and collection behind a vector store, or None for another kind."""
    return (_part(store, "client"), _part(store, "collection_name")) if _is_kind(store, "qdrant") else None


def list_rows(store: object, most: int) -> list[tuple[object, Any]]:
    """Return up to `most` (id, payload) pairs of any vector store."""
    answer = _part(store, "list")(filters=None, top_k=most) or []
    # Some stores wrap the list in another.
    rows = answer[0] if answer and isinstance(answer[0], list | tuple) else answer
    return [(_part(row, "id"), _part(row, "payload")) for row in rows]


def validation_error(code: str, message: str) -> Exception:
    """Return an `InvalidInput` that code written for Mem0 catches as its `ValidationError`."""
    return as_mem0_error(InvalidInput, "ValidationError", code, message)


def as_mem0_error(ours: type[GovernedMemoryError], theirs: str, code: str, message: str) -> Exception:
    """Return an error of our type that is also of Mem0's, if the application has imported Mem0's errors."""
    if (module := sys.modules.get("mem0.exceptions")) is None:
        return ours(message)
    return _subclass(_part(module, theirs), cast(Hashable, ours))(message, code)


@cache
def _subclass(theirs: type[Exception], ours: type[Exception]) -> type[Exception]:
    return type(theirs.__name__, (theirs, ours), {"__module__": __name__})


def _create(name: str, provider: str, *arguments: object) -> object:
    try:
        module = import_module("mem0.utils.factory")
    except ImportError as error:
        if "mem0" in sys.modules:
            raise _unsupported("mem0.utils.factory") from error
        raise InvalidInput(
            'Naming a provider needs an extra. In a clone of governed-memory, run: pip install ".[mem0]"'
        ) from error
    create = _part(module, f"{name}.create")
    try:
        return create(provider, *arguments)
    except Exception as error:
        # Each provider's SDK has errors of its own, whose messages may quote a key.
        raise InvalidInput(
            f"Mem0's provider {provider!r} could not be made ({type(error).__name__}). "
            "Check its name, its package and its API key."
        ) from error


def _is_kind(store: object, kind: str) -> bool:
    return any(cls.__module__ == f"mem0.vector_stores.{kind}" for cls in type(store).__mro__)


def _model_name(model: object) -> str:
    """Name a model. That of the `langchain` provider is an object, whose class may serve many models."""
    if isinstance(model, str):
        return model
    names = (getattr(model, attribute, None) for attribute in ("model_name", "model", "model_id"))
    return ":".join([type(model).__name__, *[name for name in names if isinstance(name, str) and name][:1]])


def _part(owner: object, path: str) -> Any:
    try:
        return attrgetter(path)(owner)
    except AttributeError as error:
        raise _unsupported(f"{getattr(owner, '__name__', type(owner).__name__)}.{path}") from error


def _unsupported(part: str) -> ImportError:
    return ImportError(f"This version of mem0ai has no {part}, which is needed. Install mem0ai 2.2.1.")
