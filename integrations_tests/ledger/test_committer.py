"""Calls that share a commit, and the digest that each commit updates."""

import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from governed_memory import Conflict, GovernedMemory, InvalidInput, NotFound, StorageError
from governed_memory.ledger.conversations import Conversations
from governed_memory.ledger.tenants import Tenant
from integrations_tests.support import DANA, JANE, KEY, hashed_words, texts


def in_one_group(memory, *calls):
    """Queue the calls, in order, behind one that holds the tenant's lock. Returns their futures and its."""
    chat, holding, go = memory.conversation(JANE, id="leader"), threading.Event(), threading.Event()

    def lead():
        with chat.state.transaction() as state:
            state.put("led", b"yes")
            holding.set()
            go.wait(60)

    with ThreadPoolExecutor(len(calls) + 1) as pool:
        leader, futures = pool.submit(lead), []
        assert holding.wait(60)
        queue = memory._core.ledger._committer._queues.get()[1][JANE.tenant]
        for call in calls:
            futures.append(pool.submit(call))
            while len(queue._tickets) <= len(futures) and not futures[-1].done():
                time.sleep(0.001)
        go.set()
    return *futures, leader


@pytest.fixture
def flushes(monkeypatch):
    seen, real = [], Tenant.flush
    monkeypatch.setattr(Tenant, "flush", lambda tenant: seen.append(len(tenant._appended)) or real(tenant))
    return seen


def test_waiting_calls_commit_together_and_each_sees_the_one_before(memory, chat, admin, flushes):
    _, decision, _ = in_one_group(memory, lambda: chat.observe("email"), lambda: chat.authorize("refund"))
    assert not decision.result()
    assert flushes[-1] == 2
    assert admin.verify().ok


def test_a_call_that_fails_is_undone_alone(memory, chat, admin):
    def fail():
        with chat.state.transaction() as state:
            state.put("lost", b"1")
            assert state.get("lost") == b"1"
            raise KeyError

    first, failed, last, _ = in_one_group(
        memory, lambda: chat.write("First"), fail, lambda: chat.write("Last")
    )
    assert isinstance(failed.exception(), KeyError)
    assert chat.list() == [first.result(), last.result()]
    assert chat.state.items() == {}
    assert admin.verify().ok


def test_if_the_commit_fails_no_call_returns_and_no_cache_keeps_what_they_wrote(
    memory, chat, admin, monkeypatch
):
    chat.write("Kept")
    chat.search("Kept")
    real = Tenant.flush

    def flush(tenant):
        if len(tenant._appended) > 1:
            raise StorageError("The disk is full.")
        real(tenant)

    with monkeypatch.context() as patch:
        patch.setattr(Tenant, "flush", flush)
        calls = in_one_group(memory, lambda: chat.write("Lost"), lambda: chat.search("Lost"))
    assert all(isinstance(call.exception(), StorageError) for call in calls)
    chat.write("Written after")
    assert sorted(texts(chat.search("after"))) == ["Kept", "Written after"]
    assert admin.verify().ok


def test_only_starting_or_joining_a_conversation_puts_a_state_call_on_the_chain(memory, admin):
    chat = memory.conversation(JANE)
    for key in "cab":
        chat.state.put(key, b"")
    assert list(chat.state.items()) == list("cab")
    assert [event.operation for event in admin.events()] == ["state"]


def test_the_digest_behaves_as_a_dict(open_memory):
    rng, model = random.Random(0), {}
    ledgers = [open_memory()._core.ledger for _ in range(2)]
    for _ in range(40):
        changes = {f"n/{rng.randrange(3_000)}": rng.choice([0, rng.getrandbits(90)]) for _ in range(150)}
        with rng.choice(ledgers).transaction("acme") as transaction:
            assert all(transaction.tenant.digest.get(name) == model.get(name, 0) for name in changes)
            transaction.tenant.digest.changes |= changes
        model |= changes
    with ledgers[0].snapshot("acme", is_fresh=True) as snapshot:
        assert dict(snapshot.tenant.digest.items()) == {name: value for name, value in model.items() if value}


