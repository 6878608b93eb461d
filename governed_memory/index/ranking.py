"""Scoring the permitted records of several spaces as one corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.index import fusion
from governed_memory.index.columns import Rows, Vectors
from governed_memory.index.view import View

# Given a view and how many are wanted: the records that may be nearest, or None to score them all.
Nominator = Callable[[View, int], Rows | None]

_NEAREST_AT_LEAST = 50
_KEYWORD_CANDIDATES = 1_000


@dataclass(frozen=True)
class Query:
    """What a search asks for. `diversity` above 0 picks from the best `pool` by maximal marginal relevance."""

    vector: Vectors
    terms: Sequence[str]
    k: int
    offset: int = 0
    min_score: float = 0.0
    diversity: float = 0.0
    pool: int = 0


class Ranked(NamedTuple):
    score: float
    position: int
    id: str
    vector: Vectors


def rank(views: Sequence[View], query: Query, nominate: Nominator) -> list[Ranked]:
    """The query's page of records, best first. Of equal scores, the newer record comes first."""
    views = [view for view in views if len(view)]
    if not views:
        return []
    total = sum(map(len, views))
    mean_length = sum(float(view.selected(view.columns.length).sum()) for view in views) / total
    matching = map(sum, zip(*(view.matches.sizes for view in views), strict=True))
    weights = [fusion.term_weight(records, total) for records in matching]
    wanted = query.offset + query.k
    pool = max(wanted, query.pool) if query.diversity else wanted
    found: list[Ranked] = []
    for view in views:
        scorer = _Scorer(view, query.vector, weights, mean_length)
        nearest = nominate(view, max(2 * pool, _NEAREST_AT_LEAST))
        rows, scores = scorer.all() if nearest is None else scorer.best_around(nearest, pool)
        best = _best(scores, pool)
        for row, score in zip(rows[best].tolist(), scores[best].tolist(), strict=True):
            if score >= query.min_score:
                position = int(view.columns.position[row])
                found.append(Ranked(score, position, view.entries[row].id, view.columns.vector[row]))
    found = sorted(found, key=lambda ranked: ranked[:2], reverse=True)[:pool]
    return (diversified(found, wanted, query.diversity) if query.diversity else found)[query.offset :]


class _Scorer:
    """Scores one view's records. Each method returns the rows that it scored, and their scores.

    It multiplies row by row. A matrix product's rounding depends on a row's place, which would let withheld
    records affect the scores.
    """

    def __init__(self, view: View, query: Vectors, weights: list[float], mean_length: float) -> None:
        self._view, self._query, self._total_weight = view, query, sum(weights)
        sizes, rows, counts = view.matches
        parts = fusion.term_scores(counts, view.columns.length.take(rows), mean_length)
        self._keyword: NDArray[Any] = np.bincount(rows, np.repeat(weights, sizes) * parts, len(view.columns))

    def all(self) -> tuple[Rows, Vectors]:
        view, columns = self._view, self._view.columns
        # Copying the selected vectors costs more than multiplying twice as many.
        if 3 * len(view) > len(columns):
            cosines = view.selected(np.vecdot(columns.vector, self._query))
        else:
            cosines = np.vecdot(view.selected(columns.vector), self._query)
        fused = fusion.fuse(cosines, view.selected(self._keyword).astype(np.float32), self._total_weight)
        threads = view.selected(columns.thread)
        return view.rows, fusion.with_neighbours(
            fused, threads[1:] == threads[:-1], view.selected(columns.pull)
        )

    def best_around(self, nearest: Rows, count: int) -> tuple[Rows, Vectors]:
        """Score the `count` best of the nominees and keyword matches, and their neighbours.

        A neighbour never lifts a record past itself, so no other record can reach the page.
        """
        view, columns = self._view, self._view.columns
        matching = (self._keyword > 0).nonzero()[0]
        by_keyword = matching[_best(self._keyword.take(matching), _KEYWORD_CANDIDATES)]
        seeds = np.union1d(view.rows[nearest], by_keyword)
        best = view.rows.searchsorted(seeds[_best(self._fused(seeds), count)])
        reach = np.arange(-fusion.NEIGHBOUR_REACH, fusion.NEIGHBOUR_REACH + 1)
        places = np.unique(np.add.outer(best, reach).clip(0, len(view) - 1))
        rows = view.rows[places]
        threads = columns.thread[rows]
        linked = (np.diff(places) == 1) & (threads[1:] == threads[:-1])
        return rows, fusion.with_neighbours(self._fused(rows), linked, columns.pull[rows])

    def _fused(self, rows: Rows) -> Vectors:
        cosines = np.vecdot(self._view.columns.vector.take(rows, axis=0), self._query)
        return fusion.fuse(cosines, self._keyword[rows].astype(np.float32), self._total_weight)


def _best(scores: NDArray[np.floating], count: int) -> Rows:
    """The indices of the `count` highest scores; of equal ones, the last."""
    if len(scores) <= count:
        return np.arange(len(scores))
    threshold = np.partition(scores, -count)[-count]
    above, level = (scores > threshold).nonzero()[0], (scores == threshold).nonzero()[0]
    return np.concatenate([above, level[len(above) - count :]])


def diversified(found: list[Ranked], count: int, diversity: float) -> list[Ranked]:
    """Pick `count` records by maximal marginal relevance."""
    if not found:
        return found
    vectors = np.array([ranked.vector for ranked in found])
    merit = (1 - diversity) * np.array([ranked.score for ranked in found])
    likeness = np.full(len(found), -1.0)
    picked = [0]
    while len(picked) < min(count, len(found)):
        merit[picked[-1]] = -np.inf
        likeness = np.maximum(likeness, vectors @ vectors[picked[-1]])
        picked.append(int((merit - diversity * likeness).argmax()))
    return [found[at] for at in picked]
