"""What a caller may not read has no effect on what it gets."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governed_memory import GovernedMemory
from integrations_tests.support import BOB, DANA, JANE, Clock, hashed_words

HIDDEN = ["user", "tenant", "purpose", "untrusted", "quarantined", "expired", "held"]
phrases = st.lists(st.sampled_from(["tea", "milk", "merger", "oslo", "may"]), min_size=1, max_size=4)
shapes = st.sampled_from([{"at": "2023-05-08"}, {"ref": "doc"}, {}])
writes = st.tuples(
    st.just("visible") | st.sampled_from(HIDDEN), phrases, shapes, st.sampled_from(["user", "team:cx"])
)
tenants = map(str, count())


@pytest.fixture(scope="module")
def world():
    clock = Clock()
    with GovernedMemory(":memory:", embedder=hashed_words, clock=clock) as memory:
        yield memory, clock


def results(memory, clock, script, query):
    jane = replace(JANE, tenant=next(tenants))
    others = {
        "user": replace(BOB, tenant=jane.tenant, teams=[]),
        "tenant": replace(jane, tenant=next(tenants)),
        "purpose": replace(jane, purpose="sales"),
    }
    chat, reader = memory.conversation(jane), memory.conversation(jane)
    for number, (kind, words, shape, audience) in script:
        options = {"audience": audience, "metadata": {"number": number}, **shape} | {
            "user": {"audience": "user"},
            "untrusted": {"source": "email"},
            "expired": {"expires": timedelta(seconds=1)},
            "held": {"audience": "team:cx", "sensitivity": ["health"]},
        }.get(kind, {})
        writer = memory.conversation(others[kind]) if kind in others else chat
        record = writer.write(" ".join(words), **options)
        if kind == "quarantined":
            memory.admin(replace(DANA, tenant=jane.tenant)).quarantine(record.id, cascade=False)
    clock.now += timedelta(minutes=1)
    searches = [{"k": 20}, {"k": 2, "offset": 1}, {"k": 3, "diversity": 0.5}]
    found = [reader.search(" ".join(query), **options) for options in searches]
    return [[(hit.record.metadata["number"], hit.score) for hit in hits] for hits in found]


@settings(max_examples=40)
@given(st.lists(writes, min_size=6, max_size=14), phrases)
def test_unreadable_records_change_neither_results_nor_scores(world, script, query):
    mixed = list(enumerate(script))
    visible = [step for step in mixed if step[1][0] == "visible"]
    alone = results(*world, visible, query)
    assert len(alone[0]) == len(visible)
    assert results(*world, mixed, query) == alone
