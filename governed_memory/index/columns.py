"""A space's records as arrays, with one row for each."""

from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Rows = NDArray[np.intp]
Vectors = NDArray[np.float32]
Mask = NDArray[np.bool_]
Value = TypeVar("Value", bound=Hashable)


def _column(kind: DTypeLike) -> Any:
    return field(default_factory=partial(np.zeros, 0, kind))


@dataclass(frozen=True)
class Columns:
    """Each is an array of its own: a pass over one field of a record array reads all the others too."""

    position: NDArray[np.int64] = _column(np.int64)
    writer: NDArray[np.int64] = _column(np.int64)
    thread: NDArray[np.int64] = _column(np.int64)
    deadline: NDArray[np.float64] = _column(np.float64)
    standing: Rows = _column(np.intp)
    namespace: Rows = _column(np.intp)
    length: Vectors = _column(np.float32)
    pull: Vectors = _column(np.float32)
    live: Mask = _column(np.bool_)
    indexed: Mask = _column(np.bool_)
    vector: Vectors = field(default_factory=partial(np.zeros, (0, 0), np.float32))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: slice | Rows) -> "Columns":
        return Columns(*(getattr(self, name)[rows] for name in _NAMES))

    def with_room(self, rows: int, dimensions: int) -> "Columns":
        """A copy with zeros added, so that whoever holds this one is not disturbed."""
        grown = Columns(
            *(np.zeros(rows, getattr(self, name).dtype) for name in _NAMES[:-1]),  # type: ignore[call-arg]
            vector=np.zeros((rows, dimensions), np.float32),
        )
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
