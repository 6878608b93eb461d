import random
from contextlib import suppress
from datetime import timedelta

import pytest

from governed_memory import NotFound
from governed_memory.engine import facts_read
from integrations_tests.support import DANA, JANE

DEMANDS = {
    "undisputed": True,
    "min_confidence": 0.8,
    "current": True,
    "max_age_days": 30,
    "unchanged_hours": 24,
}


@pytest.fixture
def memory(open_memory):
    limits = {"always_allow": {"amount": {"max": 5}}}
    actions = {
        "pay": DEMANDS | limits,
        "ask": DEMANDS | {"otherwise": "review"},
        **{name: {name: demand} for name, demand in DEMANDS.items()},
    }
    return open_memory({"actions": actions})


@pytest.fixture
def other(memory):
    return memory.conversation(JANE)


@pytest.fixture
def fact(other, chat):
    other.write("Alice", key="payee", source="user")
    return chat.get(key="payee")


def causes(chat):
    return chat.authorize("pay", {"amount": 1}).causes


def test_a_first_value_that_nobody_doubts_backs_the_action(chat, other, fact):
    other.write("Unread", key="other", confidence=0.1, hold=True)
    assert chat.authorize("pay")


def test_a_fact_with_an_open_review_is_disputed(memory, chat, admin, fact):
    held = memory.conversation(JANE).write("Mallory", key="payee", source="email")
    assert causes(chat) == ("action.disputed",)
    assert [name for name in DEMANDS if not chat.authorize(name)] == ["undisputed"]
    admin.reject(held.review_id)
    assert causes(chat) == ()


def test_a_fact_must_be_sure_enough(chat, other):
    other.write("Alice", key="payee", confidence=0.79)
    chat.search("Alice")
    assert causes(chat) == ("action.low_confidence",)
    other.write("Alice", key="payee", confidence=0.8)
    assert causes(chat) == ()


def test_a_changed_fact_blocks_until_it_is_read_again_and_has_settled(chat, other, clock, fact):
    other.write("Bob", key="payee")
    assert causes(chat) == ("action.stale", "action.just_changed")
    chat.get(key="payee")
    assert causes(chat) == ("action.just_changed",)
    clock.now += timedelta(hours=23)
    other.write("Bob", key="payee")
    assert causes(chat) == ("action.just_changed",)
    clock.now += timedelta(hours=1)
    assert causes(chat) == ()


def test_deleting_and_rewriting_is_a_change(chat, other, fact):
    other.delete(key="payee")
    other.write("Alice", key="payee")
    assert causes(chat) == ("action.just_changed",)


@pytest.mark.parametrize("how", ["delete", "purge"])
def test_a_fact_that_another_removed_is_stale(chat, other, fact, how):
    getattr(other, how)(key="payee")
    assert chat.authorize("current").rule == "action.stale"


def test_an_expired_fact_is_stale(chat, clock):
    chat.get(chat.write("Alice", expires=timedelta(hours=1)).id)
    clock.now += timedelta(hours=1)
    assert causes(chat) == ("action.stale",)


def test_a_conversation_knows_of_its_own_changes(chat, fact):
    chat.write("Bob", key="payee")
    assert chat.authorize("current")
    chat.delete(key="payee")
    assert chat.authorize("current")


def test_an_old_fact_is_renewed_only_by_a_writer_as_trusted(open_memory, clock):
    memory = open_memory({"slots": {"payee": {"confirm": True}}, "actions": {"pay": DEMANDS}})
    chat = memory.conversation(JANE)
    chat.get(chat.write("Alice", key="payee").id)
    clock.now += timedelta(days=31)
    memory.conversation(JANE).write("Alice", key="payee", source="import")
    assert causes(chat) == ("action.too_old",)
    memory.conversation(JANE).write("Alice", key="payee", source="user")
    assert causes(chat) == ()


def test_what_nested_and_continued_conversations_read_counts(memory, chat, other):
    other.write("Alice", key="payee", confidence=0.1)
    before = memory.conversation(JANE, continues=chat)
    memory.conversation(JANE, within=chat).get(key="payee")
    after = memory.conversation(JANE, continues=chat)
    assert [causes(each) for each in (chat, after, before)] == [("action.low_confidence",)] * 2 + [()]


def test_an_approval_clears_exactly_the_causes_it_was_asked_about(chat, other, admin, clock, fact):
    clock.now += timedelta(days=31)
    first = chat.authorize("ask")
    assert (first.verdict, first.causes) == ("hold", ("action.too_old",))
    admin.approve(first.review_id)
    other.delete(key="payee", hold=True)
    second = chat.authorize("ask")
    assert (second.verdict, second.causes) == ("hold", ("action.disputed", "action.too_old"))
    admin.approve(second.review_id)
    assert [chat.authorize("ask").verdict for _ in range(2)] == ["allow", "hold"]


