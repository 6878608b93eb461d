"""A space's records as arrays and postings, and the view of them that one read gets."""

from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import Standing
from governed_memory.kernel.reads import Relation
from governed_memory.ledger.records import Viewer

Rows = NDArray[np.intp]
Vectors = NDArray[np.float32]
Mask = NDArray[np.bool_]
Value = TypeVar("Value", bound=Hashable)
if TYPE_CHECKING:
    from governed_memory.index.space import Space
Namespace = tuple[str, ...]
Gate = Callable[[Standing, Relation], Decision | None]


@dataclass(frozen=True)
class Columns:
    """Each is an array of its own: a pass over one field of a record array reads all the others too."""

    position: NDArray[np.int64]
    writer: NDArray[np.int64]
    author: NDArray[np.int64]
    thread: NDArray[np.int64]
    deadline: NDArray[np.float64]
    standing: Rows
    namespace: Rows
    length: Vectors
    pull: Vectors
    live: Mask
    indexed: Mask
    vector: Vectors

    @classmethod
    def zeros(cls, rows: int, dimensions: int) -> "Columns":
        return cls(
            position=np.zeros(rows, np.int64),
            writer=np.zeros(rows, np.int64),
            author=np.zeros(rows, np.int64),
            thread=np.zeros(rows, np.int64),
            deadline=np.zeros(rows, np.float64),
            standing=np.zeros(rows, np.intp),
            namespace=np.zeros(rows, np.intp),
            length=np.zeros(rows, np.float32),
            pull=np.zeros(rows, np.float32),
            live=np.zeros(rows, np.bool_),
            indexed=np.zeros(rows, np.bool_),
            vector=np.zeros((rows, dimensions), np.float32),
        )

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: slice | Rows) -> "Columns":
        return Columns(*(getattr(self, name)[rows] for name in _NAMES))

    def with_room(self, rows: int, dimensions: int) -> "Columns":
        """A copy with zeros added, so that whoever holds this one is not disturbed."""
        grown = Columns.zeros(rows, dimensions)
        for name in _NAMES if dimensions == self.vector.shape[1] else _NAMES[:-1]:
            getattr(grown, name)[: len(self)] = getattr(self, name)
        return grown


_NAMES = tuple(column.name for column in fields(Columns))


class Numbering(Generic[Value]):
    """Few distinct values stand behind many records, so each is judged once."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._numbers: dict[Value, int] = {}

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
        """The matches of each term in the rows that `among` selects, or in all rows."""
        found = [self._pairs.get(term, b"") for term in terms]
        pairs = np.frombuffer(b"".join(found), np.intc).reshape(-1, 2)
        sizes = [len(each) // 2 for each in found]
        rows, counts = pairs[:, 0].astype(np.intp), pairs[:, 1].astype(np.float32)
        if among is None:
            return Matches(sizes, rows, counts)
        kept = among.take(rows).nonzero()[0]
        ends = kept.searchsorted(np.cumsum([0, *sizes]))
        return Matches((ends[1:] - ends[:-1]).tolist(), rows.take(kept), counts.take(kept))

    def move(self, new_rows: Rows) -> None:
        """Renumber the rows. `new_rows` has each row's new number, or -1 if it is dropped."""
        moved = {}
        for term, old in self._pairs.items():
            pairs = np.array(old).reshape(-1, 2)
            pairs[:, 0] = new_rows[pairs[:, 0]]
            if kept := pairs[pairs[:, 0] >= 0].tobytes():
                moved[term] = array("i", kept)
        self._pairs = moved


@dataclass(frozen=True)
class Selection:
    """Which records a read is about. The gate comes first, so nothing else looks at withheld ones."""

    gate: Gate
    viewer: Viewer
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
        rows: The selected rows of `columns` and `entries`, which are the whole space's.
        matches: Among the selected rows only.
        objections: What the gate said against the space's records, with how many each time.
    """

    space: "Space"
    rows: Rows
    columns: Columns
    entries: Sequence[Entry]
    matches: Matches
    objections: Counter[Decision]

    def __len__(self) -> int:
        return len(self.rows)

    def entry(self, at: int) -> Entry:
        return self.entries[int(self.rows[at])]

    def selected(self, column: NDArray[Any]) -> NDArray[Any]:
        return column if len(self.rows) == len(column) else column.take(self.rows, axis=0)

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        return self.selected(self.columns.position)
