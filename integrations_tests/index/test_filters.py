from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from governed_memory.errors import InvalidInput
from governed_memory.index.filters import compile_filter
from governed_memory.limits import MAX_NESTING

METADATA = {
    "city": "Große Straße",
    "size": 10,
    "one": 1,
    "yes": True,
    "day": "2024-03-01",
    "empty": None,
    "tags": ["VIP", 1],
    "d": {"e": 1, "f": {"g": "deep"}},
    "a.b": "literal",
    "a": {"b": "path"},
}

MATCHING = [
    {},
    {"size": 10.0},
    {"yes": True, "one": 1},
    {"size": {"$gt": 9, "$gte": 10, "$lt": 10.5, "$lte": 10}},
    {"day": {"$gte": "2024-01-01"}},
    {"size": {"$in": [3, 10.0]}},
    {"size": {"$in": {3, 10}}},
    {"tags": ["VIP", 1.0]},
    {"tags": {"$in": [["VIP", 1]]}},
    {"tags": {"$contains": "VIP"}},
    {"tags": {"$icontains": "vip"}},
    {"tags": {"$not_contains": "VI"}},
    {"city": {"$contains": "Str"}},
    {"city": {"$icontains": "STRASSE"}},
    {"missing": None},
    {"empty": None},
    {"missing": {"$in": [None]}},
    {"missing": {"$ne": 1, "$nin": [1], "$not_contains": "x", "$exists": False}},
    {"empty": {"$exists": True}},
    {"d": {"e": 1}},
    {"d": {"f": {"g": {"$contains": "ee"}}}},
    {"d.f.g": "deep"},
    {"a.b": "literal"},
    {"a": {"$eq": {"b": "path"}}},
    {"size.deeper": None},
    {"$and": []},
    {"$or": [{"size": 1}, {"$and": [{"one": 1}, {"$not": {"yes": False}}]}]},
    {"size": {"$not": {"$gt": 10}}},
    {"size": {"$or": [{"$lt": 0}, {"$gt": 5}]}},
]

NOT_MATCHING = [
    {"size": "10"},
    {"size": 10, "one": 2},
    {"one": True},
    {"yes": 1},
    {"yes": {"$in": [1]}},
    {"yes": {"$gt": 0}},
    {"tags": ["VIP", True]},
    {"tags": [1, "VIP"]},
    {"tags": "VIP"},
    {"tags": {"$contains": True}},
    {"size": {"$gt": 10}},
    {"size": {"$lt": 10}},
    {"size": {"$gt": "1"}},
    {"size": {"$contains": 1}},
    {"size": {"$in": []}},
    {"size": {"$nin": [10]}},
    {"day": {"$gt": 1}},
    {"day": {"$contains": 2}},
    {"city": {"$contains": "str"}},
    {"missing": {"$lt": 1}},
    {"missing": {"$ne": None}},
    {"missing": {"$exists": True}},
    {"d": {"$eq": {"e": 1}}},
    {"d": {"e": True}},
    {"d": {}},
    {"size": {"e": 1}},
    {"a.b": "path"},
    {"$or": []},
]


@pytest.mark.parametrize("spec", MATCHING, ids=str)
def test_matches(spec):
    assert compile_filter(spec)(METADATA) is True


@pytest.mark.parametrize("spec", NOT_MATCHING, ids=str)
def test_does_not_match(spec):
    assert compile_filter(spec)(METADATA) is False


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (["secret"], "mapping"),
        ({"secret": {"$regex": "secret"}}, "$regex"),
        ({"$5 secret": 1}, "Unknown"),
        ({"$or": [{}, {"secret": {"$like": 1}}]}, "$like"),
        ({"$eq": "secret"}, "under a field"),
        ({"secret": {"$in": "secret"}}, "$in takes a list"),
        ({"secret": {"$gt": ["secret"]}}, "$gt"),
        ({"secret": {"$lte": True}}, "bool"),
        ({"secret": {"$exists": "secret"}}, "$exists"),
        ({"secret": {"$icontains": 1}}, "$icontains"),
        ({"$and": {"secret": 1}}, "$and"),
        ({"$or": ["secret"]}, "$or"),
        ({"$not": ["secret"]}, "$not"),
        ({"secret": {"secret"}}, "$in"),
        ({"secret": date(2024, 1, 1)}, "date"),
        ({"secret": float("nan")}, "NaN"),
        ({1: "secret"}, "strings"),
    ],
)
def test_a_bad_filter_is_refused_at_once_and_not_quoted(spec, named):
    with pytest.raises(InvalidInput) as caught:
        compile_filter(spec)
    assert named in str(caught.value)
    assert "secret" not in str(caught.value)


def test_nesting_is_limited():
    spec = {"a": 1}
    for _ in range(MAX_NESTING - 1):
        spec = {"a": spec}
    assert compile_filter(spec)(spec)
    with pytest.raises(InvalidInput, match="nest"):
        compile_filter({"a": spec})


def test_later_changes_to_the_spec_are_ignored():
    wanted = [1]
    matches = compile_filter({"n": {"$in": wanted}})
    wanted.append(2)
    assert not matches({"n": 2})


def test_a_long_list_is_not_scanned():
    comparisons = []

    class Watched(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str.__eq__(self, other)

    assert compile_filter({"id": {"$in": [str(n) for n in range(10_000)]}})({"id": Watched("9999")})
    assert len(comparisons) == 1


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("efg"), inner),
    max_leaves=6,
)


@given(JSON)
def test_no_stored_value_makes_a_filter_raise(value):
    metadata = dict.fromkeys(METADATA, value)
    for spec in MATCHING + NOT_MATCHING:
        assert compile_filter(spec)(metadata) is not compile_filter({"$not": spec})(metadata)


@pytest.mark.parametrize(
    ("stored", "condition", "matches"),
    [
        ("2024-03-01T22:00:00-07:00", {"$gte": "2024-03-02T00:00:00Z"}, True),
        ("2024-03-01T22:00:00-07:00", {"$lt": "2024-03-02"}, False),
        ("2024-03-02T01:00:00+0530", {"$lt": "2024-03-01 20:00"}, True),
        ("2024-03-02T00:00:00.5Z", {"$gt": "2024-03-02T00:00:00Z"}, True),
        ("2024-03-02T00:00:00.000000002Z", {"$gt": "2024-03-02T00:00:00.000000001Z"}, True),
        ("2024-03-02T00:00:00.000+00:00", "2024-03-02T00:00:00Z", True),
        ("2024-03-02T01:00:00+01:00", {"$nin": ["2024-03-02T00:00:00Z"]}, False),
        ("0001-01-01T00:00:00+14:00", {"$lt": "9999-12-31T23:59:59-12:00"}, True),
        ("2024-03-02T00:00:00Z", {"$gte": "2024-03"}, True),
        ("2024-13-45", "2024-13-45", True),
        ("20240302", "2024-03-02", False),
    ],
)
def test_times_compare_as_times(stored, condition, matches):
    assert compile_filter({"when": condition})({"when": stored}) is matches


def test_a_time_is_not_ordered_against_a_day_that_does_not_exist_or_a_date_in_another_form():
    with pytest.raises(InvalidInput, match="does not exist"):
        compile_filter({"when": {"$lt": "2026-02-30"}})
    before = compile_filter({"when": {"$lt": "2026-02-28"}})
    assert [before({"when": when}) for when in ("03/15/2026", "2026-01")] == [False, True]
