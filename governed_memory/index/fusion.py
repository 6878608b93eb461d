"""The scoring formula: cosine, raised by keyword matches, then by neighbouring turns.

Scores lie in [0, 1] and are not scaled by the best or worst result, so a threshold can reject them all.
The constants are round values on a plateau of evidence recall over three LoCoMo conversations.
"""

import math

import numpy as np
from numpy.typing import NDArray

# Two turns away is the same speaker again, usually on the same subject.
NEIGHBOUR_REACH = 2

# How far neighbours pull: dated turns and parts of one document, and mere notes, which may be unrelated.
SEQUENCE_PULL = 0.5
NOTE_PULL = 0.2

# Below 1, so that the vector still orders records that hold every term.
_KEYWORD_PULL = 0.9
_BM25_K1 = 1.2
_BM25_B = 0.5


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
