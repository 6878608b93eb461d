"""Scoring the permitted records as one corpus: by cosine, then keyword matches, then neighbouring turns.

Scores lie in [0, 1] and are not scaled by the best or worst result, so a threshold can reject them all.
The constants are round values on a plateau of evidence recall over three LoCoMo conversations.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.index.view import Rows, Vectors, View

# Two turns away is the same speaker again, usually on the same subject.
NEIGHBOUR_REACH = 2
# How far neighbours pull: dated turns and parts of one document, and mere notes, which may be unrelated.
SEQUENCE_PULL = 0.5
NOTE_PULL = 0.2
# Below 1, so that the vector still orders records that hold every term.
_KEYWORD_PULL = 0.9
_BM25_K1 = 1.2
_BM25_B = 0.5
# Given a view and how many are wanted: the records that may be nearest, or None to score them all.
Nominator = Callable[[View, int], Rows | None]
_NEAREST_AT_LEAST = 50
_KEYWORD_CANDIDATES = 1_000


def term_weight(matching: int, total: int) -> float:
    """The idf of a term that `matching` of `total` records hold. Positive even when all of them do."""
    return math.log1p((total - matching + 0.5) / (matching + 0.5))


def term_scores(
    counts: NDArray[np.float32], lengths: NDArray[np.float32], mean_length: float
) -> NDArray[np.float32]:
    """BM25 without idf: 1 for a single occurrence in a record of mean length."""
    relative_lengths = lengths / mean_length if mean_length > 0 else np.ones_like(lengths)
    damping = _BM25_K1 * (1 - _BM25_B + _BM25_B * relative_lengths)
    return np.asarray(counts * (_BM25_K1 + 1) / (counts + damping), dtype=np.float32)


def fuse(
    cosines: NDArray[np.float32], keyword: NDArray[np.float32], total_weight: float
) -> NDArray[np.float32]:
    """Move each cosine towards 1 by the share of the query's terms that the record covers.

    `keyword` is each record's sum of `term_weight * term_scores`. `total_weight` is the sum of `term_weight`
    over the query's distinct terms, including those that no record holds.

    Unlike a weighted mean, this gives a record identical to the query 1 whatever its length, and leaves a
    paraphrase or translation that shares no word with the query its whole cosine.
    """
    similarity = np.clip(cosines, 0, 1)
    coverage = np.minimum(keyword / total_weight, 1) if total_weight > 0 else 0
    return np.asarray(similarity + (1 - similarity) * _KEYWORD_PULL * coverage, dtype=np.float32)


def with_neighbours(
    scores: NDArray[np.float32], linked: NDArray[np.bool_], pull: NDArray[np.float32] | float = SEQUENCE_PULL
) -> NDArray[np.float32]:
    """Move each score part of the way up to the best within `NEIGHBOUR_REACH` turns, and never past it.

    `linked[i]` says that records i and i + 1 are consecutive turns. An answer often shares no word with the
    query, while the turn that prompted it does.
    """
    best = scores
    for _ in range(NEIGHBOUR_REACH):
        nearer, best = best, best.copy()
        np.maximum(best[1:], nearer[:-1], out=best[1:], where=linked)
        np.maximum(best[:-1], nearer[1:], out=best[:-1], where=linked)
    return np.asarray(scores + pull * (best - scores), dtype=np.float32)


@dataclass(frozen=True)
class Query:
    """What a search asks for. With `diversity`, it picks from the best `pool` by marginal relevance."""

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
    weights = [term_weight(records, total) for records in matching]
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
        parts = term_scores(counts, view.columns.length.take(rows), mean_length)
        self._keyword: NDArray[Any] = np.bincount(rows, np.repeat(weights, sizes) * parts, len(view.columns))

    def all(self) -> tuple[Rows, Vectors]:
        view, columns = self._view, self._view.columns
        # Copying the selected vectors costs more than multiplying twice as many.
        if 3 * len(view) > len(columns):
            cosines = view.selected(np.vecdot(columns.vector, self._query))
        else:
            cosines = np.vecdot(view.selected(columns.vector), self._query)
        fused = fuse(cosines, view.selected(self._keyword).astype(np.float32), self._total_weight)
        threads = view.selected(columns.thread)
        return view.rows, with_neighbours(fused, threads[1:] == threads[:-1], view.selected(columns.pull))

    def best_around(self, nearest: Rows, count: int) -> tuple[Rows, Vectors]:
        """Score the `count` best of the nominees and keyword matches, and their neighbours.

        A neighbour never lifts a record past itself, so no other record can reach the page.
        """
        view, columns = self._view, self._view.columns
        matching = (self._keyword > 0).nonzero()[0]
        by_keyword = matching[_best(self._keyword.take(matching), _KEYWORD_CANDIDATES)]
        seeds = np.union1d(view.rows[nearest], by_keyword)
        best = view.rows.searchsorted(seeds[_best(self._fused(seeds), count)])
        reach = np.arange(-NEIGHBOUR_REACH, NEIGHBOUR_REACH + 1)
        places = np.unique(np.add.outer(best, reach).clip(0, len(view) - 1))
        rows = view.rows[places]
        threads = columns.thread[rows]
        linked = (np.diff(places) == 1) & (threads[1:] == threads[:-1])
        return rows, with_neighbours(self._fused(rows), linked, columns.pull[rows])

    def _fused(self, rows: Rows) -> Vectors:
        cosines = np.vecdot(self._view.columns.vector.take(rows, axis=0), self._query)
        return fuse(cosines, self._keyword[rows].astype(np.float32), self._total_weight)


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
