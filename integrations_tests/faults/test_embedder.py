import math
import threading
from contextvars import ContextVar

import pytest

from governed_memory import EmbedderError
from governed_memory.index import embedders
from integrations_tests.faults.support import PATIENCE, on_sqlite, python, written
from integrations_tests.support import JANE, hashed_words, texts


class Moody:
    """Fails or hangs on those words."""

    def __init__(self):
        self.hanging, self.released = threading.Semaphore(0), threading.Event()

    def __call__(self, batch):
        if "fail" in batch:
            raise ConnectionError
        if "hang" in batch:
            self.hanging.release()
            self.released.wait(PATIENCE)
        return hashed_words(batch)


@pytest.fixture
def moody():
    embedder = Moody()
    yield embedder
    embedder.released.set()


@pytest.mark.parametrize(
    ("word", "message"),
    [("fail", "raised ConnectionError"), ("hang", r"within 0\.5 seconds.*embed_timeout=")],
)
def test_a_bad_call_changes_nothing_and_the_next_one_works(open_memory, moody, word, message):
    memory = open_memory(embedder=moody, embed_timeout=0.5)
    chat = memory.conversation(JANE)
    with pytest.raises(EmbedderError, match=message):
        chat.write_many(["Drinks rum", word])
    with pytest.raises(EmbedderError, match=message):
        chat.search(word)
    kept = chat.write("Drinks tea")
    moody.released.set()
    assert (texts(chat.search("drinks")), written(memory)) == (["Drinks tea"], [kept.id])


def test_hung_calls_hold_up_no_other(open_memory, moody):
    chat = open_memory(embedder=moody).conversation(JANE)
    stuck = [threading.Thread(target=chat.write, args=("hang",)) for _ in range(40)]
    for thread in stuck:
        thread.start()
    assert all(moody.hanging.acquire(timeout=PATIENCE) for _ in stuck)
    chat.write("Drinks tea")
    assert texts(chat.search("tea")) == ["Drinks tea"]
    moody.released.set()
    for thread in stuck:
        thread.join()


@on_sqlite
def test_a_big_batch_gets_longer_and_no_timeout_means_no_other_thread(open_memory, monkeypatch):
    allowed = []
    monkeypatch.setattr(
        embedders, "_call_with_timeout", lambda seconds, run: allowed.append(seconds) or run()
    )
    chat = open_memory(embed_timeout=2).conversation(JANE)
    chat.search("first"), chat.write_many(f"note {n}" for n in range(65))
    open_memory().conversation(JANE).search("first")
    open_memory(embed_timeout=math.inf).conversation(JANE).search("first")
    assert allowed == [2, 2, 6]


@on_sqlite
def test_the_embedder_runs_in_its_callers_context(open_memory):
    request, seen = ContextVar("request"), []
    request.set(7)
    memory = open_memory(
        embedder=lambda batch: seen.append(request.get()) or hashed_words(batch), embed_timeout=60
    )
    memory.conversation(JANE).write("Drinks tea")
    assert set(seen) == {7}


@pytest.mark.slow
def test_a_hung_embedder_does_not_hold_up_the_exit():
    script = """
import asyncio, threading
from governed_memory import EmbedderError, GovernedMemory, Principal
with GovernedMemory(":memory:", embedder=lambda _: threading.Event().wait(), embed_timeout=0.1) as memory:
    try:
        asyncio.run(memory.conversation(Principal("jane")).awrite("Drinks tea"))
    except EmbedderError:
        print("gave up")
"""
    assert python(script) == ["gave up"]
