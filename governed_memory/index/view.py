"""A space's records as arrays and postings, and the view of them that one read gets."""

import json
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import Standing
from governed_memory.kernel.names import is_list, members
from governed_memory.kernel.reads import Relation
from governed_memory.ledger.records import Viewer

Rows = NDArray[np.intp]
Vectors = NDArray[np.float32]
Mask = NDArray[np.bool_]
Objects = NDArray[np.object_]
Value = TypeVar("Value", bound=Hashable)
if TYPE_CHECKING:
    from governed_memory.index.space import Space
Namespace = tuple[str, ...]
Gate = Callable[[Standing, Relation], Decision | None]


_PART_BYTES = 4 * 2**20


def digest(text: str) -> int:
    """Stands for a text in a column. Unlike `hash`, it is the same in every process."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def parts_of(values: NDArray[Any]) -> Iterator[bytes]:
    """An array's bytes, in pieces small enough that saving or restoring it makes no second copy."""
    flat = values.reshape(-1).view(np.uint8)
    return (flat[start : start + _PART_BYTES].tobytes() for start in range(0, len(flat), _PART_BYTES))


def fill(values: NDArray[Any], parts: Iterator[bytes]) -> None:
    flat = values.reshape(-1).view(np.uint8)
    for start in range(0, len(flat), _PART_BYTES):
        flat[start : start + _PART_BYTES] = np.frombuffer(next(parts), np.uint8)


@dataclass(frozen=True)
class Columns:
    """Each is an array of its own: a pass over one field of a record array reads all the others too.

    Attributes:
        names: The keys of the entities that each record names.
    """

    id: Objects
    metadata: Objects
    names: Objects
    position: NDArray[np.int64]
    writer: NDArray[np.int64]
    author: NDArray[np.int64]
    thread: NDArray[np.int64]
    deadline: NDArray[np.float64]
    standing: Rows
    namespace: Rows
    length: Vectors
    pull: Vectors
    speaker: NDArray[np.int64]
    asking: Vectors
    tells_time: Mask
    dated: Mask
    live: Mask
    indexed: Mask
    vector: Vectors

    @classmethod
    def zeros(cls, rows: int, dimensions: int) -> "Columns":
        return cls(
            id=np.zeros(rows, np.object_),
            metadata=np.zeros(rows, np.object_),
            names=np.zeros(rows, np.object_),
            position=np.zeros(rows, np.int64),
            writer=np.zeros(rows, np.int64),
            author=np.zeros(rows, np.int64),
            thread=np.zeros(rows, np.int64),
            deadline=np.zeros(rows, np.float64),
            standing=np.zeros(rows, np.intp),
            namespace=np.zeros(rows, np.intp),
            length=np.zeros(rows, np.float32),
            pull=np.zeros(rows, np.float32),
            speaker=np.zeros(rows, np.int64),
            asking=np.zeros(rows, np.float32),
            tells_time=np.zeros(rows, np.bool_),
            dated=np.zeros(rows, np.bool_),
            live=np.zeros(rows, np.bool_),
            indexed=np.zeros(rows, np.bool_),
            vector=np.zeros((rows, dimensions), np.float32),
        )

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: slice | Rows) -> "Columns":
        return Columns(*(getattr(self, name)[rows] for name in _NAMES))

    def numeric(self) -> list[NDArray[Any]]:
        return [column for name in _NAMES if (column := getattr(self, name)).dtype != np.object_]

    def with_room(self, rows: int, dimensions: int) -> "Columns":
        """A copy with zeros added, so that whoever holds this one is not disturbed."""
        grown = Columns.zeros(rows, dimensions)
        for name in _NAMES if dimensions == self.vector.shape[1] else _NAMES[:-1]:
            getattr(grown, name)[: len(self)] = getattr(self, name)
        return grown


_NAMES = tuple(column.name for column in fields(Columns))


