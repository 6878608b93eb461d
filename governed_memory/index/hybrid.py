"""The index: a bounded cache of spaces, each scored exactly or with Chroma's help."""

import math
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from governed_memory.errors import StorageError
from governed_memory.index import saving
from governed_memory.index.chroma import ChromaMirror
from governed_memory.index.chroma_client import can_reach, checked_target
from governed_memory.index.ranking import Query, Ranked, rank
from governed_memory.index.reranking import Reranker
from governed_memory.index.space import QUICK_RECORDS, EmbeddedSpace, Space
from governed_memory.index.view import Rows, Vectors, View
from governed_memory.ledger.forks import PerProcess, this_process
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.transaction import Embedding, Transaction

# An empty space takes room too.
_SPACE_OVERHEAD = 8
_CHROMA_SLACK = 256


class HybridIndex:
    def __init__(self, chroma: object, exact_below: int, capacity: int, reranker: object = None) -> None:
        self.reranker = None if reranker is None else Reranker(reranker)
        self._exact_below = exact_below
        self._capacity = capacity
        self._folder: Path | None = None
        self._chroma = checked_target(chroma)
        self._adopting = PerProcess(threading.Lock)
        self._mirrors: PerProcess[list[object]] = PerProcess(list)
        self._adopt(is_inherited=False)

    def note_chroma_in(self, ledger: Ledger) -> None:
        """Name the ledger that records where vectors are sent. Call it before the first search."""
        self._ledger = ledger
        self._folder = ledger.database.folder.path if ledger.database.folder else None
        ledger.on_undone.append(self._drop_spaces)

    def _note_chroma(self, space: Space, id: str) -> None:
        with self._ledger.transaction(self._tenants[space]) as transaction:
            transaction.erasures.note_chroma(id, exists=True)
            # An erasure that ended before this note did not look in that Chroma.
            self.scrub(transaction)

    def _adopt(self, *, is_inherited: bool) -> None:
        is_reachable = can_reach(self._chroma, is_inherited=is_inherited)
        self._mirror = ChromaMirror(self._chroma, self._note_chroma) if is_reachable else None
        # Kept for each process, since even freeing the parent's Chroma would wait for its threads.
        self._mirrors.get().append(self._mirror)
        self._start_empty()
        self._process = this_process()

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._spaces: OrderedDict[str, tuple[EmbeddedSpace, int]] = OrderedDict()
        self._size = 0
        self._tenants: WeakKeyDictionary[Space, str] = WeakKeyDictionary()
        # For each tenant, the revision up to which erased records have left every cached space.
        self._scrubbed: dict[str, int] = {}

    def _drop_spaces(self) -> None:
        """A call may have loaded records that were then not stored."""
        with self._lock:
            if self._mirror:
                for space, _ in self._spaces.values():
                    self._mirror.forget(space)
            self._spaces, self._size, self._scrubbed = OrderedDict(), 0, {}

    def spaces(self, snapshot: Transaction, ids: Sequence[str]) -> list[Space]:
        """The spaces, brought up to the snapshot's revision."""
        self.scrub(snapshot)
        with self._lock:
            cached = [self._cached(id) for id in ids]
        spaces: list[Space] = []
        for space in cached:
            if space.is_outdated(snapshot):
                space = self._renewed(space.id, snapshot.embedding)
            if self._folder and not space.revision:
                saving.restore(self._folder, snapshot, space)
            self._tenants[space] = snapshot.tenant.name
            space.follow(snapshot.records.changes, snapshot.tenant.revision)
            if self._folder and space.unsaved >= saving.SAVED_FROM:
                saving.save_if_due(self._folder, snapshot, space)
            spaces.append(space)
        with self._lock:
            self._account_for(spaces)
        return spaces

    def scrub(self, snapshot: Transaction) -> None:
        """Drop erased records from the cache. Their rows leave their spaces, so following misses them."""
        self._notice_fork()
        tenant, revision = snapshot.tenant.name, snapshot.tenant.revision
        scrubbed = self._scrubbed.setdefault(tenant, revision)
        if revision <= scrubbed:
            return
        if erased := snapshot.records.erased_since(scrubbed):
            with self._lock:
                spaces = [space for space, _ in self._spaces.values()]
            for space in spaces:
                if space.forget(erased) and self._mirror and self._mirror.follows(space):
                    self._mirror.load(space)
        self._scrubbed[tenant] = revision

    def holds_any(self, records: Mapping[str, Set[str]]) -> bool:
        """Whether the cache has any of these records, given as ids by space."""
        self._notice_fork()
        cached = [(self._spaces.get(space), ids) for space, ids in records.items()]
        return any(each[0].holds_any(ids) for each, ids in cached if each)

    @property
    def uses_outside_chroma(self) -> bool:
        return self._chroma is not None

    def erase_vectors(
        self, records: Mapping[str, Sequence[tuple[int, str]]], whole: Sequence[str]
    ) -> str | None:
        """Delete records, given as position and id by space, and `whole` spaces. Scrub first.

        Returns the id of the outside Chroma that was cleaned, if there is one.
        """
        self._notice_fork()
        if self._folder:
            for space in (*records, *whole):
                saving.discard(self._folder, space)
        if self._mirror:
            return self._mirror.erase(records, whole)
        if self._chroma is not None:
            raise StorageError("A forked process cannot use its parent's Chroma client. Give chroma= a URL.")
        return None

    def is_quick(self, ids: Sequence[str]) -> bool:
        """Whether these spaces are loaded, and small enough to rank while holding the tenant's lock."""
        self._notice_fork()
        cached = [self._spaces.get(id) for id in ids]
        sizes = [each[0].size for each in cached if each and each[0].revision]
        return len(sizes) == len(ids) and sum(sizes) < min(self._exact_below, QUICK_RECORDS)

    def rank(self, views: Sequence[View], query: Query) -> list[Ranked]:
        return rank(views, query, partial(self._nominate, query.vector))

    def load_chroma(self, spaces: Sequence[Space]) -> None:
        if self._mirror:
            for space in spaces:
                if len(space) >= max(self._exact_below, 1) or self._mirror.follows(space):
                    self._mirror.load(space)
            self._mirror.wait()

    def lag(self) -> int:
        """How many records Chroma has yet to copy, of the spaces that it follows."""
        self._notice_fork()
        with self._lock:
            spaces = [space for space, _ in self._spaces.values()]
        return sum(map(self._mirror.lag, spaces)) if self._mirror else 0

    def close(self) -> None:
        self._notice_fork()
        if self._mirror:
            self._mirror.close()
        self._start_empty()

    def _notice_fork(self) -> None:
        """Start empty in a forked child, since another thread may have been changing a space."""
        if self._process != this_process():
            with self._adopting.get():
                if self._process != this_process():
                    self._adopt(is_inherited=True)

    def _renewed(self, id: str, embedding: Embedding | None) -> EmbeddedSpace:
        with self._lock:
            space = self._cached(id)
            if space.embedding != embedding:
                if self._mirror:
                    self._mirror.forget(space)
                space = EmbeddedSpace(id, embedding)
                self._spaces[id] = (space, self._spaces[id][1])
            return space

    def _cached(self, id: str) -> EmbeddedSpace:
        if id not in self._spaces:
            self._spaces[id] = (EmbeddedSpace(id), 0)
        self._spaces.move_to_end(id)
        return self._spaces[id][0]

    def _account_for(self, used: Sequence[Space]) -> None:
        for space in used:
            if space.id in self._spaces and self._spaces[space.id][0] is space:
                size = space.size + _SPACE_OVERHEAD
                self._size += size - self._spaces[space.id][1]
                self._spaces[space.id] = (space, size)
        while self._size > self._capacity and len(self._spaces) > len(used):
            _, (oldest, size) = self._spaces.popitem(last=False)
            self._size -= size
            if self._mirror:
                self._mirror.forget(oldest)

    def _nominate(self, query: Vectors, view: View, wanted: int) -> Rows | None:
        if self._mirror is None or len(view) < self._exact_below:
            return None
        self._mirror.follow(view.space, int(view.positions[-1]), slack=min(self._exact_below, _CHROMA_SLACK))
        # Chroma is asked with no filter, which would be 50 times slower; so ask for more.
        asked = math.ceil(wanted * max(len(view.space) / len(view), 1))
        answer = self._mirror.nearest(view, query, asked)
        if answer is None:
            return None
        positions, watermark = answer
        copied = int(view.positions.searchsorted(watermark, side="right"))
        at = view.positions.searchsorted(positions).clip(max=len(view) - 1)
        permitted = at[view.positions[at] == positions]
        if len(permitted) < min(wanted // 2, copied):
            return None  # Records that this caller may not see crowded out the rest.
        return np.concatenate([permitted, np.arange(copied, len(view))])
