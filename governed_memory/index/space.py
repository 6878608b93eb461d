"""One space's live records, decrypted and laid out for search. It follows the ledger and decides nothing."""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import count, islice

import numpy as np
from pydantic import TypeAdapter

from governed_memory.index.entities import declared, key_of, names_in
from governed_memory.index.passages import Embedded, split, stored_size
from governed_memory.index.ranking import NOTE_PULL, SEQUENCE_PULL
from governed_memory.index.terms import date_terms, terms
from governed_memory.index.turns import read_turn
from governed_memory.index.view import (
    Columns,
    Mask,
    Namespace,
    Numbering,
    Passage,
    Passages,
    Postings,
    Rows,
    Selection,
    Vectors,
    View,
    digest,
    fill,
    parts_of,
)
from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import Standing
from governed_memory.kernel.names import OWN, is_list, members
from governed_memory.kernel.reads import Relation
from governed_memory.ledger.records import Content, RecordCopy, RecordState, StoredRecord
from governed_memory.ledger.transaction import Embedding, Transaction, searchable_text

QUICK_RECORDS = 1_000
_COPIED_CHARS = 4_000
_CHANGES_AT_ONCE = 200
_STANDINGS = TypeAdapter(list[Standing])
_OWN, _SHADOWED, _EXPIRED, _BY_PEER = _BITS = (1, 2, 4, 8)
_RELATIONS = [Relation(*(bool(case & bit) for bit in _BITS)) for case in range(16)]


