"""What a read asks of a space, and what it gets."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.index.columns import Columns, Rows
from governed_memory.index.postings import Matches
from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import Standing
from governed_memory.kernel.reads import Relation
from governed_memory.ledger.records import Viewer

if TYPE_CHECKING:
    from governed_memory.index.space import Space

Namespace = tuple[str, ...]
Gate = Callable[[Standing, Relation], Decision | None]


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
