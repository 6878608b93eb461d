"""`GovernedByteStore`: LangChain's key-value store, as for the parents of a `ParentDocumentRetriever`.

The stored format: a record's kind is "bytes", its metadata holds the value, and its text is a rendering for
the scanner and for reviewers.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.stores import BaseStore, ByteStore

from governed_memory import Conversation, GovernedMemory, InvalidInput, Record
from governed_memory.adapting import PrincipalSource, strings_in
from langchain_governed_memory.retrievers import ADAPTER, _GuardedRetriever
from langchain_governed_memory.runs import connect, passed_calls

_KIND = "bytes"


class GovernedByteStore(ByteStore):
    """Each value is a record that no search finds. One that the caller may not read looks absent.

    The arguments are `GovernedVectorStore`'s. Give both the same `source` and `audience`.
    """

    def __init__(
        self,
        memory: GovernedMemory,
        *,
        source: str | None = None,
        audience: str | None = None,
        purposes: Iterable[str] | None = None,
        principal: PrincipalSource | None = None,
        namespace: str | Sequence[str] = "byte store",
    ) -> None:
        connect(memory)
        self.memory = memory
        self._source = source
        self._audience = audience or "user"
        self._purposes = purposes if purposes is None or isinstance(purposes, str) else tuple(purposes)
        self._principal = principal
        self._namespace = (namespace,) if isinstance(namespace, str) else tuple(namespace)

    def mget(self, keys: Sequence[str]) -> list[bytes | None]:
        records = self._conversation().get_many(map(self._address, keys)) if keys else []
        return [_value_of(record) if record and record.kind == _KIND else None for record in records]

    def mset(self, key_value_pairs: Sequence[tuple[str, bytes]]) -> None:
        items = [self._address(key) | _as_write(value) for key, value in dict(key_value_pairs).items()]
        self._conversation().write_many(
            items, source=self._source or "unguarded", purposes=self._purposes, kind=_KIND, index=False
        )

    def mdelete(self, keys: Sequence[str]) -> None:
        self._conversation().delete_many(map(self._address, keys), source=self._source)

    def yield_keys(self, *, prefix: str | None = None) -> Iterator[str]:
        """Yield the keys of the values that the caller may read. All of those count as read."""
        records = self._conversation().list(audience=self._audience, namespace=self._namespace.__eq__)
        keys = (record.key for record in records if record.kind == _KIND)
        return (key for key in keys if key and key.startswith(prefix or ""))

    def _conversation(self) -> Conversation:
        return self.memory.current_conversation(self._principal, adapter=ADAPTER)

    def _address(self, key: str) -> dict[str, Any]:
        return {"key": key, "audience": self._audience, "namespace": self._namespace}


def require_governed_parents(chunks: object) -> None:
    """Refuse a running retriever that would swap what it finds in `chunks` for ungated parents."""
    running = [each.runnable for each in passed_calls()]
    if not running or any(isinstance(each, _GuardedRetriever) for each in running):
        return
    docstore = getattr(running[0], "docstore", None)
    if docstore is None or getattr(running[0], "vectorstore", None) is not chunks:
        return
    # A retriever wraps its `byte_store=` in a docstore.
    if not isinstance(parents := getattr(docstore, "store", None), GovernedByteStore):
        kind = type(parents if isinstance(parents, BaseStore) else docstore).__name__
        raise InvalidInput(
            f"This {type(running[0]).__name__} takes its documents from a {kind}, where they pass no gate. "
            "Give it byte_store=GovernedByteStore(memory), or wrap it in guard_retriever."
        )


def _as_write(value: object) -> dict[str, Any]:
    if not isinstance(value, bytes):
        raise InvalidInput(
            f"A value must be bytes, not {type(value).__name__}. Give a retriever this store as byte_store=."
        )
    text = value.decode(errors="ignore")
    metadata = {"utf8": text} if text.encode() == value else {"base64": b64encode(value).decode()}
    # A docstore's values are JSON, whose escapes would hide words from the scanner.
    with suppress(ValueError, RecursionError):
        text = "\n".join(strings_in(json.loads(text)))
    return {"text": text.strip() or "(no text)", "metadata": metadata}


def _value_of(record: Record) -> bytes:
    stored = record.metadata
    return b64decode(stored["base64"]) if "base64" in stored else str(stored["utf8"]).encode()
