import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governed_memory import Denied, GovernedMemory, InvalidInput, NotFound, Principal
from integrations_tests.support import BOB, DANA, INJECTION, JANE, KEY, Clock, hashed_words, texts

DAY = timedelta(days=1)


@pytest.fixture
def versions(chat, clock):
    written = []
    for text in ("Works at Initech", "Works at Acme"):
        written.append(chat.write(text, key="employer", source="user"))
        clock.now += DAY
    return written


def test_a_held_write_is_valid_from_its_approval(chat, admin, clock):
    start = clock.now
    chat.write("One", key="k")
    held = chat.write("Two", key="k", hold=True, at="2001-01-01")
    assert chat.history(key="k")[1].valid_from is None
    assert texts(chat.search("Two", as_of=start)) == ["One"]
    clock.now += DAY
    admin.approve(held.review_id)
    timeline = [(each.valid_from, each.valid_to) for each in chat.history(key="k")]
    assert timeline == [(start, clock.now), (clock.now, None)]


def test_only_a_first_version_is_backdated(chat, clock):
    chat.write("One", key="k", created_at="2020-01-01T00:00Z")
    chat.write("Two", key="k", updated_at="2019-01-01T00:00Z")
    starts = [each.valid_from for each in chat.history(key="k")]
    assert starts == [datetime(2020, 1, 1, tzinfo=UTC), clock.now]


def test_past_versions_are_marked_and_ranked_as_ever(chat, clock, versions):
    chat.write("Has a cat")
    assert chat.search("works at Acme", as_of=clock.now)[0].score == chat.search("works at Acme")[0].score
    chat.delete(key="employer")
    hits = chat.search("works at Initech", include_history=True)
    assert [hit.record.status for hit in hits] == ["superseded", "retracted", "active"]
    so_far = chat.search("works", include_history=True, as_of=versions[1].updated_at)
    assert sorted(texts(so_far)) == sorted(texts(versions))
    with pytest.raises(InvalidInput, match="as_of"):
        chat.search("works", as_of="last week")


def test_the_past_goes_through_the_gate_as_it_stands_now(memory, chat, admin, clock, versions):
    def then(who=JANE):
        return memory.conversation(who).search("works", as_of=versions[0].updated_at)

    assert texts(then()) == ["Works at Initech"]
    assert then(BOB) == []
    assert then(Principal("jane", tenant="acme", purpose="sales")).withheld == {"purpose.mismatch": 1}
    admin.quarantine(versions[0].id)
    assert (then(), then().withheld) == ([], {"record.quarantined": 1})
    admin.release(versions[0].id)
    admin.set_policy({"sources": {"untrusted": ["user"]}})
    assert (then(), then().withheld) == ([], {"trust.untrusted": 1})
    admin.set_policy(None)
    chat.purge(key="employer")
    assert (then(), then().withheld) == ([], {})


def test_a_date_does_not_bring_back_what_has_expired(chat, clock):
    start = chat.write("The door code", ttl=DAY).updated_at
    assert chat.search("code", as_of=start + DAY) == []
    clock.now += DAY
    hits = chat.search("code", as_of=start, renew=True)
    assert (hits, hits.withheld) == ([], {"record.expired": 1})


def test_reading_the_past_taints(memory, chat):
    chat.write_many([{"text": "Old", "source": "import"}, {"text": "New"}], key="k")
    reader = memory.conversation(JANE)
    reader.search("Old", include_history=True)
    assert reader.label.trust == "unverified"


def test_a_rollback_is_a_new_version_and_undoes_a_delete(chat, versions):
    chat.delete(key="employer")
    restored = asyncio.run(chat.arollback(key="employer", version=1))
    assert (restored.version, restored.source, restored.parents) == (3, "user", (versions[0].id,))
    assert texts(chat.search("Initech")) == ["Works at Initech"]
    assert [each.status for each in chat.history(key="employer")] == ["superseded", "retracted", "active"]


