"""Scoring the permitted records as one corpus: by cosine, then keyword matches, then neighbouring turns.

Scores lie in [0, 1] and are not scaled by the best or worst result, so a threshold can reject them all.
The constants are round values on a plateau of evidence recall over three LoCoMo conversations.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from governed_memory.index.turns import Dialogue
from governed_memory.index.view import Rows, Vectors, View

# Two turns away is the same speaker again, usually on the same subject.
NEIGHBOUR_REACH = 2
# How far neighbours pull: dated turns and parts of one document, and mere notes, which may be unrelated.
SEQUENCE_PULL = 0.5
NOTE_PULL = 0.2
# Below 1, so that the vector still orders records that hold every term.
_KEYWORD_PULL = 0.9
# In a dialogue, how far a term counts for a turn when only a neighbour holds it.
_NEARBY_TERM = 0.4
# Terms that lie scattered over a longer text than this say ever less about it. Its passages are scored too.
_FOCUSED_TERMS = 150
_BM25_K1 = 1.2
_BM25_B = 0.5
# Given a view and how many are wanted: the records that may be nearest, or None to score them all.
Nominator = Callable[[View, int], Rows | None]
_NEAREST_AT_LEAST = 50
_KEYWORD_CANDIDATES = 1_000
_QUICK_TO_SORT = 200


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
    similarity = np.minimum(np.maximum(cosines, 0), 1)
    coverage = np.minimum(keyword / total_weight, 1) if total_weight > 0 else 0
    return np.asarray(similarity + (1 - similarity) * _KEYWORD_PULL * coverage, dtype=np.float32)


def with_neighbours(
    scores: NDArray[np.float32], linked: NDArray[np.bool_], pull: NDArray[np.float32] | float = SEQUENCE_PULL
) -> NDArray[np.float32]:
    """Move each score part of the way up to the best within `NEIGHBOUR_REACH` turns, and never past it.

    `linked[i]` says that records i and i + 1 are consecutive turns. An answer often shares no word with the
    query, while the turn that prompted it does.
    """
    return np.asarray(scores + pull * (_best_nearby(scores, linked) - scores), dtype=np.float32)


def _best_nearby(scores: Vectors, linked: NDArray[np.bool_]) -> Vectors:
    best = scores
    for _ in range(NEIGHBOUR_REACH):
        nearer, best = best, best.copy()
        np.maximum(best[1:], nearer[:-1] * linked, out=best[1:])
        np.maximum(best[:-1], nearer[1:] * linked, out=best[:-1])
    return best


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
    text: str = ""
    hops: int = 1


class Ranked(NamedTuple):
    """`span` is a long record's best passage, `names` what that or the record names, and `via` a path."""

    score: float
    position: int
    id: str
    vector: Vectors
    span: tuple[int, int] | None = None
    names: tuple[str, ...] = ()
    via: tuple[str, ...] = ()


def rank(views: Sequence[View], query: Query, nominate: Nominator) -> list[Ranked]:
    """The query's page of records, best first. Of equal scores, the newer record comes first."""
    wanted = query.offset + query.k
    pool = max(wanted, query.pool) if query.diversity else wanted
    scored: list[tuple[float, int, int, Scorer]] = []
    for scorer in scorers_for(views, query):
        nearest = nominate(scorer.view, max(2 * pool, _NEAREST_AT_LEAST))
        rows, scores = scorer.all() if nearest is None else scorer.best_around(nearest, pool)
        best = best_of(scores, pool)
        rows = rows[best]
        positions = scorer.view.columns.position[rows]
        scored += zip(scores[best].tolist(), positions.tolist(), rows.tolist(), repeat(scorer))
    # No two records have one position, so the comparison goes no further.
    scored.sort(reverse=True)
    found = [scorer.ranked(row, score) for score, _, row, scorer in scored[:pool] if score >= query.min_score]
    return (diversified(found, wanted, query.diversity) if query.diversity else found)[query.offset :]


def scorers_for(views: Sequence[View], query: Query) -> list["Scorer"]:
    """One for each view that has records, with the statistics of them all."""
    views = [view for view in views if view.rows.size]
    if not views:
        return []
    lengths = np.concatenate([view.selected(view.columns.length) for view in views])
    total, mean_length = len(lengths), float(np.minimum(lengths, _FOCUSED_TERMS).mean(dtype=np.float64))
    matching = map(sum, zip(*(view.matches.sizes for view in views), strict=True))
    weights = np.array([term_weight(records, total) for records in matching])
    return [Scorer(view, query, weights, mean_length) for view in views]


