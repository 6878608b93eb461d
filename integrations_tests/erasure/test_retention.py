from datetime import timedelta

import pytest

from governed_memory import Denied, GovernedMemory, NotFound
from integrations_tests.formats.support import stored, unpack
from integrations_tests.support import BOB, DANA, JANE, KEY, hashed_words, texts
from mem0_governed_memory import Memory


def counts(sweep):
    return sweep.expired, sweep.history, sweep.conversations, sweep.events


def test_with_no_limits_only_the_expired_go(chat, admin, clock):
    chat.write_many(["Basic plan", "Gold plan"], key="plan")
    brief = chat.write("Out today", expires=timedelta(days=1))
    renewed = chat.write("In use", ttl=timedelta(days=2))
    clock.now += timedelta(hours=36)
    chat.get(renewed.id, renew=True)
    clock.now += timedelta(hours=36)
    assert counts(admin.sweep(dry_run=True)) == (1, 0, 0, 0)
    assert admin.lineage(brief.id).record.text == "Out today"
    assert counts(admin.sweep()) == (1, 0, 0, 0)
    assert admin.lineage(brief.id).record is None
    assert (texts(chat.list()), chat.list().withheld) == (["Gold plan", "In use"], {})
    assert len(chat.history(key="plan")) == 2


def test_history_is_counted_from_when_it_was_retired(chat, admin, clock):
    admin.set_policy({"retention": {"history_days": 10}})
    chat.write_many(["One", "Two"], key="k")
    chat.delete(chat.write("Deleted").id)
    clock.now += timedelta(days=9)
    chat.write("Three", key="k")
    clock.now += timedelta(days=2)
    assert counts(admin.sweep()) == (0, 2, 0, 0)
    assert [(record.text, record.version) for record in chat.history(key="k")] == [("Two", 2), ("Three", 3)]


def test_idle_conversations_go_with_their_reviews_but_not_their_records(memory, chat, admin, clock):
    admin.set_policy({"retention": {"conversation_days": 10}, "actions": {"refund": {"otherwise": "review"}}})
    chat.write("Prefers e-mail")
    cleared, busy = memory.conversation(JANE, id="cleared"), memory.conversation(BOB, id="busy")
    for each in (chat, cleared):
        each.observe("email")
        each.authorize("refund", {"amount": 4200})
    cleared.state.clear()
    chat.state.put("k", b"idle")
    busy.state.put("k", b"busy")
    clock.now += timedelta(days=11)
    busy.state.get("k")
    assert counts(admin.sweep()) == (0, 0, 2, 0)
    assert (admin.reviews(), admin.reviews("lapsed")) == ([], [])
    again = memory.conversation(JANE, id="ticket-1")
    assert (again.state.get("k"), busy.state.get("k"), texts(again.list())) == (
        None,
        b"busy",
        ["Prefers e-mail"],
    )
    with pytest.raises(Denied, match=r"conversation\.erased"):
        chat.state.get("k")


def test_mem0s_ids_outlive_idle_conversations(memory, admin, clock):
    admin.set_policy({"retention": {"conversation_days": 1}})
    mem0 = Memory(memory=memory, tenant="acme")
    (added,) = mem0.add("Has a cat", user_id="jane", run_id="run", infer=False)["results"]
    clock.now += timedelta(days=3)
    assert admin.sweep().conversations
    assert mem0.get(added["id"])["memory"] == "Has a cat"
    assert mem0.add("Has a dog", user_id="jane", run_id="run", infer=False)["results"]


def test_a_trimmed_chain_verifies_from_its_anchor(open_memory, clock, monkeypatch):
    monkeypatch.setattr("governed_memory.engine.erasure._BATCH", 2)
    memory = open_memory({"retention": {"audit_days": 30}})
    chat, admin = memory.conversation(JANE), memory.admin(DANA)
    chat.write_many(["a", "b", "c", "d"], expires=timedelta(days=1))
    chat.observe("email")
    clock.now += timedelta(days=31)
    refusal = chat.authorize("refund")
    assert counts(admin.sweep(dry_run=True)) == counts(admin.sweep()) == (4, 0, 0, 5)
    assert (admin.verify().ok, admin.verify().trimmed, admin.events()[0].seq) == (True, 5, refusal.event)
    assert "denied" in admin.explain(refusal.event).summary
    with pytest.raises(NotFound, match="trimmed"):
        admin.explain(1)


def test_conversations_of_format_1_are_kept_for_their_days_from_the_upgrade(tmp_path, clock):
    unpack(stored("format_1"), tmp_path)
    with GovernedMemory(tmp_path, key=KEY, embedder=hashed_words, clock=clock) as memory:
        admin = memory.admin(DANA)
        admin.set_policy({"retention": {"conversation_days": 10}})
        assert admin.sweep(dry_run=True).conversations == 0
        clock.now += timedelta(days=12)
        admin.sweep()
        assert memory.conversations(JANE) == []