def test_monitor_mode_only_records_them(open_memory, clock):
    memory = open_memory({"mode": "monitor", "actions": {"pay": DEMANDS}})
    chat, other = memory.conversation(JANE), memory.conversation(JANE)
    chat.get(other.write("Alice", key="payee", confidence=0.1).id)
    clock.now += timedelta(days=31)
    other.write("Bob", key="payee")
    other.delete(key="payee", hold=True)
    decision = chat.authorize("pay")
    assert (decision.allowed, decision.would, len(decision.causes)) == (True, "deny", 5)
    assert set(decision.causes) <= {finding.rule for finding in memory.admin(DANA).report().findings}


def test_a_rule_with_no_demand_looks_nothing_up(chat, fact, monkeypatch):
    monkeypatch.delattr("governed_memory.engine.actions.facts_read")
    assert chat.authorize("refund")


@pytest.mark.parametrize("fate", ["held", "rejected", "lapsed", "purged"])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_value_that_never_took_effect_backs_nothing(memory, chat, other, admin, fact, fate, is_read):
    held = chat.write("Mallory", key="payee", hold=True, independent=not is_read)
    if is_read:
        chat.get(key="payee")
    if fate == "rejected":
        admin.reject(held.review_id)
    elif fate == "lapsed":
        other.write("Alice", key="payee")
    elif fate == "purged":
        chat.purge(held.id)
    for each in (chat, memory.conversation(JANE, continues=chat)):
        assert causes(each) == ("action.disputed", "action.stale", "action.just_changed")
    assert chat.authorize("refund") and chat.authorize("max_age_days") and other.authorize("current")


@pytest.mark.parametrize("is_approved", [True, False])
def test_a_held_value_counts_once_it_is_current(chat, other, admin, is_approved):
    held = chat.write("Alice", key="payee", hold=True)
    chat.get(key="payee")
    assert not chat.authorize("pay")
    if is_approved:
        admin.approve(held.review_id)
    else:
        other.write("Alice", key="payee")
    assert chat.authorize("pay")


@pytest.mark.parametrize("seed", range(4))
def test_what_a_process_remembers_of_the_facts_never_changes_a_verdict(
    memory, chat, other, admin, clock, seed
):
    rng, seen = random.Random(seed), set()

    def erase(key):
        if record := other.get(key=key):
            admin.erase(admin.plan_erasure(ids=[record.id]).id, idempotency_key=record.id)

    def write(writer, key):
        writer.write(rng.choice("ABC"), key=key, source="user", ttl=rng.choice([None, timedelta(hours=90)]))

    steps = [
        *[lambda key: chat.get(key=key), lambda key: write(other, key), lambda key: write(chat, key)] * 4,
        lambda key: other.delete(key=key, source="user"),
        lambda key: other.write("Mallory", key=key, source="email"),
        lambda key: [admin.approve(each.id) for each in admin.reviews()[:1]],
        lambda key: setattr(clock, "now", clock.now + timedelta(hours=30)),
        erase,
    ]
    for step in range(120):
        if step % 12 == 0:
            chat = memory.conversation(JANE)
        with suppress(NotFound):
            rng.choice(steps)(rng.choice(["payee", "bank"]))
        remembered = causes(chat)
        memory._core.ledger.derived.clear()
        assert causes(chat) == remembered
        seen.add(remembered)
    assert len(seen) > 2


def test_after_many_reads_an_action_loads_only_what_changed_and_never_much_under_the_lock(
    chat, other, monkeypatch
):
    other.write_many([{"text": f"Fact {n}", "key": str(n)} for n in range(300)], source="user")
    chat.list()
    loaded, real = [], facts_read._with_loaded

    def noting(operation, known, ids, *rest, **options):
        loaded.append((len(ids), operation.ledger.tenant._is_locked))
        return real(operation, known, ids, *rest, **options)

    monkeypatch.setattr(facts_read, "_with_loaded", noting)
    assert chat.authorize("current") and chat.authorize("current")
    other.write("Changed", key="7", source="user")
    assert chat.authorize("current").rule == "action.stale"
    assert loaded == [(300, False), (1, True)]


def test_a_fact_is_judged_anew_when_the_history_that_settled_it_is_swept(open_memory, clock):
    memory = open_memory({"actions": {"pay": {"unchanged_hours": 240}}, "retention": {"history_days": 1}})
    for _ in range(2):
        memory.conversation(JANE).write("Alice", key="payee", source="user")
    chat = memory.conversation(JANE)
    assert chat.get(key="payee").version == 2 and chat.authorize("pay")
    clock.now += timedelta(days=2)
    memory.admin(DANA).sweep()
    assert chat.authorize("pay").rule == "action.just_changed"


def test_a_stale_fact_is_found_on_any_page_of_what_was_read(memory, chat, other, monkeypatch):
    monkeypatch.setattr("governed_memory.ledger.conversations._PAGE", 2)
    monkeypatch.setattr(facts_read, "_PAGE", 2)
    keys = "abcde"
    other.write_many([{"text": "Old", "key": key} for key in keys], source="user")
    chat.list()
    for key in keys:
        other.write("New", key=key, source="user")
        memory._core.ledger.derived.clear()
        assert chat.authorize("current").rule == "action.stale"
        assert chat.get(key=key) and chat.authorize("current")
