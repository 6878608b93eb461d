import os
import threading
from functools import cached_property

import pytest

from governed_memory import GovernedMemory, StorageError
from governed_memory.engine.work import Call
from governed_memory.ledger import forks
from integrations_tests.faults.support import (
    FORKING,
    PATIENCE,
    Child,
    holding_the_lock,
    on_postgres,
    on_sqlite,
    python,
    written,
)
from integrations_tests.support import JANE, texts

pytestmark = pytest.mark.slow


def test_a_childs_writes_outlive_the_parents_closing(open_memory, memory, chat):
    """SQLite's last connection deletes the log, unless the child holds locks of its own."""
    chat.write("parent")
    chat.search("warms the cache")
    has_written, has_closed = FORKING.Event(), FORKING.Event()

    def work():
        chat.write("before")
        has_written.set()
        has_closed.wait(PATIENCE)
        chat.write("after")
        return texts(chat.search("after", k=1))

    child = Child(work)
    assert has_written.wait(PATIENCE)
    chat.write("parent again")
    memory.close()
    has_closed.set()
    assert child.result() == ["after"]
    assert texts(open_memory().conversation(JANE).list()) == ["parent", "before", "parent again", "after"]


def test_forks_while_other_threads_are_busy(memory, chat):
    chat.write("Drinks tea")
    stop, acknowledged = threading.Event(), []

    def keep_busy():
        while not stop.is_set():
            acknowledged.append(chat.write("busy", key="busy").id)
            chat.search("tea")

    threads = [threading.Thread(target=keep_busy) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for number in range(6):
            child = Child(lambda n: (chat.write(f"child {n}").id, texts(chat.search("tea", k=1))), number)
            id, found = child.result()
            acknowledged.append(id)
            assert found == ["Drinks tea"]
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert sorted(written(memory)[1:]) == sorted(acknowledged)


@on_postgres
def test_a_fork_while_another_thread_holds_the_tenants_lock(memory):
    holder = memory.conversation(JANE, id="holder")
    with holding_the_lock(memory):
        child = Child(holder.state.get, "held")
    assert child.result() == b"yes"


@on_sqlite
def test_a_fork_waits_for_sqlites_transaction(memory, monkeypatch):
    holder = memory.conversation(JANE, id="holder")
    with holding_the_lock(memory) as let_go:
        sleep = forks.time.sleep
        monkeypatch.setattr(forks.time, "sleep", lambda seconds: (let_go(), sleep(seconds)))
        assert Child(holder.state.get, "held").result() == b"yes"


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_child_is_refused_if_sqlites_transaction_outlasts_the_wait(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(forks, "_FORK_WAIT_SECONDS", 0.01)

    def work():
        with pytest.raises(StorageError, match="forked while its parent had the ledger in use"):
            memory.conversation(JANE).observe("user")
        if not in_memory:
            with pytest.raises(StorageError, match="forked while"):
                GovernedMemory(tmp_path)
        memory.close()

    with GovernedMemory(":memory:" if in_memory else tmp_path) as memory:
        with holding_the_lock(memory):
            Child(work).result()
        assert memory.conversation(JANE, id="holder").state.get("held") == b"yes"


def test_a_child_neither_commits_nor_undoes_the_transaction_that_it_was_forked_in(memory, chat):
    parent, code = os.getpid(), 1
    try:
        with chat.state.transaction() as state:
            state.put("k", b"the parent's")
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
    except StorageError as error:
        code = "the parent's to finish" not in str(error)
    finally:
        if os.getpid() != parent:
            os._exit(code)
    assert (chat.state.get("k"), written(memory)) == (b"the parent's", [])


@on_sqlite
def test_a_fork_while_another_thread_holds_the_caches_locks(memory, chat):
    chat.write("Drinks tea")
    chat.search("tea")
    index, holds, done = memory._core.index, threading.Event(), threading.Event()
    spaces = vars(Call).get("spaces")
    shared = getattr(spaces, "lock", None) if isinstance(spaces, cached_property) else None

    def hold():
        with index._lock, next(iter(index._spaces.values()))[0].lock, shared or threading.Lock():
            holds.set()
            done.wait(PATIENCE)

    threading.Thread(target=hold).start()
    assert holds.wait(PATIENCE)
    child = Child(lambda: texts(chat.search("tea")))
    done.set()
    assert child.result() == ["Drinks tea"]


def test_children_of_a_parent_that_used_onnx_chroma_and_async_work_and_exit(tmp_path):
    script = """
import asyncio, os, signal, sys
from governed_memory import GovernedMemory
from integrations_tests.support import JANE, hashed_words, texts

def best(memory, query):
    memory.warm(JANE)
    return texts(asyncio.run(memory.conversation(JANE).asearch(query, k=1)))[0]

memory = GovernedMemory(sys.argv[1], exact_below=0)
memory.conversation(JANE).write_many(["Drinks tea", "Has a cat"])
print(best(memory, "beverage"), flush=True)
for is_used in (True, False):
    if not (child := os.fork()):
        signal.alarm(90)
        if is_used:
            memory.conversation(JANE).write("Rides a bicycle")
            print(best(memory, "pet"))
            with GovernedMemory(":memory:", embedder=hashed_words, exact_below=0) as its_own:
                its_own.conversation(JANE).write_many(f"note {n}" for n in range(300))
                print(best(its_own, "note 7"))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
print(best(memory, "cycling"))
"""
    assert python(script, tmp_path) == ["Drinks tea", "Has a cat", "note 7", "Rides a bicycle"]
