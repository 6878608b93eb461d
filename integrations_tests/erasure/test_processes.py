"""An erasure that is killed at any step, and another process that is serving the records meanwhile."""

import itertools
import multiprocessing
from dataclasses import replace

import pytest

from governed_memory import GovernedMemory
from governed_memory.index.hybrid import HybridIndex
from governed_memory.index.space import Space
from governed_memory.ledger import schema
from governed_memory.ledger.database import Database
from governed_memory.ledger.sql import Sql
from integrations_tests.erasure.support import erase, outcomes, visible
from integrations_tests.ledger import test_killed
from integrations_tests.support import BOB, DANA, JANE, KEY, hashed_words, texts


def opened(location, **options):
    return GovernedMemory(location, key=KEY, embedder=hashed_words, **options)


@pytest.mark.slow
def test_kill_9_at_each_step(location, monkeypatch):
    # A statement with no rows is no step. Nor is the digest's, since random ids decide whether there is one.
    run = Sql.run

    def counted(sql, statement, rows):
        is_step = rows and statement.table is not schema.digests
        sql.change(statement, rows) if is_step else run(sql, statement, rows)

    monkeypatch.setattr(Sql, "change", run, raising=False)
    monkeypatch.setattr(Sql, "run", counted)
    steps = [
        (Sql, "change"),
        (HybridIndex, "scrub"),
        (HybridIndex, "erase_vectors"),
        (Database, "checkpoint"),
    ]
    monkeypatch.setattr(test_killed, "STEPS", steps)
    seen = set()
    for step in itertools.count():
        tenant = f"tenant-{step}"
        jane, bob, dana = (replace(who, tenant=tenant) for who in (JANE, BOB, DANA))
        with opened(location) as memory:
            for who in (jane, bob):
                chat = memory.conversation(who, id=who.user)
                chat.write(f"{who.user} of {tenant}.")
                chat.state.put("k", b"state")
                chat.observe("email")
                chat.write("Held", key=who.user, audience="team:cx", sensitivity=["health"])
            plan = memory.admin(dana).plan_erasure(subject="jane").id

        def carry_out(dana=dana, plan=plan):
            with opened(location) as memory:
                return memory.admin(dana).erase(plan, idempotency_key="k")

        if not test_killed.was_killed(carry_out, step):
            break
        with opened(location) as memory:
            admin = memory.admin(dana)
            found, export = admin.receipts(), admin.export("jane")
            held = (len(export["records"]), len(export["conversations"]), len(export["reviews"]))
            assert held == ((0, 0, 0) if found else (2, 1, 1))
            seen.add(frozenset(outcome for receipt in found for outcome in outcomes(receipt).values()))
            assert all(receipt.complete != ("pending" in outcomes(receipt).values()) for receipt in found)

            receipt = admin.erase(plan, idempotency_key="k")
            assert (receipt.complete, len(receipt.records), admin.receipts()) == (True, 2, [receipt])
            assert (visible(memory, jane), visible(memory, bob)) == ([], [f"bob of {tenant}."])
            assert memory.conversation(bob, id="bob").state.get("k") == b"state"
            assert [review.user for review in admin.reviews()] == ["bob"]
            assert admin.verify().ok
    assert step > 30
    assert seen == {frozenset(), frozenset({"pending"}), frozenset({"purged", "unreachable"})}


def serve(location, is_warm, id, pipe):
    """Answers each request with what a search, a listing and a get return, and what is then in its memory."""
    spaces, make = [], Space.__init__
    Space.__init__ = lambda self, id: (make(self, id), spaces.append(self))[0]
    with opened(location) as memory:
        if is_warm:
            memory.warm(BOB)
        pipe.send("open")
        for first in iter(pipe.recv, None):
            chat = memory.conversation(BOB)
            reads = {
                "get": lambda chat=chat: filter(None, [chat.get(id)]),
                "list": chat.list,
                "search": lambda chat=chat: chat.search("Jane called"),
            }
            served = {name: texts(reads[name]()) for name in sorted(reads, key=first.__ne__)}
            pipe.send((served, repr([vars(space) for space in spaces])))


@pytest.mark.slow
@pytest.mark.parametrize("first", ["get", "list", "search"])
@pytest.mark.parametrize("is_warm", [True, False], ids=["warm", "cold"])
def test_another_process_stops_serving_at_once_and_drops_its_copies(location, is_warm, first):
    with opened(location) as memory:
        bobs = memory.conversation(BOB)
        hers = bobs.write("Jane called", subjects=["jane"], audience="team:cx", metadata={"who": "okonkwo"})
        bobs.write("Open at nine", audience="team:cx")
    forking = multiprocessing.get_context("fork")
    pipe, theirs = forking.Pipe()
    other = forking.Process(target=serve, args=(location, is_warm, hers.id, theirs))
    other.start()
    theirs.close()
    traces = ["Jane called", "'jane'", "okonkwo", hers.id]
    try:
        assert pipe.recv() == "open"
        if is_warm:
            pipe.send(first)
            served, cached = pipe.recv()
            assert all("Jane called" in each for each in served.values())
            assert [trace for trace in traces if trace in cached] == traces
        with opened(location) as memory:
            assert erase(memory.admin(DANA), subject="jane").complete
        pipe.send(first)
        served, cached = pipe.recv()
    finally:
        other.kill()
        other.join()
    assert served == {"get": [], "list": ["Open at nine"], "search": ["Open at nine"]}
    assert [trace for trace in [*traces, "Open at nine"] if trace in cached] == ["Open at nine"]
