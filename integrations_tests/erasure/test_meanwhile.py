"""An erasure finds what it reaches on a snapshot. Other calls go on until it takes the lock."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from governed_memory import Conflict, Denied, NotFound
from governed_memory.engine.erasure_reach import Selector, matching_records, reach_of, surroundings
from governed_memory.engine.work import Call
from governed_memory.ledger.erasures import Survey
from integrations_tests.erasure.support import erase, on_sqlite, visible
from integrations_tests.support import BOB, DANA, JANE


@pytest.fixture
def before_the_lock(monkeypatch):
    def arrange(step):
        real, waiting = Call.transaction, [step]

        def transaction(call):
            while call.name == "erase" and waiting:
                waiting.pop()()
            return real(call)

        monkeypatch.setattr(Call, "transaction", transaction)

    return arrange


def test_no_record_is_opened_under_the_lock_though_the_tenant_is_busy(
    memory, chat, admin, before_the_lock, monkeypatch
):
    chat.write_many(["One", "Two"])
    plan, bobs, opened = admin.plan_erasure(subject="jane"), memory.conversation(BOB), []

    def others_work():
        bobs.write("His own")
        bobs.list()
        monkeypatch.setattr(Survey, "_try_to_open", lambda _, row: opened.append(row.id))

    before_the_lock(others_work)
    receipt = admin.erase(plan.id, idempotency_key="k")
    assert (receipt.complete, len(receipt.records), opened) == (True, 2, [])


def test_a_copy_made_just_before_the_lock_spoils_the_plan(memory, chat, admin, before_the_lock):
    record = chat.write("Secret")
    plan = admin.plan_erasure(ids=[record.id])
    before_the_lock(lambda: chat.write("Copy", parents=[record.id]))
    with pytest.raises(Conflict, match="has changed"):
        admin.erase(plan.id, idempotency_key="k")
    assert (visible(memory, JANE), admin.receipts()) == (["Copy", "Secret"], [])


def test_what_is_only_related_is_counted_as_it_is_under_the_lock(chat, admin, before_the_lock):
    record = chat.write("Secret")
    plan = admin.plan_erasure(ids=[record.id])
    before_the_lock(lambda: chat.get(record.id) and chat.write("After reading it"))
    assert admin.erase(plan.id, idempotency_key="k").left["records"] == 1


@on_sqlite
@pytest.mark.parametrize("seed", range(6))
def test_the_same_surroundings_mean_the_same_reach(memory, admin, seed):
    rng, ids, chats, kept = random.Random(seed), [], [], []
    people = [replace(who, roles=["publisher"]) for who in (JANE, BOB)]

    def write(chat):
        options = {
            "key": rng.choice("ab"),
            "audience": "team:cx",
            "subjects": ["jane"],
            "ref": "doc",
            "source": "user",
            "parents": ids[-1:],
            "hold": True,
        }
        chosen = {name: value for name, value in options.items() if rng.random() < 0.3}
        ids.append(chat.write(rng.choice("XYZ"), **chosen).id)

    steps = [
        *[write] * 5,
        lambda chat: chat.get(rng.choice(ids)),
        lambda chat: chat.delete(rng.choice(ids)),
        lambda chat: chat.purge(rng.choice(ids)),
        lambda chat: chat.state.put("k", b"state"),
        lambda chat: chat.state.clear(),
        lambda chat: chat.observe("email"),
        lambda chat: chat.authorize("refund"),
        lambda chat: chats.append(memory.conversation(chat.principal, continues=chat)),
        lambda _: chats.append(memory.conversation(rng.choice(people))),
        lambda _: [rng.choice([admin.approve, admin.reject])(each.id) for each in admin.reviews()[:1]],
        lambda _: erase(admin, ids=[rng.choice(ids)]),
    ]

    def found(operation, selector, lineage):
        matches = matching_records(operation, selector, (), -1)
        return reach_of(operation, selector, matches, include_lineage=lineage)

    def covered(reach):
        places = {space: sorted(each) for space, each in reach.places.items()}
        return replace(reach, places=places, revision=0, lookouts={}, traced=set(), met=set())

    chats += map(memory.conversation, people)
    ids.append(chats[0].write("First", key="a", audience="team:cx").id)
    for _ in range(70):
        selectors = [
            Selector("jane"),
            Selector(ref="doc"),
            Selector(key="a"),
            Selector(ids=(rng.choice(ids),)),
        ]
        cases = [
            (each, lineage) for each in (*selectors, Selector("jane", keep=(ids[0],))) for lineage in (0, 1)
        ]
        with memory._core.call("test", DANA) as call:
            with call.snapshot() as operation:
                reaches = {case: found(operation, *case) for case in cases}
                before = {case: surroundings(operation, case[0], reaches[case]) for case in cases}
            with suppress(Conflict, Denied, NotFound):
                rng.choice(steps)(rng.choice(chats))
            with call.snapshot() as operation:
                for case, reach in reaches.items():
                    kept.append(surroundings(operation, case[0], reach) == before[case])
                    assert not kept[-1] or covered(found(operation, *case)) == covered(reach), case
    assert 0.2 < sum(kept) / len(kept) < 0.9
