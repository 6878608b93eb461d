"""A run's checkpoints share transactions, and are stored by the time that anyone could miss them."""

import threading
from functools import partial
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from governed_memory import Denied, InvalidInput, StorageError
from governed_memory.engine import backlog
from governed_memory.ledger.tenants import Tenant
from integrations_tests.support import BOB, DANA, JANE
from langgraph_governed_memory import GovernedCheckpointer
from langgraph_governed_memory.edits import NewCheckpoint

CONFIG = {"configurable": {"thread_id": "t", "principal": JANE}}


class Count(TypedDict):
    count: int


def counting(memory, last=lambda: None):
    """Counts to 3, and calls `last` in its third step."""

    def step(state):
        if state["count"] == 2:
            last()
        return {"count": state["count"] + 1}

    steps = StateGraph(Count).add_sequence([(name, step) for name in "abc"])
    return steps.add_edge(START, "a").compile(GovernedCheckpointer(memory))


@pytest.fixture(autouse=True)
def no_timer(monkeypatch):
    monkeypatch.setattr(backlog, "WAIT_SECONDS", 120)


@pytest.fixture
def elsewhere(open_memory):
    """The thread as another process finds it."""
    return partial(counting(open_memory()).get_state, CONFIG)


@pytest.fixture
def commits(monkeypatch):
    seen, real = [], Tenant.flush
    monkeypatch.setattr(Tenant, "flush", lambda tenant: seen.append(tenant.name) or real(tenant))
    return seen


def signal_after(monkeypatch, owner, name):
    """A semaphore that is released after each call of the method."""
    calls, real = threading.Semaphore(0), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (real(*given), calls.release())[0])
    return calls


@pytest.mark.parametrize("durability", [None, "async", "exit"])
@pytest.mark.parametrize("awaited", [False, True])
async def test_a_run_is_stored_in_one_transaction_before_it_returns(
    memory, elsewhere, commits, blocked_loops, durability, awaited
):
    graph = counting(memory)
    if awaited:
        await graph.ainvoke({"count": 0}, CONFIG, durability=durability)
    else:
        graph.invoke({"count": 0}, CONFIG, durability=durability)
    assert len(commits) == 2, "One starts the conversation."
    assert elsewhere().values == {"count": 3}
    assert len(list(graph.get_state_history(CONFIG))) == (1 if durability == "exit" else 5)
    assert not memory._core.backlogs.get()


def test_with_sync_durability_each_step_is_stored_before_the_next(memory, elsewhere):
    seen = []
    counting(memory, lambda: seen.append(elsewhere().values)).invoke({"count": 0}, CONFIG, durability="sync")
    assert seen == [{"count": 2}]


def test_the_steps_before_a_slow_one_are_stored_while_it_runs(memory, elsewhere, monkeypatch):
    monkeypatch.setattr(backlog, "WAIT_SECONDS", 0.001)
    stored = signal_after(monkeypatch, backlog.Backlog, "_store")

    def wait():
        while elsewhere().values != {"count": 2}:
            assert stored.acquire(timeout=60)

    assert counting(memory, wait).invoke({"count": 0}, CONFIG) == {"count": 3}


def test_an_interrupt_is_stored_without_waiting_for_the_run_to_end(memory, elsewhere, monkeypatch):
    puts = signal_after(monkeypatch, GovernedCheckpointer, "put")
    stream = counting(memory, lambda: all(puts.acquire(timeout=60) for _ in range(4)) and interrupt("sure?"))
    writes = signal_after(monkeypatch, GovernedCheckpointer, "put_writes")
    chunks = stream.stream({"count": 0}, CONFIG)
    assert any("__interrupt__" in chunk for chunk in chunks)
    assert all(writes.acquire(timeout=60) for _ in range(4))
    assert [each.value for each in elsewhere().interrupts] == ["sure?"]
    chunks.close()


def test_the_steps_before_an_error_are_kept(memory, elsewhere):
    with pytest.raises(ZeroDivisionError):
        counting(memory, lambda: 1 / 0).invoke({"count": 0}, CONFIG)
    assert (elsewhere().values, elsewhere().next) == ({"count": 2}, ("c",))


def test_a_checkpoint_that_cannot_be_stored_fails_the_run_and_spares_those_before(
    memory, elsewhere, monkeypatch
):
    real, first = NewCheckpoint.store, []

    def store(new, state):
        if new._at not in first and len(first) == 3:
            raise StorageError("The disk is full.")
        first.append(new._at)
        real(new, state)

    monkeypatch.setattr(NewCheckpoint, "store", store)
    with pytest.raises(StorageError, match="full"):
        counting(memory).invoke({"count": 0}, CONFIG)
    assert len(list(counting(memory).get_state_history(CONFIG))) == 3
    assert not memory._core.backlogs.get()


def test_a_run_that_is_refused_leaves_nothing_behind(memory):
    memory.conversation(BOB, id="t")
    with pytest.raises(Denied):
        counting(memory).invoke({"count": 0}, CONFIG)
    assert not memory._core.backlogs.get()


def test_what_waits_is_not_stored_for_someone_who_was_erased_meanwhile(memory, open_memory):
    admin = open_memory().admin(DANA)

    def erase():
        admin.erase(admin.plan_erasure(subject=JANE.user).id, idempotency_key="1")

    with pytest.raises(Denied):
        counting(memory, erase).invoke({"count": 0}, CONFIG)
    assert memory.conversations(JANE) == []


def put(key):
    return lambda state: state.put(key, b"1")


def test_this_process_reads_what_waits_and_closing_stores_it(open_memory):
    memory, other = open_memory(), open_memory().conversation(JANE, id="t").state
    state = memory.conversation(JANE, id="t").state
    with state.batch():
        state.submit(put("a"))
        assert other.items() == {}
        assert memory.conversation(JANE, id="t").state.items() == {"a": b"1"}
        state.submit(put("b"))
        memory.close()
        assert list(other.items()) == ["a", "b"]


def test_only_the_run_that_began_a_batch_joins_it(memory, open_memory):
    state, other = (each.conversation(JANE, id="t").state for each in (memory, open_memory()))
    with state.batch():
        memory.conversation(JANE, id="t").state.submit(put("at once"))
        assert list(other.items()) == ["at once"]
        with pytest.raises(Denied):
            memory.current_conversation(BOB, thread="t").state.submit(put("bob's"))
    state.submit(put("after"))
    assert list(other.items()) == ["at once", "after"]


async def test_a_coroutine_batches_without_blocking_and_an_async_write_is_refused(memory, blocked_loops):
    async def never_awaited(state):
        state.put("lost", b"")

    state = memory.conversation(JANE, id="t").state
    async with state.batch():
        await state.asubmit(put("a"))
        with pytest.raises(InvalidInput, match="plain function"):
            await state.asubmit(never_awaited)
    assert list(state.items()) == ["a"]


def test_a_write_that_calls_the_memory_is_refused_and_does_not_hang(memory):
    state = memory.conversation(JANE, id="t").state
    with pytest.raises(StorageError, match="its own thread"), state.batch():
        state.submit(lambda _: state.put("a", b""))


def test_nothing_is_stored_on_top_of_a_write_that_failed(memory):
    state = memory.conversation(JANE, id="t").state
    with pytest.raises(InvalidInput), state.batch():
        for write in (put("before"), lambda state: state.put("bad", "text"), put("after")):
            state.submit(write)
        assert list(memory.conversation(JANE, id="t").state.items()) == ["before"]
        for later in (partial(state.submit, put("later")), partial(state.put, "later", b"")):
            with pytest.raises(InvalidInput):
                later()
    assert list(state.items()) == ["before"]
