"""Which rows of a space hold each term, and how often."""

from array import array
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from governed_memory.index.columns import Mask, Rows, Vectors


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
