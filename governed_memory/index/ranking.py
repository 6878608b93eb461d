"""Scoring the permitted records of several spaces as one corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from governed_memory.index import fusion
from governed_memory.index.space import Rows, Vectors, View

# Given a view and how many are wanted: the records that may be nearest, or None to score them all.
Nominator = Callable[[View, int], Rows | None]

_NEAREST_AT_LEAST = 50
_KEYWORD_CANDIDATES = 1_000


@dataclass(frozen=True)
class Query:
    """`diversity` above 0 picks from the best `pool` by maximal marginal relevance."""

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
    """Best first; of equal scores, the newer."""
    views = [view for view in views if len(view)]
    if not views:
        return []
    total = sum(map(len, views))
    mean_length = sum(float(view.lengths.sum(dtype=np.float64)) for view in views) / total
    matching = np.add.reduce([(view.counts > 0).sum(axis=1) for view in views])
    weights = [fusion.term_weight(records, total) for records in matching.tolist()]
    wanted = query.offset + query.k
    pool = max(wanted, query.pool) if query.diversity else wanted
    found: list[Ranked] = []
    for view in views:
        scores = _scores(
            view, query.vector, weights, mean_length, nominate(view, max(2 * pool, _NEAREST_AT_LEAST))
        )
        for at in _best(scores, pool).tolist():
            if scores[at] >= query.min_score:
                vector = view.all_vectors[view.rows[at]]
                found.append(Ranked(float(scores[at]), int(view.positions[at]), view.entry(at).id, vector))
    found = sorted(found, key=lambda ranked: ranked[:2], reverse=True)[:pool]
    return (_diversified(found, wanted, query.diversity) if query.diversity else found)[query.offset :]


def _scores(
    view: View, vector: Vectors, weights: list[float], mean_length: float, nearest: Rows | None
) -> Vectors:
    terms, having = view.counts.nonzero()
    parts = np.array(weights)[terms] * fusion.term_scores(
        view.counts[terms, having], view.lengths[having], mean_length
    )
    keyword = np.bincount(having, parts, len(view)).astype(np.float32)
    linked = view.threads[1:] == view.threads[:-1]
    if nearest is None:
        return fusion.with_neighbours(
            fusion.fuse(view.vectors() @ vector, keyword, sum(weights)), linked, view.pulls
        )
    matching = keyword.nonzero()[0]
    seeds = np.concatenate([nearest, matching[_best(keyword[matching], _KEYWORD_CANDIDATES)]])
    reach = np.arange(-fusion.NEIGHBOUR_REACH, fusion.NEIGHBOUR_REACH + 1)
    scored = np.unique(np.add.outer(seeds, reach).clip(0, len(view) - 1))
    fused = fusion.fuse(view.vectors(scored) @ vector, keyword[scored], sum(weights))
    scores = np.full(len(view), -1, np.float32)
    scores[scored] = fusion.with_neighbours(
        fused, (np.diff(scored) == 1) & linked[scored[:-1]], view.pulls[scored]
    )
    return scores


def _best(scores: Vectors, count: int) -> Rows:
    """The indices of the `count` highest scores; of equal ones, the last."""
    if len(scores) <= count:
        return np.arange(len(scores))
    threshold = np.partition(scores, -count)[-count]
    above, level = (scores > threshold).nonzero()[0], (scores == threshold).nonzero()[0]
    return np.concatenate([above, level[len(above) - count :]])


def _diversified(found: list[Ranked], count: int, diversity: float) -> list[Ranked]:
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
