"""One space's live records, decrypted and laid out for search. It follows the ledger and decides nothing."""

import math
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from governed_memory.index.fusion import NOTE_PULL, SEQUENCE_PULL
from governed_memory.index.terms import date_terms, terms
from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.gates.reading import Relation
from governed_memory.kernel.labels import Standing
from governed_memory.ledger.record_rows import Content, RecordCopy, RecordState, StoredRecord

Rows = NDArray[np.intp]
Vectors = NDArray[np.float32]
Namespace = tuple[str, ...]
Gate = Callable[[Standing, Relation], Decision | None]
Value = TypeVar("Value", bound=Hashable)

_COLUMNS = np.dtype(
    [
        ("position", np.int64),
        ("writer", np.int64),
        ("thread", np.int64),
        ("deadline", np.float64),
        ("standing", np.int32),
        ("namespace", np.int32),
        ("length", np.float32),
        ("pull", np.float32),
        ("live", np.bool_),
        ("indexed", np.bool_),
    ],
    align=True,
)
QUICK_RECORDS = 1_000
_COPIED_CHARS = 4_000
_OWN, _SHADOWED, _EXPIRED, _RELATIONS = 1, 2, 4, 8


@dataclass(frozen=True)
class Selection:
    """Which records a read is about. The gate comes first, so nothing else looks at withheld ones."""

    gate: Gate
    conversations: Set[str]
    now: datetime
    namespace: Callable[[Namespace], bool] | None = None
    metadata: Callable[[Mapping[str, Any]], bool] | None = None


class Entry(NamedTuple):
    id: str
    namespace: Namespace
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class View:
    """The selected records of a space, oldest first. Later changes to the space leave it usable.

    Attributes:
        counts: For each query term, how often each record has it.
        objections: What the gate said against the space's records, with how many each time.
    """

    space: "Space"
    rows: Rows
    positions: NDArray[np.int64]
    threads: NDArray[np.int64]
    lengths: Vectors
    pulls: Vectors
    counts: Vectors
    objections: Counter[Decision]
    all_entries: Sequence[Entry]
    all_vectors: Vectors

    def __len__(self) -> int:
        return len(self.rows)

    def entry(self, at: int) -> Entry:
        return self.all_entries[int(self.rows[at])]

    def vectors(self, at: Rows | None = None) -> Vectors:
        if at is None and len(self.rows) == len(self.all_vectors):
            return self.all_vectors
        return self.all_vectors[self.rows if at is None else self.rows[at]]