@pytest.mark.slow
def test_it_works_behind_pgbouncer_in_transaction_mode(own_postgres, free_port, program, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("pgbouncer")
    server = psycopg.conninfo.conninfo_to_dict(own_postgres.url)
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server['port']} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    command = [
        program("pgbouncer"),
        "-q",
        *(["-u", "postgres"] if os.geteuid() == 0 else []),
        "pgbouncer.ini",
    ]
    with subprocess.Popen(command, cwd=folder) as bouncer:
        try:
            for _ in range(200):
                with suppress(psycopg.OperationalError), psycopg.connect(url):
                    break
                time.sleep(0.05)

            def work(number):
                with GovernedMemory(url, key=KEY, embedder=hashed_words) as memory:
                    chat = memory.conversation(JANE)
                    for turn in range(15):
                        text = chat.write(f"Note w{number}x{turn}").text
                        assert texts(chat.search(text, k=1)) == [text]

            with ThreadPoolExecutor(4) as pool:
                list(pool.map(work, range(4)))
            with GovernedMemory(url, key=KEY, embedder=hashed_words) as memory:
                admin = memory.admin(DANA)
                receipt = admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="once")
                assert receipt.complete and admin.verify().ok
                memory.rotate_key(KEY + ", rotated")
        finally:
            bouncer.kill()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_racing_history_agrees_with_the_order_of_the_chain(new_postgres_url, seed):
    url, rng = new_postgres_url(), random.Random(seed)
    asks = {"actions": {"pay": {"otherwise": "review"}}}
    forbids = {"actions": asks["actions"] | {"ship": {"roles": ["nobody"]}}}
    memories = [GovernedMemory(url, key=KEY, embedder=hashed_words, policy=asks) for _ in range(3)]
    admin = memories[0].admin(DANA)
    ids = [memories[0].conversation(JANE).write(f"Note {n}", source="user").id for n in range(30)]
    tainted = memories[0].conversation(JANE, id="tainted")
    tainted.observe("email")
    strict = admin.set_policy(forbids).hash
    admin.set_policy(None)
    served = []

    def read(memory, id):
        chat = memory.conversation(JANE)
        found = [hit.record for hit in chat.search("Note", k=30)] if id < "8" else chat.get_many([id])
        served.append({record.id for record in found if record})
        chat.authorize("refund")

    def approve(memory, _):
        for review in memory.admin(DANA).reviews():
            with suppress(Conflict):
                memory.admin(DANA).approve(review.id)

    def erase(memory, id):
        with suppress(Conflict, NotFound):
            plan = memory.admin(DANA).plan_erasure(ids=[id])
            memory.admin(DANA).erase(plan.id, idempotency_key=plan.id)

    def quarantine(memory, id):
        with suppress(Conflict, NotFound):
            memory.admin(DANA).quarantine(id, cascade=False)

    steps = [
        *[read, approve] * 4,
        *[lambda memory, _: memory.conversation(JANE, id="tainted").authorize("pay")] * 6,
        *[lambda memory, _: memory.conversation(JANE).authorize("ship")] * 3,
        lambda memory, id: memory.admin(DANA).set_policy(forbids if id < "8" else None),
        quarantine,
        erase,
    ]
    plan = [(rng.choice(steps), rng.choice(memories), rng.choice(ids)) for _ in range(300)]
    start = admin.head()["seq"]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda each: each[0](*each[1:]), plan))

    gone, quarantined, approvals, policy = set(), set(), set(), admin.events()[start - 1].body["policy"]
    reads, audited, spent = {}, [], 0
    for event in admin.events(after=start):
        body, records = event.body, set(event.body.get("records", ()))
        policy = body["policy"] if event.operation == "set_policy" else policy
        assert body["policy"] == policy
        if event.operation in ("search", "get"):
            assert not records & (gone | quarantined)
            assert event.operation == "get" or records == set(ids) - gone - quarantined
            reads[body["conversation"]] = records
            audited.append(records)
        elif event.operation == "quarantine":
            quarantined |= records
        elif event.operation == "erase":
            gone |= records
        elif event.operation == "approve":
            approvals.add(body["review"])
        elif body.get("action") == "refund":
            assert (event.verdict == "allow") == quarantined.isdisjoint(reads[body["conversation"]])
        elif body.get("action") == "ship":
            assert (event.verdict == "allow") == (policy != strict)
        elif body.get("action") == "pay" and event.verdict == "allow":
            approvals.remove(body["review"])
            spent += 1
    assert sorted(map(sorted, served)) == sorted(map(sorted, audited))
    assert gone and quarantined and spent and admin.verify().ok
    for memory in memories:
        memory.close()


def test_reading_a_conversations_own_state_waits_for_no_writer_and_cannot_write(open_memory, chat):
    chat.state.put("k", b"1")
    other = open_memory(lock_timeout=0.2)
    with chat.state.transaction() as state:
        state.put("k", b"2")
        assert other.conversation(JANE, id=chat.id).state.get("k") == b"1"
    with chat.state.transaction(read_only=True) as state, pytest.raises(InvalidInput, match="read-only"):
        state.put("k", b"3")


def test_a_snapshot_from_before_a_conversation_began_does_not_take_it_for_erased(memory, monkeypatch):
    chat, real, threads = memory.conversation(JANE), Conversations.find, [ThreadPoolExecutor(1)]

    def find(conversations, name):
        if threads:
            with threads.pop() as other:
                other.submit(chat.observe, "email").result()
        return real(conversations, name)

    monkeypatch.setattr(Conversations, "find", find)
    assert chat.search("anything") == []
    assert chat.label.origins == {"email"}
