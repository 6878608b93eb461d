"""A space's records as arrays, with one row for each."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Vectors = NDArray[np.float32]
Mask = NDArray[np.bool_]
Value = TypeVar("Value", bound=Hashable)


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