class _Numbering(Generic[Value]):
    """Few distinct values stand behind many records, so each is judged once."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._numbers: dict[Value, int] = {}

    def number(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number


class Space:
    def __init__(self, id: str) -> None:
        self.id = id
        self.revision = 0
        self.lock = threading.RLock()
        self._entries: list[Entry] = []
        self._row_of: dict[str, int] = {}
        self._columns = np.zeros(0, _COLUMNS)
        self._vectors: Vectors = np.zeros((0, 0), np.float32)
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self._standings: _Numbering[Standing] = _Numbering()
        self._namespaces: _Numbering[Namespace] = _Numbering()
        # Rare ties to conversations, beyond the one that first wrote a record.
        self._ties: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._tied_to: dict[str, list[str]] = {}
        self._in_order = True
        self.removals = 0
        # A small space keeps its short records whole, which saves decrypting them for each search.
        self.copies: dict[str, RecordCopy] = {}

    def __len__(self) -> int:
        return len(self._row_of)

    def follow(self, changes: Callable[[str, int], Iterable[StoredRecord | str]], revision: int) -> None:
        with self.lock:
            if revision <= self.revision:
                return
            for change in changes(self.id, self.revision):
                if isinstance(change, str):
                    self._remove(change)
                    continue
                if change.id not in self._row_of:
                    self._append(change)
                self._restate(change.id, change.state)
                if len(self) >= QUICK_RECORDS:
                    self.copies.clear()
                elif len(change.content.text) <= _COPIED_CHARS:
                    self.copies[change.id] = RecordCopy(change.id, change.space, change.content, change.state)
            if not self._in_order or len(self._entries) > 2 * len(self) + 32:
                self._compact()
            self.revision = revision

    def forget(self, ids: Set[str]) -> bool:
        """Drop these records, and every trace of removed ones. Says whether anything went."""
        with self.lock:
            for id in self._row_of.keys() & ids:
                self._remove(id)
            if had_dead_rows := len(self._entries) > len(self):
                self._compact()
            return had_dead_rows

    def holds_any(self, ids: Set[str]) -> bool:
        with self.lock:
            return any(entry.id in ids for entry in self._entries)

    def view(self, selection: Selection, query_terms: Sequence[str] | None = None) -> View:
        """With `query_terms`, only records that can be searched."""
        with self.lock:
            size = len(self._entries)
            columns = self._columns[:size]
            chosen, objections = self._judged(selection)
            if query_terms is not None:
                chosen &= columns["indexed"]
            if selection.namespace:
                matching = np.zeros(len(self._namespaces.values), np.bool_)
                for number in np.unique(columns["namespace"][chosen]).tolist():
                    matching[number] = bool(selection.namespace(self._namespaces.values[number]))
                chosen &= matching[columns["namespace"]]
            rows = chosen.nonzero()[0]
            if selection.metadata:
                rows = rows[[selection.metadata(self._entries[row].metadata) for row in rows.tolist()]]
            counts = self._counts(query_terms or (), rows)
            positions, threads, lengths, pulls = (
                columns[name][rows] for name in ("position", "thread", "length", "pull")
            )
            return View(
                self,
                rows,
                positions,
                threads,
                lengths,
                pulls,
                counts,
                objections,
                self._entries,
                self._vectors[:size],
            )

    def indexed_after(self, position: int, limit: int | None = None) -> tuple[list[tuple[int, str]], Rows]:
        """The position and id of each searchable record after `position`, and its row. Hold the lock."""
        columns = self._columns[: len(self._entries)]
        # Past the revision there may be gaps, if following the ledger failed half-way.
        settled = (columns["position"] > position) & (columns["position"] <= self.revision)
        rows = (columns["live"] & columns["indexed"] & settled).nonzero()[0][:limit]
        ids = [self._entries[row].id for row in rows.tolist()]
        return list(zip(columns["position"][rows].tolist(), ids, strict=True)), rows

    def vectors_at(self, rows: Rows) -> Vectors:
        return self._vectors[rows]

    def _judged(self, selection: Selection) -> tuple[NDArray[np.bool_], Counter[Decision]]:
        columns = self._columns[: len(self._entries)]
        cases = (
            columns["standing"] * _RELATIONS + (columns["deadline"] <= selection.now.timestamp()) * _EXPIRED
        )
        for conversation in selection.conversations:
            cases[columns["writer"] == hash(conversation)] |= _OWN
            for id, tie in self._ties.get(conversation, {}).items():
                cases[self._row_of[id]] |= tie
        tally = np.bincount(cases[columns["live"]], minlength=len(self._standings.values) * _RELATIONS)
        allowed = np.zeros(len(tally), np.bool_)
        objections: Counter[Decision] = Counter()
        for case in tally.nonzero()[0].tolist():
            relation = Relation(bool(case & _OWN), bool(case & _SHADOWED), bool(case & _EXPIRED))
            decision = selection.gate(self._standings.values[case // _RELATIONS], relation)
            allowed[case] = bool(decision)
            if decision is not None and decision.causes:
                objections[decision] += int(tally[case])
        return allowed[cases] & columns["live"], objections

    def _counts(self, query_terms: Sequence[str], rows: Rows) -> Vectors:
        counts = np.zeros((len(query_terms), len(rows)), np.float32)
        for at, term in enumerate(query_terms):
            if posting := self._postings.get(term):
                counts[at] = np.bincount(posting, minlength=len(self._entries))[rows]
        return counts

    def _append(self, record: StoredRecord) -> None:
        row, content = len(self._entries), record.content
        vector = None if record.vector is None else np.frombuffer(record.vector, "<f4")
        self._make_room(row, 0 if vector is None else len(vector))
        words = _keywords(content)
        for word in words:
            self._postings[word].append(row)
        if vector is not None:
            self._vectors[row] = vector
        if row and record.position < self._columns["position"][row - 1]:
            self._in_order = False
        namespace = self._namespaces.number(content.namespace)
        pull = SEQUENCE_PULL if content.at or content.ref else NOTE_PULL
        fixed = (record.position, hash(content.conversation), _thread(record))
        self._columns[row] = (*fixed, math.inf, 0, namespace, len(words), pull, True, vector is not None)
        self._entries.append(Entry(record.id, self._namespaces.values[namespace], content.metadata))
        self._row_of[record.id] = row

    def _make_room(self, row: int, size: int) -> None:
        if row == len(self._columns):
            extra = max(16, row // 4)
            self._columns = np.concatenate([self._columns, np.zeros(extra, _COLUMNS)])
            self._vectors = np.concatenate(
                [self._vectors, np.zeros((extra, self._vectors.shape[1]), np.float32)]
            )
        if size > self._vectors.shape[1]:
            self._vectors = np.zeros((len(self._columns), size), np.float32)

    def _restate(self, id: str, state: RecordState) -> None:
        row, deadline = self._row_of[id], state.deadline
        self._columns["standing"][row] = self._standings.number(state.standing)
        self._columns["deadline"][row] = deadline.timestamp() if deadline else math.inf
        self._untie(id)
        ties = dict.fromkeys(state.writers[1:], _OWN)
        ties |= {conversation: ties.get(conversation, 0) | _SHADOWED for conversation in state.pending}
        for conversation, tie in ties.items():
            self._ties[conversation][id] = tie
            self._tied_to.setdefault(id, []).append(conversation)

    def _untie(self, id: str) -> None:
        for conversation in self._tied_to.pop(id, ()):
            del self._ties[conversation][id]
            if not self._ties[conversation]:
                del self._ties[conversation]

    def _remove(self, id: str) -> None:
        if (row := self._row_of.pop(id, None)) is not None:
            self._columns["live"][row] = False
            self._untie(id)
            self.copies.pop(id, None)
            self.removals += 1

    def _compact(self) -> None:
        """Drop dead rows and restore the order of writing, into new arrays: views still hold the old ones."""
        columns = self._columns[: len(self._entries)]
        kept = columns["live"].nonzero()[0]
        kept = kept[columns["position"][kept].argsort()]
        new_row = np.full(len(columns), -1, np.intc)
        new_row[kept] = np.arange(len(kept))
        for term, posting in list(self._postings.items()):
            moved = new_row[posting]
            self._postings[term] = array("i", moved[moved >= 0].tobytes())
            if not self._postings[term]:
                del self._postings[term]
        self._columns, self._vectors = columns[kept], self._vectors[kept]
        self._entries = [self._entries[row] for row in kept.tolist()]
        self._row_of = {entry.id: row for row, entry in enumerate(self._entries)}
        self._standings = _renumbered(self._standings, self._columns["standing"])
        self._namespaces = _renumbered(self._namespaces, self._columns["namespace"])
        self._in_order = True


def _renumbered(old: _Numbering[Value], column: NDArray[np.int32]) -> _Numbering[Value]:
    new: _Numbering[Value] = _Numbering()
    used, column[:] = np.unique(column, return_inverse=True)
    for number in used.tolist():
        new.number(old.values[number])
    return new


def _keywords(content: Content) -> list[str]:
    if not content.index:
        return []
    words = terms(content.text if content.index is True else content.index)
    return words + date_terms(content.at) if content.at else words


def _thread(record: StoredRecord) -> int:
    """Equal for records that read as one sequence: dated turns, a document's parts, or unkeyed notes."""
    content = record.content
    if content.at is None and content.ref is None and content.key is not None:
        return hash(record.id)
    return hash((content.conversation, content.namespace, content.at is not None or content.ref))