class Numbering(Generic[Value]):
    """Few distinct values stand behind many records, so each is judged once."""

    def __init__(self, values: Iterable[Value] = ()) -> None:
        self.values = list(values)
        self._numbers = {value: number for number, value in enumerate(self.values)}

    def number(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def renumber(self, column: Rows) -> None:
        """Keep only the values that `column` uses, and change it to match."""
        used, column[:] = np.unique(column, return_inverse=True)
        self.values = [self.values[number] for number in used.tolist()]
        self._numbers = {value: number for number, value in enumerate(self.values)}


class Matches(NamedTuple):
    """The rows that hold each term of a query, term after term. `sizes` says how many each has."""

    sizes: list[int]
    rows: Rows
    counts: Vectors


class Postings:
    def __init__(self) -> None:
        # Pairs of a row and a count.
        self._pairs: dict[str, array[int]] = {}

    def add(self, row: int, terms: Sequence[str]) -> None:
        for term, count in Counter(terms).items():
            if pairs := self._pairs.get(term):
                pairs.fromlist([row, count])
            else:
                self._pairs[term] = array("i", (row, count))

    def matches(self, terms: Sequence[str], among: Mask | None) -> Matches:
        """The matches of each term in the rows that `among` selects, or in all. Hold the space's lock."""
        found = [self._pairs.get(term, b"") for term in terms]
        pairs = np.frombuffer(b"".join(found), np.intc).reshape(-1, 2)
        sizes = [len(each) // 2 for each in found]
        rows, counts = pairs[:, 0].astype(np.intp), pairs[:, 1].astype(np.float32)
        if among is None:
            return Matches(sizes, rows, counts)
        # Rows that were added since `among` was made are not among them.
        kept = (among.take(rows, mode="clip") & (rows < len(among))).nonzero()[0]
        ends = kept.searchsorted(np.cumsum([0, *sizes]))
        return Matches((ends[1:] - ends[:-1]).tolist(), rows.take(kept), counts.take(kept))

    def parts(self) -> Iterator[bytes]:
        yield json.dumps({term: len(pairs) for term, pairs in self._pairs.items()}).encode()
        yield b"".join(self._pairs.values())

    def restore(self, parts: Iterator[bytes]) -> None:
        sizes, pairs = json.loads(next(parts)), array("i", next(parts))
        ends = accumulate(sizes.values())
        self._pairs = {term: pairs[end - sizes[term] : end] for term, end in zip(sizes, ends, strict=True)}

    def any_of(self, terms: Iterable[str], size: int) -> Mask:
        """Which of `size` rows hold one of the terms."""
        found = np.zeros(size, np.bool_)
        found[np.frombuffer(b"".join([self._pairs.get(term, b"") for term in terms]), np.intc)[::2]] = True
        return found

    def moved(self, new_rows: Rows) -> "Postings":
        """A copy with other row numbers. `new_rows` has each row's new number, or -1 if it is dropped."""
        moved = Postings()
        for term, old in self._pairs.items():
            pairs = np.array(old).reshape(-1, 2)
            pairs[:, 0] = new_rows[pairs[:, 0]]
            if kept := pairs[pairs[:, 0] >= 0].tobytes():
                moved._pairs[term] = array("i", kept)
        return moved


class Passage(NamedTuple):
    """Where a passage lies in its record's searchable text, and the keys of the entities that it names."""

    span: tuple[int, int]
    names: tuple[str, ...]


class PassageView(NamedTuple):
    """A space's passages: each one's record, as a row, and its vector. `matches` are by passage."""

    entries: Sequence[Passage]
    owner: Rows
    vector: Vectors
    matches: Matches


class Passages:
    """The passages of a space's long records. Like the columns, it only grows until it is replaced."""

    def __init__(self) -> None:
        self._entries: list[Passage] = []
        self._owner: Rows = np.zeros(0, np.intp)
        self._vector: Vectors = np.zeros((0, 0), np.float32)
        self._postings = Postings()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, row: int, passage: Passage, terms: Sequence[str], vector: NDArray[np.floating]) -> None:
        at = len(self)
        if at == len(self._owner):
            more = max(16, at // 4)
            self._owner = np.pad(self._owner, (0, more))
            self._vector = np.pad(self._vector.reshape(at, len(vector)), ((0, more), (0, 0)))
        self._owner[at], self._vector[at] = row, vector
        self._postings.add(at, terms)
        self._entries.append(passage)

    def parts(self) -> Iterator[bytes]:
        yield json.dumps([self._entries, self._vector.shape[1]]).encode()
        yield from parts_of(self._owner[: len(self)])
        yield from parts_of(self._vector[: len(self)])
        yield from self._postings.parts()

    def restore(self, parts: Iterator[bytes]) -> None:
        entries, dimensions = json.loads(next(parts))
        self._entries = [Passage((start, end), tuple(names)) for (start, end), names in entries]
        self._owner = np.zeros(len(self), np.intp)
        self._vector = np.zeros((len(self), dimensions), np.float32)
        fill(self._owner, parts)
        fill(self._vector, parts)
        self._postings.restore(parts)

    def view(self, terms: Sequence[str]) -> PassageView:
        size = len(self)
        return PassageView(
            self._entries, self._owner[:size], self._vector[:size], self._postings.matches(terms, None)
        )

    def moved(self, new_rows: Rows) -> "Passages":
        """As `Postings.moved`."""
        owner, moved = new_rows[self._owner[: len(self)]], Passages()
        kept = (owner >= 0).nonzero()[0]
        moved._entries = [self._entries[at] for at in kept.tolist()]
        moved._owner, moved._vector = owner[kept], self._vector[kept]
        moved._postings = self._postings.moved(np.where(owner >= 0, (owner >= 0).cumsum() - 1, -1))
        return moved


@dataclass(frozen=True)
class Selection:
    """Which records a read is about. The gate comes first, so nothing else looks at withheld ones."""

    gate: Gate
    viewer: Viewer
    # Of the records that have a list of readers, only those with one of these entries are there at all.
    readers: frozenset[str] = frozenset()
    namespace: Callable[[Namespace], bool] | None = None
    metadata: Callable[[Mapping[str, Any]], bool] | None = None

    @cached_property
    def author(self) -> int:
        """The viewer, as the columns have it."""
        return digest(self.viewer.person or "")

    @cached_property
    def writers(self) -> dict[str, int]:
        return {conversation: digest(conversation) for conversation in self.viewer.conversations}

    def admits(self, audience: str) -> bool:
        return not is_list(audience) or not self.readers.isdisjoint(members(audience))


@dataclass(frozen=True)
class View:
    """The selected records of a space, oldest first. Later changes to the space leave it usable.

    Attributes:
        rows: The selected rows of `columns`, which are the whole space's.
        chosen: The same, as a mask.
        namespaces: What the numbers in `columns.namespace` stand for.
        matches: Among the selected rows only.
        passages: Of every long record, selected or not. None if there is none.
        objections: What the gate said against the space's records, with how many each time.
    """

    space: "Space"
    rows: Rows
    chosen: Mask
    columns: Columns
    namespaces: Sequence[Namespace]
    postings: Postings
    matches: Matches
    passages: PassageView | None
    objections: Mapping[Decision, int]

    def __len__(self) -> int:
        return len(self.rows)

    def id(self, at: int) -> str:
        return str(self.columns.id[self.rows[at]])

    def namespace(self, at: int) -> Namespace:
        return self.namespaces[int(self.columns.namespace[self.rows[at]])]

    def holding(self, terms: Sequence[str]) -> Matches:
        """The selected rows that hold other terms than the query's."""
        with self.space.lock:
            return self.postings.matches(terms, self.chosen)

    def selected(self, column: NDArray[Any]) -> NDArray[Any]:
        return column if len(self.rows) == len(column) else column.take(self.rows, axis=0)

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        return self.selected(self.columns.position)