class Scorer:
    """Scores one view's records.

    It multiplies row by row. A matrix product's rounding depends on a row's place, which would let withheld
    records affect the scores.
    """

    def __init__(self, view: View, query: Query, weights: NDArray[np.float64], mean_length: float) -> None:
        self.view, self._query, self._total_weight = view, query, float(weights.sum())
        sizes, rows, counts = view.matches
        self._parts: Vectors = counts
        if rows.size:
            lengths = view.columns.length.take(rows)
            focused = np.minimum(lengths, _FOCUSED_TERMS)
            parts = term_scores(counts, focused, mean_length) * (focused / lengths)
            self._parts = (weights.repeat(sizes) * parts).astype(np.float32)
        self.keyword: Vectors = np.bincount(rows, self._parts, len(view.columns)).astype(np.float32)
        self._dialogue = Dialogue.of(view, query.text, query.terms)
        self._by_best_passage: Vectors | None = None
        if passages := view.passages:
            sizes, rows, counts = passages.matches
            parts = weights.repeat(sizes) * term_scores(counts, np.ones_like(counts), 1)
            keyword = np.bincount(rows, parts, len(passages.owner)).astype(np.float32)
            self._by_passage = fuse(np.vecdot(passages.vector, query.vector), keyword, self._total_weight)
            self._by_best_passage = np.zeros(len(view.columns), np.float32)
            np.maximum.at(self._by_best_passage, passages.owner, self._by_passage)

    def all(self) -> tuple[Rows, Vectors]:
        """The view's rows, and their scores."""
        threads = self.view.selected(self.view.columns.thread)
        return self.view.rows, self._in_sequence(self.view.rows, threads[1:] == threads[:-1])

    def best_around(self, nearest: Rows, count: int) -> tuple[Rows, Vectors]:
        """Score the best of the nominees, keyword matches and passages, and their neighbours.

        A neighbour never lifts a record past itself, so outside a dialogue no other can reach the page.
        """
        view, columns = self.view, self.view.columns
        matching = (self.keyword > 0).nonzero()[0]
        seeds = np.union1d(view.rows[nearest], matching[best_of(self.keyword[matching], _KEYWORD_CANDIDATES)])
        if self._by_best_passage is not None:
            seeds = np.union1d(seeds, view.rows[best_of(view.selected(self._by_best_passage), count)])
        count = max(4 * count, _NEAREST_AT_LEAST) if self._dialogue else count
        best = view.rows.searchsorted(seeds[best_of(self.fused(seeds), count)])
        reach = np.arange(-NEIGHBOUR_REACH, NEIGHBOUR_REACH + 1)
        places = np.unique(np.add.outer(best, reach).clip(0, len(view) - 1))
        rows = view.rows[places]
        threads = columns.thread[rows]
        return rows, self._in_sequence(rows, (np.diff(places) == 1) & (threads[1:] == threads[:-1]))

    def fused(self, rows: Rows, keyword: Vectors | None = None) -> Vectors:
        """The rows' own scores, by meaning and keywords: the whole text's, or its best passage's."""
        query = self._query.vector
        cosines = self._cosines(rows, query)
        if dialogue := self._dialogue:
            # The query's length is the share of it that the model read.
            cosines -= dialogue.small_talk(rows, self._cosines(rows, dialogue.usual)) * np.linalg.norm(query)
        scores = fuse(cosines, self.keyword[rows] if keyword is None else keyword, self._total_weight)
        return scores if self._by_best_passage is None else np.maximum(scores, self._by_best_passage[rows])

    def ranked(self, row: int, score: float, naming: str | None = None) -> Ranked:
        """A long record comes with its best passage: of those that name the entity `naming`, if any does."""
        columns, passages = self.view.columns, self.view.passages
        whole = (score, int(columns.position[row]), columns.id[row], columns.vector[row])
        if passages is None or not (own := (passages.owner == row).nonzero()[0].tolist()):
            return Ranked(*whole, None, columns.names[row])
        best = max(own, key=lambda at: (naming in passages.entries[at].names, self._by_passage[at]))
        span, names = passages.entries[best]
        return Ranked(*whole, span, tuple(dict.fromkeys(names + columns.names[row])))

    def _cosines(self, rows: Rows, other: Vectors) -> Vectors:
        vectors = self.view.columns.vector
        # Copying the selected vectors costs more than multiplying twice as many.
        if 3 * len(rows) > len(vectors):
            return np.asarray(np.vecdot(vectors, other).take(rows))
        return np.asarray(np.vecdot(vectors.take(rows, axis=0), other))

    def _in_sequence(self, rows: Rows, linked: NDArray[np.bool_]) -> Vectors:
        columns = self.view.columns
        if self._dialogue is None:
            scores = self.fused(rows)
            return with_neighbours(scores, linked, columns.pull[rows]) if linked.any() else scores
        # A question and its answer hold the query's terms between them.
        keyword, nearby = self.keyword[rows], np.zeros(len(rows), np.float32)
        sizes, holders, _ = self.view.matches
        for start, end in pairwise(accumulate(filter(None, sizes), initial=0)):
            part = np.zeros(len(columns), np.float32)
            part[holders[start:end]] = self._parts[start:end]
            nearby += _best_nearby(part[rows], linked)
        scores = self.fused(rows, keyword + _NEARBY_TERM * (nearby - keyword) * columns.dated[rows])
        return with_neighbours(scores, linked, columns.pull[rows]) * self._dialogue.worth(rows)


def best_of(scores: NDArray[np.floating], count: int) -> Rows:
    """The indices of the `count` highest scores; of equal ones, the last."""
    if len(scores) <= count:
        return np.arange(len(scores))
    if len(scores) <= _QUICK_TO_SORT:
        return scores.argsort(kind="stable")[len(scores) - count :]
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