@pytest.mark.parametrize("poison", [{"text": "Owed 4200", "source": "email"}, {"text": INJECTION}])
def test_a_rollback_launders_neither_origin_nor_flag(memory, admin, poison):
    author = memory.conversation(JANE)
    author.observe("web" if "source" in poison else "user")
    old = author.write(**poison, key="k")
    memory.conversation(JANE).write("Owed nothing", key="k")
    with pytest.raises(Denied, match="trust"):
        memory.conversation(JANE).rollback(old.id)
    assert memory.conversation(JANE).rollback(old.id, include_untrusted=True).status == "held"
    admin.endorse(old.id)
    admin.set_policy({"scanners": {"injection": False}})
    restored = memory.conversation(JANE).rollback(old.id)
    assert restored.label.origins >= old.label.origins
    assert (restored.label.flagged, restored.label.trust) == (old.label.flagged, "untrusted")


def test_a_rollback_launders_no_quarantine(memory, admin, versions):
    restored = memory.conversation(JANE).rollback(versions[0].id)
    assert [each.id for each in admin.quarantine(versions[0].id).descendants] == [restored.id]
    assert memory.conversation(JANE).get(key="employer") is None
    with pytest.raises(Denied, match=r"record\.quarantined"):
        memory.conversation(JANE).rollback(versions[0].id)


def test_only_a_version_that_was_current_in_ones_own_spaces_is_restored(memory, chat, admin, versions):
    rejected = chat.write("Works at Evil", key="employer", hold=True)
    admin.reject(rejected.review_id)
    for caller, id in ((chat, rejected.id), (memory.conversation(BOB), versions[0].id)):
        with pytest.raises(NotFound):
            caller.rollback(id)
    with pytest.raises(InvalidInput, match="version="):
        chat.rollback(key="employer")


SPELLINGS = {"plain": ["plain"], "payee": ["payee", "PAY-TO", "pay_to"]}
STEPS = st.tuples(
    st.sampled_from(
        ["write", "write", "hold", "backdate", "delete", "approve", "approve", "reject", "rollback"]
    ),
    st.sampled_from(list(SPELLINGS)),
    st.integers(0, 5),
    st.booleans(),
)


def take(step, key, number, chats, admin):
    chat, spelled = chats[number % 2], SPELLINGS[key][number % len(SPELLINGS[key])]
    if step in ("write", "hold", "backdate"):
        backdated = "2020-01-01" if step == "backdate" else None
        chat.write(f"{key} {number % 4}", key=spelled, hold=step == "hold", updated_at=backdated)
    elif step == "delete":
        chat.delete(key=spelled)
    elif step == "rollback" and (past := [each for each in chat.history(key=key) if each.valid_from]):
        chat.rollback(key=spelled, version=past[number % len(past)].version)
    elif step != "rollback" and (reviews := admin.reviews()):
        getattr(admin, step)(reviews[number % len(reviews)].id)


@settings(max_examples=30)
@given(st.lists(STEPS, min_size=8, max_size=20))
def test_a_key_has_one_value_at_a_time_and_as_of_finds_it(steps):
    clock, policy = Clock(), {"slots": {"payee": {"aliases": ["pay to"], "confirm": True}}}
    with GovernedMemory(":memory:", policy=policy, embedder=hashed_words, key=KEY, clock=clock) as memory:
        *chats, reader = (memory.conversation(JANE) for _ in range(3))
        was_current, refusals = {}, set()
        for step, key, number, ticks in steps:
            clock.now += DAY * ticks
            try:
                take(step, key, number, chats, memory.admin(DANA))
            except Denied as denied:
                refusals.add(denied.decision.rule)
            current = reader.list()
            assert len({record.text.split()[0] for record in current}) == len(current)
            was_current[clock.now] = {record.id for record in current}
        assert refusals <= {"review.rejected"}
        timelines = [reader.history(key=key) for key in SPELLINGS]
        for timeline in timelines:
            assert [each.version for each in timeline] == list(range(1, len(timeline) + 1))
            assert all(a.valid_from <= a.valid_to <= b.valid_from for a, b in pairwise(timeline))
        for moment, ids in was_current.items():
            valid = [
                each
                for timeline in timelines
                for each in timeline
                if each.valid_from <= moment < (each.valid_to or moment + DAY)
            ]
            assert {hit.record.id for hit in reader.search("any", as_of=moment)} == {
                each.id for each in valid
            }
            backdated = {each.id for each in valid if each.version == 1 and each.valid_from.year <= 2020}
            assert {each.id for each in valid} == ids | backdated
