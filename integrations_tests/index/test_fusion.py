import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from governed_memory.index.ranking import NEIGHBOUR_REACH, fuse, term_scores, term_weight, with_neighbours


def floats(*values):
    return np.array(values, dtype=np.float32)


@pytest.mark.parametrize("total", [1, 2, 3, 1_000_000])
def test_rarer_terms_weigh_more_and_none_weighs_nothing(total):
    assert term_weight(0, total) > term_weight(1, total) >= term_weight(total, total) > 0


def test_repeats_saturate():
    absent, once, twice, stuffed = term_scores(floats(0, 1, 2, 1_000), floats(10, 10, 10, 10), 10)
    assert (absent, once) == (0, pytest.approx(1))
    assert once < twice < 2
    assert twice < stuffed < 2.2


def test_a_match_counts_for_less_in_a_long_record():
    short, long = term_scores(floats(1, 1), floats(5, 50), 10)
    assert short > 1 > long > 0


def test_records_without_terms_score_zero():
    assert term_scores(floats(0), floats(0), 0).tolist() == [0]


def test_the_vector_decides_a_query_without_terms():
    assert fuse(floats(0.25, 0.75, -0.5), floats(0, 0, 0), 0).tolist() == [0.25, 0.75, 0]


def test_a_paraphrase_keeps_its_cosine():
    assert fuse(floats(0.5), floats(0), 7).tolist() == [0.5]


def test_an_exact_keyword_beats_a_merely_similar_record():
    exact, similar = fuse(floats(0.2, 0.7), floats(3, 0), 3)
    assert exact > similar


def test_the_vector_orders_records_that_hold_every_term():
    nearer, farther = fuse(floats(0.6, 0.5), floats(3, 6), 3)
    assert nearer > farther


def test_a_long_record_identical_to_the_query_beats_a_stuffed_one():
    keyword = term_scores(floats(1, 20), floats(500, 20), 10)
    identical, stuffed = fuse(floats(1.0000001, 0.99), keyword, 1)
    assert identical == 1 > stuffed


def test_a_score_does_not_depend_on_the_other_candidates():
    assert fuse(floats(0.3, 0.9, 0.1), floats(1, 4, 0), 4)[0] == fuse(floats(0.3), floats(1), 4)[0]


def test_neighbours_gain_only_within_reach():
    near, far = [0.5] * NEIGHBOUR_REACH, [0]
    scores = floats(*far, *[0] * NEIGHBOUR_REACH, 1, *[0] * NEIGHBOUR_REACH, *far)
    assert with_neighbours(scores, np.ones(len(scores) - 1, bool)).tolist() == [*far, *near, 1, *near, *far]


def test_nothing_crosses_a_gap():
    linked = np.array([True, False, True, False])
    assert with_neighbours(floats(0, 0, 1, 0, 0), linked).tolist() == [0, 0, 1, 0.5, 0]


@pytest.mark.parametrize("scores", [[], [0.5]])
def test_too_few_records_for_neighbours(scores):
    assert with_neighbours(floats(*scores), np.empty(0, bool)).tolist() == scores


@given(st.lists(st.tuples(st.floats(-1.01, 1.01), st.floats(0, 50), st.booleans()), min_size=1))
def test_scores_stay_in_range_and_the_best_stays_best(records):
    cosines, keyword, linked = zip(*records, strict=True)
    fused = fuse(floats(*cosines), floats(*keyword), 10)
    before = fused.copy()
    final = with_neighbours(fused, np.array(linked[1:], dtype=bool))
    assert final.dtype == np.float32
    assert (fused == before).all()
    assert ((fused >= 0) & (fused <= final) & (final <= 1)).all()
    assert final.max() == final[fused.argmax()] == fused.max()
