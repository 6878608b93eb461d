"""Random operations by one trusted user give the stock stores' answers, wherever those agree."""

import json
import random
from collections import Counter

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from integrations_tests.support import JANE
from langgraph_governed_memory import GovernedStore

LABELS = ["a", "ab", "A", "a_", "%", "é"]
KEYS = ["k", "K", "k.1", "6f1c1f0e-8f0b-4f0e-9a51-0c2d6f6e7a11"]
FIELDS = {
    "n": [0, 1, 2, 2.5, 9, 10, -3],
    "word": ["tea", "Tea", "it's", "", "茶", None],
    "flag": [True, False],
    "tags": [[], ["x"], ["x", "y"]],
    "deep": [{"e": 1}, {"e": {"f": [1]}}],
}
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]
EVERYTHING = 1_000


class Operations:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.namespaces = [self.labels(LABELS, 1, 3) for _ in range(12)]

    def labels(self, choices, fewest, most):
        return tuple(self.random.choices(choices, k=self.random.randint(fewest, most)))

    def address(self):
        return self.random.choice(self.namespaces), self.random.choice(KEYS)

    def put(self):
        present = [field for field in FIELDS if field == "n" or self.random.random() < 0.7]
        return PutOp(*self.address(), {field: self.random.choice(FIELDS[field]) for field in present})

    def delete(self):
        return PutOp(*self.address(), None)

    def get(self):
        return GetOp(*self.address())

    def search(self):
        prefix = self.random.choice(self.namespaces)[: self.random.randint(0, 3)]
        fields = self.random.sample(list(FIELDS), self.random.choice([0, 1, 1, 2]))
        page = self.random.choice([(EVERYTHING, 0), (EVERYTHING, 0), (2, 0), (3, 1), (0, 0)])
        return SearchOp(prefix, {field: self.condition(field) for field in fields} or None, *page)

    def condition(self, field):
        operand = self.random.choice(FIELDS[field])
        operator = self.random.choice([None, *(OPERATORS if field == "n" else [None, "$eq", "$ne"])])
        return {operator: operand} if operator else operand

    def list_namespaces(self):
        kinds = self.random.sample(["prefix", "suffix"], self.random.choice([0, 1, 1, 2]))
        conditions = tuple(MatchCondition(kind, self.labels([*LABELS, "*", "*"], 1, 2)) for kind in kinds)
        page = self.random.choice([(100, 0), (100, 0), (2, 0), (3, 1)])
        return ListNamespacesOp(conditions, self.random.choice([None, None, 1, 2]), *page)

    def batch(self):
        makers = [self.put, self.delete, self.get, self.search, self.list_namespaces]
        return [make() for make in self.random.choices(makers, [4, 1, 4, 4, 3], k=self.random.randint(1, 5))]


def comparable(op, result):
    def described(item):
        return json.dumps([item.namespace, item.key, item.value], sort_keys=True)

    if isinstance(op, SearchOp):
        # The stock stores have no common order, so a page can agree only in its length.
        return sorted(map(described, result)) if op.limit == EVERYTHING else len(result)
    return described(result) if isinstance(op, GetOp) and result else result


def stock_answer(store, op):
    try:
        return comparable(op, store.batch([op])[0])
    except (ValueError, TypeError) as refusal:
        return refusal


@pytest.fixture
def stock_stores(new_postgres_url):
    with (
        SqliteStore.from_conn_string(":memory:") as sqlite,
        PostgresStore.from_conn_string(new_postgres_url()) as postgres,
    ):
        sqlite.setup()
        postgres.setup()
        yield [InMemoryStore(), sqlite, postgres]


@pytest.mark.parametrize(("location", "seed"), [("sqlite", 1), ("postgres", 2)], indirect=["location"])
def test_answers_match_the_stock_stores(memory, stock_stores, seed):
    governed = GovernedStore(memory, principal=JANE, source="user")
    operations, compared = Operations(seed), Counter()
    for _ in range(130):
        batch = operations.batch()
        for op, result in zip(batch, governed.batch(batch), strict=True):
            if isinstance(op, PutOp):
                assert result is None
                continue
            first, *others = (stock_answer(store, op) for store in stock_stores)
            if all(other == first for other in others):
                assert comparable(op, result) == first, op
                compared[type(op)] += bool(result)
        for store in stock_stores:
            store.batch([op for op in batch if isinstance(op, PutOp)])

    assert len(compared) == 3
    assert min(compared.values()) >= 15, "too few answers that were not empty"
    assert compared.total() >= 80