class Space:
    def __init__(self, id: str) -> None:
        self.id = id
        self.lock = threading.RLock()
        self.clear()

    def clear(self) -> None:
        self.revision = 0
        # With the dead ones.
        self._rows = 0
        self._row_of: dict[str, int] = {}
        self._columns = Columns.zeros(0, 0)
        # The rows in use, which take longer to slice out than a small space does to judge.
        self._used: Columns | None = None
        self._postings = Postings()
        self._passages = Passages()
        # In the space of the records that have a list of readers, the rows that each entry admits.
        self._readers: Postings | None = None
        self.has_turns = False
        self._standings: Numbering[Standing] = Numbering()
        self._namespaces: Numbering[Namespace] = Numbering()
        self._first_deadline = math.inf
        # Rare ties to conversations, beyond the one that first wrote a record.
        self._ties: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._tied_to: dict[str, list[str]] = {}
        self._in_order = True
        self._is_shared = False
        self.removals = 0
        self.unsaved = 0
        # A small space keeps its short records whole, which saves decrypting them for each search.
        self.copies: dict[str, RecordCopy] = {}

    def __len__(self) -> int:
        return len(self._row_of)

    @property
    def ids(self) -> Set[str]:
        return self._row_of.keys()

    @property
    def size(self) -> int:
        """Records and passages, which take about as much memory and time each."""
        return len(self) + len(self._passages)

    def follow(self, changes: Callable[[str, int], Iterable[StoredRecord | str]], revision: int) -> None:
        with self.lock:
            if revision <= self.revision:
                return
            pending = iter(changes(self.id, self.revision))
            while batch := list(islice(pending, _CHANGES_AT_ONCE)):
                self._make_room(sum(not (isinstance(new, str) or new.id in self._row_of) for new in batch))
                for change in batch:
                    self._apply(change)
            if not self._in_order or self._rows > 2 * len(self) + 32:
                self._compact()
            self.revision = revision

    def _apply(self, change: StoredRecord | str) -> None:
        if isinstance(change, str):
            self._remove(change)
            return
        if change.id not in self._row_of:
            self._append(change)
            self.unsaved += 1
        self._restate(change.id, change.state)
        if len(self) >= QUICK_RECORDS:
            self.copies.clear()
        elif len(change.content.text) <= _COPIED_CHARS:
            self.copies[change.id] = RecordCopy(change.id, change.space, change.content, change.state)

    def forget(self, ids: Set[str]) -> bool:
        """Drop these records, and every trace of removed ones. Says whether anything went."""
        with self.lock:
            for id in self._row_of.keys() & ids:
                self._remove(id)
            if had_dead_rows := self._rows > len(self):
                self._compact()
            return had_dead_rows

    def holds_any(self, ids: Set[str]) -> bool:
        with self.lock:
            return not ids.isdisjoint(self._columns.id[: self._rows])

    def view(self, selection: Selection, query_terms: Sequence[str] | None = None) -> View:
        """With `query_terms`, only records that can be searched."""
        with self.lock:
            if self._used is None:
                self._used = self._columns[: self._rows]
            columns, namespaces = self._used, self._namespaces.values
            chosen, objections = self._judged(columns, selection)
            if query_terms is not None:
                chosen &= columns.indexed
            if selection.namespace:
                used = np.bincount(columns.namespace[chosen]).nonzero()[0].tolist()
                unwanted = [number for number in used if not selection.namespace(namespaces[number])]
                _leave_out(chosen, columns.namespace, unwanted)
            if selection.metadata:
                asked = chosen.nonzero()[0]
                chosen[asked] = list(map(selection.metadata, columns.metadata[asked]))
            rows = chosen.nonzero()[0]
            matches = self._postings.matches(query_terms or (), chosen if len(rows) < len(chosen) else None)
            passages = self._passages.view(query_terms or ()) if len(self._passages) else None
            return View(
                self, rows, chosen, columns, namespaces, self._postings, matches, passages, objections
            )

    def indexed_after(self, position: int, limit: int | None = None) -> tuple[list[tuple[int, str]], Rows]:
        """The position and id of each searchable record after `position`, and its row. Hold the lock."""
        columns = self._columns[: self._rows]
        # Past the revision there may be gaps, if following the ledger failed half-way.
        settled = (columns.position > position) & (columns.position <= self.revision)
        rows = (columns.live & columns.indexed & settled).nonzero()[0][:limit]
        return list(zip(columns.position[rows].tolist(), columns.id[rows], strict=True)), rows

    def vectors_at(self, rows: Rows) -> Vectors:
        return self._columns.vector[rows]

    def parts(self) -> Iterator[bytes]:
        """All that `restore` needs, with no trace of a removed record. Hold the lock."""
        if self._rows > len(self):
            self._compact()
        columns = self._columns[: len(self)]
        # No key of a name holds a line break, and a string is read much sooner than a list.
        objects = (columns.id.tolist(), columns.metadata.tolist(), list(map("\n".join, columns.names)))
        flags = (self._is_shared, self._readers is not None, columns.vector.shape[1])
        yield json.dumps([objects, self._namespaces.values, self._ties, flags]).encode()
        yield _STANDINGS.dump_json(self._standings.values)
        for column in columns.numeric():
            yield from parts_of(column)
        for each in (self._postings, self._passages, self._readers or Postings()):
            yield from each.parts()

    def restore(self, revision: int, parts: Iterator[bytes]) -> None:
        """Fill a new space. If a part cannot be read, the space is left as it was."""
        (ids, metadata, names), namespaces, ties, flags = json.loads(next(parts))
        is_shared, has_readers, dimensions = flags
        standings = _STANDINGS.validate_json(next(parts))
        # With room for the next records, which costs nothing until it is used.
        roomy = Columns.zeros(len(ids) + len(ids) // 4, dimensions)
        columns, postings, passages, readers = roomy[: len(ids)], Postings(), Passages(), Postings()
        columns.id[:], columns.metadata[:] = ids, metadata
        columns.names[:] = np.fromiter(map(tuple, map(str.splitlines, names)), np.object_)
        for column in columns.numeric():
            fill(column, parts)
        for each in (postings, passages, readers):
            each.restore(parts)
        self._columns, self._postings, self._passages, self._is_shared = roomy, postings, passages, is_shared
        self._used = None
        self._standings, self._namespaces = Numbering(standings), Numbering(map(tuple, namespaces))
        self._rows, self._row_of = len(ids), dict(zip(ids, count()))
        self._ties.update(ties)
        for conversation, tied in ties.items():
            for id in tied:
                self._tied_to.setdefault(id, []).append(conversation)
        self._readers, self.has_turns = readers if has_readers else None, bool(columns.dated.any())
        self._first_deadline, self.revision = float(columns.deadline.min(initial=math.inf)), revision

    def _judged(self, columns: Columns, selection: Selection) -> tuple[Mask, dict[Decision, int]]:
        viewer = selection.viewer
        cases, now = columns.standing * len(_RELATIONS), viewer.now.timestamp()
        if self._is_shared:
            cases |= (columns.author != selection.author) * _BY_PEER
        if self._first_deadline <= now:
            cases |= (columns.deadline <= now) * _EXPIRED
        for conversation, writer in selection.writers.items():
            if (own := (columns.writer == writer).nonzero()[0]).size:
                cases[own] |= _OWN
            for id, tie in self._ties.get(conversation, {}).items():
                cases[self._row_of[id]] |= tie
        present = columns.live.copy()
        if self._readers:
            present &= self._readers.any_of(selection.readers, len(present))
        living = cases if len(self) == len(cases) and not self._readers else cases[present]
        tally, refused = np.bincount(living), []
        objections: dict[Decision, int] = defaultdict(int)
        for case in tally.nonzero()[0].tolist():
            standing, relation = divmod(case, len(_RELATIONS))
            decision = selection.gate(self._standings.values[standing], _RELATIONS[relation])
            if not decision:
                refused.append(case)
            if decision is not None and decision.causes:
                objections[decision] += int(tally[case])
        _leave_out(present, cases, refused)
        return present, objections

    def _append(self, record: StoredRecord) -> None:
        row, content, self._used = self._rows, record.content, None
        embedded = None if record.vector is None else Embedded.load(record.vector)
        if embedded and len(embedded.vector) > self._columns.vector.shape[1]:
            self._columns = self._columns.with_room(len(self._columns), len(embedded.vector))
        columns = self._columns
        columns.names[row] = () if embedded is None else self._index(row, content, embedded)
        columns.id[row], columns.metadata[row] = record.id, content.metadata
        if row and record.position < columns.position[row - 1]:
            self._in_order = False
        columns.namespace[row] = self._namespaces.number(content.namespace)
        columns.position[row], columns.live[row] = record.position, True
        columns.writer[row], columns.thread[row] = digest(content.conversation), _thread(record)
        columns.author[row] = digest(content.author)
        self._is_shared = content.audience != OWN
        if is_list(content.audience):
            self._readers = self._readers or Postings()
            self._readers.add(row, list(members(content.audience)))
        columns.pull[row] = SEQUENCE_PULL if content.at or content.ref else NOTE_PULL
        self._row_of[record.id], self._rows = row, row + 1

    def _index(self, row: int, content: Content, embedded: Embedded) -> tuple[str, ...]:
        """Make a row searchable, and return the keys of the entities that it names."""
        columns, text = self._columns, searchable_text(content)
        given = declared(content.entities, content.relations)
        words, dates = terms(text), date_terms(content.at) if content.at else []
        if given:
            words += dict.fromkeys(terms(" ".join(given))).keys() - set(words)
        names = _keys(*given, *names_in(text))
        self._postings.add(row, [*words, *dates, *names])
        columns.vector[row], columns.indexed[row] = embedded.vector, True
        columns.length[row] = len(words) + len(dates)
        if content.at:
            columns.speaker[row], columns.asking[row], columns.tells_time[row] = read_turn(text)
            columns.dated[row] = self.has_turns = True
        # The passages of a text that came with one vector share it, and differ by their keywords.
        for at, (start, end) in enumerate(embedded.spans or split(text)):
            vector = embedded.vector if embedded.passages is None else embedded.passages[at]
            passage = Passage((start, end), _keys(*given, *names_in(text[start:end])))
            self._passages.add(row, passage, terms(text[start:end]) + dates, vector)
        return names

    def _make_room(self, more: int) -> None:
        if self._rows + more > len(self._columns):
            rows = self._rows + max(more, 16, self._rows // 4)
            self._columns = self._columns.with_room(rows, self._columns.vector.shape[1])

    def _restate(self, id: str, state: RecordState) -> None:
        row, deadline = self._row_of[id], state.deadline.timestamp() if state.deadline else math.inf
        self._columns.standing[row] = self._standings.number(state.standing)
        self._columns.deadline[row] = deadline
        self._first_deadline = min(self._first_deadline, deadline)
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
            self._columns.live[row] = False
            self._untie(id)
            self.copies.pop(id, None)
            self.removals += 1

    def _compact(self) -> None:
        """Drop dead rows and restore the order of writing, into new arrays: views still hold the old ones."""
        columns = self._columns[: self._rows]
        kept = columns.live.nonzero()[0]
        kept = kept[columns.position[kept].argsort()]
        new_rows = np.full(len(columns), -1, np.intp)
        new_rows[kept] = np.arange(len(kept))
        self._postings, self._passages = self._postings.moved(new_rows), self._passages.moved(new_rows)
        self._readers = self._readers and self._readers.moved(new_rows)
        self._columns, self._used = columns[kept], None
        self._rows, self._row_of = len(kept), dict(zip(self._columns.id, count()))
        self._standings.renumber(self._columns.standing)
        self._namespaces.renumber(self._columns.namespace)
        self._in_order = True


def _leave_out(chosen: Mask, column: Rows, numbers: list[int]) -> None:
    """Unselect the rows that have one of these numbers in the column."""
    if numbers:
        kept = np.ones(column.max() + 1, np.bool_)
        kept[numbers] = False
        chosen &= kept.take(column)


def _keys(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(key_of, names)))


def _thread(record: StoredRecord) -> int:
    """Equal for records that read as one sequence: dated turns, a document's parts, or unkeyed notes."""
    content = record.content
    if content.at is None and content.ref is None and content.key is not None:
        return digest(record.id)
    return digest(ascii((content.conversation, content.namespace, content.at is not None or content.ref)))


class EmbeddedSpace(Space):
    """A space that knows its embedder, so that the cache and Chroma can tell when its vectors are old."""

    def __init__(self, id: str, embedding: Embedding | None = None) -> None:
        super().__init__(id)
        self.embedding = embedding

    def is_outdated(self, snapshot: Transaction) -> bool:
        return self.revision < snapshot.tenant.revision and self.embedding != snapshot.embedding

    def follow(self, changes: Callable[[str, int], Iterable[StoredRecord | str]], revision: int) -> None:
        """Apply the changes, without vectors of the wrong size. A listing meets those during a reindex."""
        if (embedding := self.embedding) is None:
            return super().follow(changes, revision)
        fitting = 0 if embedding.unfinished else embedding.size

        def without_misfits(space: str, after: int) -> Iterator[StoredRecord | str]:
            for change in changes(space, after):
                if not isinstance(change, str) and change.vector and stored_size(change.vector) != fitting:
                    change.vector = None
                yield change

        return super().follow(without_misfits, revision)


def generation_of(space: Space) -> str:
    return space.embedding.generation if isinstance(space, EmbeddedSpace) and space.embedding else ""
