"""`verify` names a record that was changed in the database, and no other."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from governed_memory import Conflict, Denied, GovernedMemory, NotFound, TamperedError
from governed_memory.ledger.erasures import Survey
from integrations_tests.erasure.support import erase, on_sqlite, visible
from integrations_tests.support import BOB, DANA, JANE, KEY, Clock, hashed_words, texts

WHOLE = "tip, status, state, content, vector, slot"
SWAP = "UPDATE gm_records SET ({0}) = (SELECT {0} FROM saved WHERE id = :other) WHERE id = :id"
PUT_BACK = f"UPDATE gm_records SET ({WHOLE}) = (SELECT {WHOLE} FROM saved WHERE id = :id) WHERE id = :id"
EDITS = {
    "label": SWAP.format("state"),
    "content": SWAP.format("content"),
    "vector": SWAP.format("vector"),
    "no vector": "UPDATE gm_records SET vector = NULL WHERE id = :id",
    "swapped whole": SWAP.format(WHOLE),
    "called purged": "UPDATE gm_records SET status = 'purged' WHERE id = :id",
    "key removed": "DELETE FROM gm_keys WHERE owner = :id",
}


@pytest.fixture
def record(chat):
    return chat.write("Gold plan", key="plan")


@pytest.fixture
def tamper(memory, record, sql):
    other = memory.conversation(BOB).write("Basic plan", key="plan")
    sql("CREATE TABLE saved AS SELECT * FROM gm_records")
    return lambda statement: sql(statement, id=record.id, other=other.id)


def served(memory, id):
    chat, found = memory.conversation(JANE), []
    for read in (lambda: chat.search("plan"), chat.list, lambda: [chat.get(id)], lambda: chat.history(id)):
        with suppress(TamperedError):
            found += texts(filter(None, read()))
    return found


def erases(memory, record, by):
    admin = memory.admin(DANA)
    receipt = erase(admin, **{by: "jane" if by == "subject" else [record.id]})
    assert (receipt.complete, receipt.records) == (True, (record.id,))
    assert (visible(memory, JANE), visible(memory, BOB)) == ([], ["Basic plan"])
    return admin.verify().ok


@pytest.mark.parametrize("by", ["ids", "subject"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_record_is_named_never_served_and_erased(memory, admin, record, tamper, edit, by):
    tamper(EDITS[edit])
    result = admin.verify()
    assert (result.ok, result.first_bad, result.records) == (False, None, (record.id,))
    # A get needs no vector.
    assert set(served(memory, record.id)) <= ({"Gold plan"} if "vector" in edit else set())
    assert admin.plan_erasure(ids=[record.id]).unreadable == (record.id,)
    assert erases(memory, record, by)


def test_a_removed_row_is_named_and_only_its_tenant_erases_its_key(memory, admin, record, tamper, sql):
    assert visible(memory, JANE) == ["Gold plan"]
    tamper("DELETE FROM gm_records WHERE id = :id")
    assert admin.verify().records == (record.id,)
    with pytest.raises(NotFound):
        memory.admin(replace(DANA, tenant="globex")).plan_erasure(ids=[record.id])
    for (owner,) in sql("SELECT owner FROM gm_keys WHERE owner NOT IN (SELECT id FROM saved)"):
        with pytest.raises(NotFound):
            admin.plan_erasure(ids=[owner])
    assert erases(memory, record, "ids")


def test_a_row_made_to_look_purged_is_named(admin, record, tamper, sql):
    tamper("UPDATE gm_records SET status = 'purged', state = NULL, content = NULL WHERE id = :id")
    sql("UPDATE gm_keys SET wrapped = :zeros WHERE owner = :id", zeros=bytes(64), id=record.id)
    assert admin.verify().records == (record.id,)


def approved_delete(chat, admin, record):
    chat.observe("email")
    admin.approve(chat.delete(record.id).review_id)


@pytest.mark.parametrize(
    "change",
    [
        lambda chat, admin, record: chat.delete(record.id),
        approved_delete,
        lambda chat, admin, record: chat.purge(record.id),
        lambda chat, admin, record: admin.quarantine(record.id),
    ],
    ids=["delete", "approved delete", "purge", "quarantine"],
)
def test_a_row_put_back_is_named_and_erased(memory, chat, admin, record, tamper, change):
    change(chat, admin, record)
    assert admin.verify().ok
    tamper(PUT_BACK)
    assert admin.verify().records == (record.id,)
    assert erases(memory, record, "ids")


def test_an_edited_review_or_conversation_does_not_stop_her_erasure(memory, chat, admin, sql):
    assert chat.write("Held", audience="team:cx", sensitivity=["health"]).status == "held"
    sql("UPDATE gm_reviews SET lookup = id")
    sql("UPDATE gm_conversations SET body = :noise", noise=bytes(40))
    sql("UPDATE gm_people SET name = :noise", noise=bytes(40))
    assert erase(admin, subject="jane").complete
    assert (admin.reviews(), admin.verify().ok) == ([], False)
    admin.reseal()
    assert admin.verify().ok


@on_sqlite
def test_the_command_names_it(run, record, tamper, location):
    tamper(EDITS["content"])
    line, options = f"audit verify --memory {location} --tenant acme", {"env": {"GOVERNED_MEMORY_KEY": KEY}}
    assert record.id in run(line, exit_code=1, **options).stdout
    assert json.loads(run(f"{line} --json", exit_code=1, **options).stdout)["records"] == [record.id]


def test_what_changes_while_it_looks_is_no_alarm(open_memory, chat, admin, monkeypatch):
    purged, released = chat.write_many(["one", "two"])
    admin.quarantine(released.id)
    other, looks = open_memory(), Survey.changed_since

    def after_a_change(self):
        monkeypatch.undo()
        other.admin(DANA).release(released.id)
        other.conversation(JANE).purge(purged.id)
        return looks(self)

    monkeypatch.setattr(Survey, "changed_since", after_a_change)
    assert admin.verify().ok
    assert texts(chat.list()) == ["two"]


def test_concurrent_writers_raise_no_alarm(memory, admin):
    done = threading.Event()

    def churn(who):
        while not done.is_set():
            chat = memory.conversation(who)
            deleted, purged, suspect = chat.write_many({"text": "note", "key": key} for key in "abc")
            chat.delete(deleted.id), chat.purge(purged.id)
            admin.quarantine(suspect.id), admin.release(suspect.id)
            rounds.release()

    rounds = threading.Semaphore(0)
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(churn, who) for who in (JANE, BOB)]
        try:
            results = [rounds.acquire(timeout=60) and admin.verify() for _ in range(4)]
        finally:
            done.set()
    assert [writer.result() for writer in writers] == [None, None]
    assert [(result.ok, result.records) for result in results] == [(True, ())] * 4


numbers = st.integers(0, 50)


class HonestTraffic(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        policy = {"retention": {"history_days": 2, "conversation_days": 3, "audit_days": 4}}
        self.clock, self.ids = Clock(), []
        self.memory = GovernedMemory(":memory:", policy=policy, embedder=hashed_words, clock=self.clock)
        self.admin = self.memory.admin(DANA)
        self.write(0, "a", "team:cx", None)

    def teardown(self):
        self.memory.close()

    def chat(self, number):
        chat = self.memory.conversation((JANE, BOB)[number % 2], id=f"{number % 4}")
        if number % 4 > 1:
            chat.observe("email")
        return chat

    def id(self, number):
        return self.ids[-1 - number % len(self.ids)]

    @rule(
        who=numbers,
        key=st.sampled_from(["a", "b", None]),
        audience=st.sampled_from(["team:cx", "user"]),
        expires=st.sampled_from([None, timedelta(days=1)]),
    )
    def write(self, who, key, audience, expires):
        with suppress(Denied):
            chat = self.chat(who)
            self.ids.append(chat.write(f"note {who % 3}", key=key, audience=audience, expires=expires).id)

    @rule(who=numbers, which=numbers, verb=st.sampled_from(["get", "delete", "purge"]), by_key=st.booleans())
    def use(self, who, which, verb, by_key):
        with suppress(Denied):
            address = {"key": "a", "audience": "team:cx"} if by_key else {"id": self.id(which)}
            getattr(self.chat(who), verb)(**address)

    @rule(which=numbers, verb=st.sampled_from(["quarantine", "release", "endorse"]))
    def curate(self, which, verb):
        with suppress(Conflict, NotFound):
            getattr(self.admin, verb)(self.id(which))

    @rule(which=numbers, verb=st.sampled_from(["approve", "approve", "reject"]))
    def decide(self, which, verb):
        if reviews := self.admin.reviews():
            with suppress(Conflict):
                getattr(self.admin, verb)(reviews[which % len(reviews)].id)

    @rule(which=numbers, person=st.booleans(), include_lineage=st.booleans())
    def erase(self, which, person, include_lineage):
        selector = {"subject": "jane"} if person else {"ids": [self.id(which)]}
        assert erase(self.admin, **selector, include_lineage=include_lineage).complete

    @rule(days=st.integers(1, 3))
    def sweep(self, days):
        self.clock.now += timedelta(days=days)
        assert self.admin.sweep().complete

    @invariant()
    def raises_no_alarm(self):
        result = self.admin.verify()
        assert (result.ok, result.records) == (True, ())

    @invariant()
    def every_open_change_has_its_record(self):
        assert all(review.record or review.target for review in self.admin.reviews())


@pytest.mark.slow
def test_honest_traffic_raises_no_alarm(monkeypatch):
    monkeypatch.setattr("governed_memory.ledger.digest._NODE_ENTRIES", 2)
    limits = settings(max_examples=40, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(HonestTraffic, settings=limits)
