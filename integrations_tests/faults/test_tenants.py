"""Who waits for whom, and for how long."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from governed_memory import GovernedMemory, InvalidInput, StorageError
from governed_memory.ledger.committer import Committer
from integrations_tests.faults.support import FORKING, PATIENCE, Child, holding_the_lock, on_postgres, written
from integrations_tests.support import DANA, JANE, texts

OLGA = replace(JANE, user="olga", tenant="globex")


@pytest.fixture
def arrivals(monkeypatch):
    """Released for each call that asks for acme's lock."""
    arrived, transaction = threading.Semaphore(0), Committer.transaction

    def counted(self, tenant):
        if tenant == JANE.tenant:
            arrived.release()
        return transaction(self, tenant)

    monkeypatch.setattr(Committer, "transaction", counted)
    return arrived


def is_served(memory):
    chat = memory.conversation(OLGA, id="first ever")
    chat.write("Drinks tea")
    return texts(chat.search("tea")) == ["Drinks tea"] and chat.authorize("refund").allowed


@on_postgres
def test_a_locked_tenant_and_its_queue_hold_up_no_other(open_memory, request):
    memory = open_memory(pool_size=2, lock_timeout=PATIENCE / 2)
    chat = memory.conversation(JANE)
    with ThreadPoolExecutor(20) as threads, holding_the_lock(open_memory()):
        arrivals = request.getfixturevalue("arrivals")
        waiting = [threads.submit(chat.observe, "user") for _ in range(20)]
        assert all(arrivals.acquire(timeout=PATIENCE) for _ in waiting)
        assert is_served(memory)
        assert is_served(open_memory(lock_timeout=5))
        assert not any(each.done() for each in waiting)
    assert [each.exception() for each in waiting] == [None] * 20
    assert memory.admin(DANA).verify().ok


@on_postgres
async def test_one_tenants_waiting_tasks_take_no_thread_from_another(open_memory):
    memory = open_memory(lock_timeout=PATIENCE / 2)
    with holding_the_lock(memory):
        waiting = [asyncio.create_task(memory.conversation(JANE).aobserve("user")) for _ in range(40)]
        await asyncio.sleep(0)
        await memory.conversation(OLGA).awrite("Drinks tea")
        assert not any(each.done() for each in waiting)
    await asyncio.gather(*waiting)


@pytest.mark.parametrize("holder", ["this object", "another object"])
def test_a_wait_for_the_lock_ends_with_a_clear_error(open_memory, holder):
    memory = open_memory(lock_timeout=0.2)
    chat = memory.conversation(JANE)
    with (
        holding_the_lock(memory if holder == "this object" else open_memory()),
        pytest.raises(StorageError, match=r"locked for 0.2 seconds.*changed nothing.*lock_timeout="),
    ):
        chat.write("Too late")
    kept = chat.write("In time")
    assert written(memory) == [kept.id]


def test_so_does_a_wait_for_another_process(open_memory):
    memory, locked = open_memory(lock_timeout=0.2), FORKING.Event()

    def write():
        locked.wait(PATIENCE)
        with pytest.raises(StorageError, match=r"locked for 0\.2 seconds"):
            memory.conversation(JANE).observe("user")

    child = Child(write)
    with holding_the_lock(memory):
        locked.set()
        child.result()


@on_postgres
def test_an_exhausted_pool_says_so(open_memory):
    memory = open_memory(pool_size=1, lock_timeout=0.2)
    with holding_the_lock(memory), pytest.raises(StorageError, match=r"Every connection.*pool_size="):
        is_served(memory)
    assert is_served(memory)


@pytest.mark.parametrize("option", ["pool_size", "lock_timeout", "embed_timeout"])
@pytest.mark.parametrize("value", [0, -1, "5", True, float("nan")])
def test_a_bad_limit_is_refused(tmp_path, option, value):
    with pytest.raises(InvalidInput, match=option):
        GovernedMemory(tmp_path / "memory", **{option: value})
    assert not (tmp_path / "memory").exists()
