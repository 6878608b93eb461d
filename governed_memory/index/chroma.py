"""Chroma's copy of each large space's vectors. It only nominates candidates, so it may lag or fail."""

import logging
import threading
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from governed_memory.errors import InvalidInput
from governed_memory.index.space import Space, Vectors

logger = logging.getLogger("governed_memory")

_BATCH = 500
_ID_PAGE = 20_000
_RETRY_SECONDS = 5.0
_SPACE = {"hnsw:space": "ip"}


@dataclass
class _Copy:
    """`watermark`: every searchable record up to this position is in the collection."""

    space: Space
    collection: Any
    ids: set[str]
    watermark: int = 0
    removals: int = -1


class _InProcess:
    """A Chroma of our own. `EphemeralClient` is one for the process, and refuses a second set of settings."""

    def __init__(self) -> None:
        from chromadb.api import ServerAPI
        from chromadb.config import Settings, System

        engine = "chromadb.api.rust.RustBindingsAPI"
        self._system = System(
            Settings(anonymized_telemetry=False, is_persistent=False, chroma_api_impl=engine)
        )
        self._api = self._system.instance(ServerAPI)  # type: ignore[type-abstract]
        self._system.start()
        self.delete_collection = self._api.delete_collection

    def get_or_create_collection(self, name: str, metadata: dict[str, Any], embedding_function: None) -> Any:
        from chromadb.api.models.Collection import Collection

        model = self._api.get_or_create_collection(name, metadata=metadata)
        return Collection(self._api, model, embedding_function=embedding_function)

    def close(self) -> None:
        self._system.stop()


class ChromaMirror:
    def __init__(self, target: object) -> None:
        self._target = _checked_target(target)
        self._client: Any = None
        self._copies: dict[str, _Copy] = {}
        self._queue: dict[Space, bool] = {}
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._retry_at = 0.0
        self._closed = False

    def nearest(self, space: Space, query: Vectors, count: int) -> tuple[NDArray[np.int64], int] | None:
        """The positions of the nearest records, and the watermark. None while Chroma cannot answer."""
        copy = self._copies.get(space.id)
        if copy is None or copy.space is not space or not copy.watermark:
            return None
        watermark, expected = copy.watermark, min(count, len(copy.ids))
        try:
            (ids,) = copy.collection.query(query_embeddings=[query], n_results=count, include=[])["ids"]
            positions = np.array([_position(id) for id in ids], np.int64)
        except Exception as error:  # noqa: BLE001  Exact scoring gives the same answer.
            self._give_up(space, type(error).__name__)
            return None
        if len(ids) < expected and copy.collection.count() < len(copy.ids):
            self._give_up(space, "its collection lost vectors")
            return None
        return positions, watermark

    def follow(self, space: Space, newest: int, slack: int) -> None:
        """Have the copy catch up in the background, unless it is within `slack` changes."""
        copy = self._copies.get(space.id)
        if copy is not None and copy.space is space:
            behind = max(newest - copy.watermark, 0) + space.removals - copy.removals
            if behind <= slack:
                return
        if time.monotonic() >= self._retry_at:
            self._enqueue(space, keep=True)

    def forget(self, space: Space) -> None:
        if space.id in self._copies or space in self._queue:
            self._enqueue(space, keep=False)

    def wait(self) -> None:
        while worker := self._worker:
            worker.join()

    def close(self) -> None:
        self._closed = True
        self.wait()
        self._copies.clear()
        if self._client is not None and self._client is not self._target:
            self._client.close()
        self._client = None

    def _enqueue(self, space: Space, *, keep: bool) -> None:
        with self._lock:
            self._queue[space] = keep
            if self._worker is None and self._should_go_on():
                self._worker = threading.Thread(
                    target=self._work, name="governed-memory-chroma", daemon=False
                )
                self._worker.start()

    def _should_go_on(self) -> bool:
        # Not a daemon, which would be killed inside Chroma's native code; so it must notice the exit itself.
        return not self._closed and threading.main_thread().is_alive()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue or not self._should_go_on():
                    self._worker = None
                    return
                space = next(iter(self._queue))
                keep = self._queue.pop(space)
            try:
                if not keep:
                    self._drop(space)
                elif self._advance(space):
                    with self._lock:
                        self._queue.setdefault(space, True)
            except Exception as error:  # noqa: BLE001  Reported, and tried again by a later search.
                self._give_up(space, type(error).__name__)

    def _advance(self, space: Space) -> bool:
        """Copy one batch, so that a huge space delays neither others nor the exit. True if more is left."""
        copy = self._copies.get(space.id)
        if copy is None or copy.space is not space:
            copy = self._copies[space.id] = self._attach(space)
        if copy.removals != space.removals:
            self._remove_dead(copy)
        with space.lock:
            revision = space.revision
            records, rows = space.indexed_after(copy.watermark, _BATCH)
            vectors = space.vectors_at(rows)
        ids = [_chroma_id(*record) for record in records]
        if missing := [at for at, id in enumerate(ids) if id not in copy.ids]:
            copy.collection.upsert(ids=[ids[at] for at in missing], embeddings=vectors[missing])
            copy.ids.update(ids)
        more = len(records) == _BATCH
        copy.watermark = (
            records[-1][0] if more else max(revision, copy.watermark, *(at for at, _ in records[-1:]))
        )
        return more

    def _attach(self, space: Space) -> _Copy:
        self._client = self._client or _connect(self._target)
        collection = self._client.get_or_create_collection(
            _name(space), metadata=_SPACE, embedding_function=None
        )
        ids: list[str] = []
        while page := collection.get(include=[], limit=_ID_PAGE, offset=len(ids))["ids"]:
            ids += page
        return _Copy(space, collection, set(ids))

    def _remove_dead(self, copy: _Copy) -> None:
        with copy.space.lock:
            revision, copy.removals = copy.space.revision, copy.space.removals
            records, _ = copy.space.indexed_after(0)
        # On a shared server, later positions are another process's, which is ahead of this one.
        absent = copy.ids.difference(_chroma_id(*record) for record in records)
        dead = [id for id in absent if _position(id) <= revision]
        copy.ids.difference_update(dead)
        for start in range(0, len(dead), _BATCH):
            copy.collection.delete(ids=dead[start : start + _BATCH])

    def _drop(self, space: Space) -> None:
        if space.id in self._copies and self._copies[space.id].space is space:
            del self._copies[space.id]
            if self._target is None:
                self._client.delete_collection(_name(space))

    def _give_up(self, space: Space, cause: str) -> None:
        self._copies.pop(space.id, None)
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        logger.warning("Chroma failed (%s). Searches are scored exactly until it has caught up.", cause)


def _checked_target(target: object) -> object:
    if target is None or hasattr(target, "get_or_create_collection"):
        return target
    if isinstance(target, str) and urlsplit(target).scheme in ("http", "https") and urlsplit(target).hostname:
        return target
    raise InvalidInput('chroma= takes a server\'s URL, such as "http://127.0.0.1:8000", or a Chroma client.')


def _connect(target: object) -> Any:
    if not isinstance(target, str):
        return target or _InProcess()
    import chromadb
    from chromadb.config import Settings

    url = urlsplit(target)
    settings = Settings(anonymized_telemetry=False)
    port = url.port or (443 if url.scheme == "https" else 80)
    return chromadb.HttpClient(target, port=port, ssl=url.scheme == "https", settings=settings)


def _name(space: Space) -> str:
    return f"governed-{space.id}"


def _chroma_id(position: int, record: str) -> str:
    return f"{position}-{record}"


def _position(chroma_id: str) -> int:
    return int(chroma_id.partition("-")[0])
