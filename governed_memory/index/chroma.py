"""Chroma's copy of each large space's vectors. It only nominates candidates, so it may lag or fail."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from governed_memory.errors import StorageError
from governed_memory.index.chroma_client import Client, outlives_process
from governed_memory.index.space import Space, generation_of
from governed_memory.index.view import Vectors, View

logger = logging.getLogger("governed_memory")

# The most that Chroma Cloud takes in one write, or gives in one result.
_BATCH = 300
_RETRY_SECONDS = 5.0
_TIMEOUT_SECONDS = 5.0
_SPACE = {"hnsw:space": "ip"}
# An empty collection. Its id identifies the Chroma, whatever URL or client reaches it.
_MARKER = "governed-memory"


@dataclass
class _Copy:
    """A space's collection. It has every searchable record up to the position `watermark`."""

    space: Space
    collection: Any
    ids: set[str]
    watermark: int = 0
    removals: int = -1
    newest: str = ""


class ChromaMirror:
    """Keeps Chroma's collections in step with the cached spaces.

    `before_copy` is called with a space and an outside Chroma's id, before any of its vectors go there.
    """

    def __init__(self, target: object, before_copy: Callable[[Space, str], None]) -> None:
        self._target = target
        self._before_copy = before_copy
        self._client: Any = None
        self._copies: dict[str, _Copy] = {}
        # False once the cache has let a space go, so that a search in flight cannot bring it back.
        self._wanted: WeakKeyDictionary[Space, bool] = WeakKeyDictionary()
        self._queue: dict[Space, None] = {}
        self._lock = threading.Lock()
        # Held for each batch, so that none that was read before an erasure is sent after it.
        self._changing = threading.Lock()
        self._worker: threading.Thread | None = None
        self._retry_at = 0.0
        self._closed = False

    def nearest(self, view: View, query: Vectors, count: int) -> tuple[NDArray[np.int64], int] | None:
        """The positions of the nearest records, and the watermark. None if Chroma cannot answer."""
        space = view.space
        copy = self._copies.get(space.id)
        if copy is None or copy.space is not space or not copy.watermark or count > _BATCH:
            return None
        watermark, expected = copy.watermark, min(count, len(copy.ids))
        try:
            if self._target is not None and (copied := int(view.positions.searchsorted(watermark, "right"))):
                _require_held(copy, _chroma_id(int(view.positions[copied - 1]), view.id(copied - 1)))
            (ids,) = copy.collection.query(query_embeddings=[query], n_results=count, include=[])["ids"]
            positions = np.array([_position(id) for id in ids], np.int64)
            if len(ids) < expected:
                _require_whole(copy)
        except Exception as error:  # noqa: BLE001  Exact scoring gives the same answer.
            self._give_up(space, error)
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
            self.load(space)

    def load(self, space: Space) -> None:
        """Have the copy catch up in the background, even just after a failure."""
        with self._lock:
            if self._wanted.setdefault(space, True):
                self._enqueue(space)

    def follows(self, space: Space) -> bool:
        return self._wanted.get(space, False)

    def lag(self, space: Space) -> int:
        if not self.follows(space):
            return 0
        copy = self._copies.get(space.id)
        with space.lock:
            records, _ = space.indexed_after(copy.watermark if copy and copy.space is space else 0)
        return len(records)

    def forget(self, space: Space) -> None:
        with self._lock:
            followed, self._wanted[space] = self.follows(space), False
            if followed:
                self._enqueue(space)

    def erase(self, records: Mapping[str, Sequence[tuple[int, str]]], whole: Sequence[str]) -> str | None:
        """Delete now, check that the vectors are gone, and return the Chroma's id if it is an outside one."""
        with self._changing:
            if self._target is None and self._client is None:
                return None
            try:
                self._client = self._client or _connected(self._target)
                id = self._identity()
                gone = [self._erase_whole(space) for space in whole] + [
                    self._erase_some(space, [_chroma_id(*record) for record in among])
                    for space, among in records.items()
                ]
            except Exception as error:
                raise StorageError(f"Chroma failed with {type(error).__name__}.") from error
        if not all(gone):
            raise StorageError("Chroma still has vectors that it was told to delete.")
        return id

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

    def _enqueue(self, space: Space) -> None:
        """Queue the space for the worker. The caller holds the lock."""
        self._queue[space] = None
        if self._worker is None and self._should_go_on():
            worker = threading.Thread(target=self._work, name="governed-memory-chroma", daemon=False)
            worker.start()
            self._worker = worker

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
                del self._queue[space]
            try:
                with self._changing:
                    if not self.follows(space):
                        self._drop(space)
                    elif self._advance(space):
                        self.load(space)
            except Exception as error:  # noqa: BLE001  Reported, and tried again by a later search.
                self._give_up(space, error)

    def _advance(self, space: Space) -> bool:
        """Copy one batch, so that a huge space delays neither others nor the exit. True if more is left."""
        copy = self._copies.get(space.id)
        if copy is None or copy.space is not space:
            if not len(space):
                return False  # Or an erased space's collection would be made again.
            copy = self._copies[space.id] = self._attach(space)
        if copy.removals != space.removals:
            self._remove_dead(copy)
        with space.lock:
            revision = space.revision
            records, rows = space.indexed_after(copy.watermark, _BATCH)
            vectors = space.vectors_at(rows)
        ids = [_chroma_id(*record) for record in records]
        if missing := [at for at, id in enumerate(ids) if id not in copy.ids]:
            if self._target is not None and (newest := _newest_copied(copy)):
                _require_held(copy, newest)
            copy.collection.upsert(ids=[ids[at] for at in missing], embeddings=vectors[missing])
            copy.ids.update(ids)
        copy.newest = ids[-1] if ids else copy.newest
        more = len(records) == _BATCH
        if not more:
            _require_whole(copy)
        copy.watermark = records[-1][0] if more else revision
        return more

    def _identity(self) -> str | None:
        if not outlives_process(self._target):
            return None
        return str(
            self._client.get_or_create_collection(_MARKER, metadata=_SPACE, embedding_function=None).id
        )

    def _attach(self, space: Space) -> _Copy:
        self._client = self._client or _connected(self._target)
        if id := self._identity():
            self._before_copy(space, id)
        name, generation = _name(space.id), generation_of(space)
        metadata = _SPACE | {"generation": generation}
        collection = self._client.get_or_create_collection(name, metadata=metadata, embedding_function=None)
        # From the other side of a reindex: the ids are the same, but the vectors are not.
        while (collection.metadata or {}).get("generation", "") != generation:
            self._client.delete_collection(name)
            collection = self._client.get_or_create_collection(
                name, metadata=metadata, embedding_function=None
            )
        ids: list[str] = []
        while page := collection.get(include=[], limit=_BATCH, offset=len(ids))["ids"]:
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
        copy = self._copies.get(space.id)
        if copy is None or copy.space is space:
            self._copies.pop(space.id, None)
            if self._target is None and self._client is not None and self._existing(space.id) is not None:
                self._client.delete_collection(_name(space.id))

    def _existing(self, space: str) -> Any:
        from chromadb.errors import NotFoundError

        try:
            return self._client.get_collection(_name(space), embedding_function=None)
        except NotFoundError:
            return None

    def _erase_some(self, space: str, ids: list[str]) -> bool:
        if copy := self._copies.get(space):
            copy.ids.difference_update(ids)
        if (collection := self._existing(space)) is None:
            return True
        batches = [ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)]
        for batch in batches:
            collection.delete(ids=batch)
        return not any(collection.get(ids=batch, include=[])["ids"] for batch in batches)

    def _erase_whole(self, space: str) -> bool:
        self._copies.pop(space, None)
        if self._existing(space) is not None:
            self._client.delete_collection(_name(space))
        return self._existing(space) is None

    def _give_up(self, space: Space, error: Exception) -> None:
        self._copies.pop(space.id, None)
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        cause = "its collection lost vectors" if isinstance(error, _LostVectors) else type(error).__name__
        logger.warning("Chroma failed (%s). Searches are scored exactly until it has caught up.", cause)


class _LostVectors(Exception):
    """Something else deleted from the collection."""


def _require_whole(copy: _Copy) -> None:
    # Ids join after their upsert and leave before their delete, so both counts bound a whole collection.
    before = len(copy.ids)
    if copy.collection.count() < min(before, len(copy.ids)):
        raise _LostVectors


def _require_held(copy: _Copy, id: str) -> None:
    """Raise unless Chroma has this id. A server that was restored from a backup lacks the newest."""
    if not copy.collection.get(ids=[id], include=[])["ids"]:
        raise _LostVectors


def _newest_copied(copy: _Copy) -> str:
    if copy.newest in copy.ids:
        return copy.newest
    return max((id for id in copy.ids if _position(id) <= copy.watermark), key=_position, default="")


def _connected(target: object) -> Any:
    return Client(target, _TIMEOUT_SECONDS) if target is None or isinstance(target, str) else target


def _name(space: str) -> str:
    return f"governed-{space}"


def _chroma_id(position: int, record: str) -> str:
    return f"{position}-{record}"


def _position(chroma_id: str) -> int:
    return int(chroma_id.partition("-")[0])
