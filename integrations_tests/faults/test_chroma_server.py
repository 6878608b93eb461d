"""The ledger on PostgreSQL and the index on `chroma run`, together."""

import shutil

import chromadb
import numpy as np
import pytest

from governed_memory import EmbedderError, StorageError
from governed_memory.index import chroma
from integrations_tests.erasure.support import collections
from integrations_tests.faults.support import on_postgres, together, written
from integrations_tests.index.support import ChromaServer, watch_answers
from integrations_tests.support import BOB, DANA, JANE, hashed_words, texts

pytestmark = [pytest.mark.slow, on_postgres]
VECTORS = np.random.default_rng(0).standard_normal((400, 64))


@pytest.fixture
def server(tmp_path, free_port):
    with ChromaServer(tmp_path, free_port()) as server:
        yield server


@pytest.fixture
def answers(monkeypatch):
    monkeypatch.setattr(chroma, "_RETRY_SECONDS", 0)
    return watch_answers(monkeypatch)


def write(memory, numbers, keys=None):
    pairs = zip(numbers, keys or numbers, strict=True)
    items = [{"text": f"{n}", "key": f"{key}", "vector": VECTORS[n]} for n, key in pairs]
    return memory.conversation(JANE).write_many(items)


def finds(memory, number):
    return texts(memory.conversation(JANE).search(vector=VECTORS[number], k=1)) == [f"{number}"]


def catches_up(memory, answers, number):
    """By searching alone, and with the right answer all the while."""
    for _ in range(3):
        answers.clear()
        assert finds(memory, number)
        memory._core.index._mirror.wait()
    return bool(answers)


def test_two_processes_share_the_ledger_and_the_index(open_memory, server, answers):
    memory = open_memory(chroma=server.url, exact_below=0)
    write(memory, range(100))
    assert catches_up(memory, answers, 7)

    def work(number, step):
        # One goes on with what it inherited, and one opens its own.
        mine = open_memory(chroma=server.url, exact_below=0) if number else memory
        own, other = (100, 200) if number else (200, 100)
        step()
        for start in range(own, own + 100, 25):
            records = write(mine, range(start, start + 25))
            assert finds(mine, start)
        step()
        assert catches_up(mine, answers, other + 99)
        step()
        mine.admin(DANA).quarantine(records[-1].id)
        step()
        assert not finds(mine, other + 99)
        return answers[-1].count()

    assert together(2, work) == [300, 300]
    assert len(written(memory)) == 300


def test_a_server_that_is_stopped_stale_or_emptied(open_memory, server, answers, tmp_path):
    searcher, writer = (open_memory(chroma=server.url, exact_below=0) for _ in range(2))
    write(writer, range(200))
    assert catches_up(searcher, answers, 7)
    server.stop()
    assert not catches_up(searcher, answers, 7)
    older = shutil.copytree(server.data, tmp_path / "older")

    def restart(data):
        server.stop()
        shutil.rmtree(server.data)
        if data:
            shutil.copytree(data, server.data)
        server.start()

    # New versions of old keys, so that the older copy has as many vectors as it should.
    server.start()
    write(writer, range(200, 250), keys=range(50))
    assert catches_up(writer, answers, 210) and catches_up(searcher, answers, 210)

    restart(older)
    assert catches_up(searcher, answers, 210)

    # A write comes first this time, and must not make the copy look current.
    restart(older)
    write(writer, [250])
    writer.warm(JANE)
    assert catches_up(writer, answers, 210) and catches_up(searcher, answers, 220)

    restart(None)
    assert catches_up(searcher, answers, 230)
    assert answers[-1].count() == 201


def narrower(texts):
    return hashed_words(texts)[:, :32]


def mirrored(texts):
    return hashed_words(texts)[:, ::-1]


@pytest.mark.parametrize("embedder", [narrower, mirrored])
@pytest.mark.parametrize("meanwhile", ["up", "down at first", "not named"])
def test_a_reindex_replaces_every_collection(open_memory, server, answers, caplog, embedder, meanwhile):
    notes = [f"note {n}" for n in range(300)]
    old = open_memory(chroma=server.url, exact_below=0)
    for user in (JANE, BOB):
        old.conversation(user).write_many(notes)
        old.warm(user)
    operator = open_memory(embedder=None, chroma=None if meanwhile == "not named" else server.url)
    if meanwhile == "down at first":
        server.stop()
        with pytest.raises(StorageError, match="reindex is unfinished"):
            operator.reindex(embedder)
        server.start()
    operator.reindex(embedder)

    with chromadb.HttpClient(server.url) as client:
        assert len(collections(client)) == (2 if meanwhile == "not named" else 0)
        new = open_memory(embedder=embedder, chroma=server.url, exact_below=0)
        new.warm(JANE), new.warm(BOB)
        # One that still has the old embedder must not bring its vectors back.
        with pytest.raises(EmbedderError, match="was reindexed"):
            old.conversation(JANE).search("note 7")
        old.warm(JANE)
        expected = embedder(notes) / np.linalg.norm(embedder(notes), axis=1, keepdims=True)
        held = [each.get(include=["embeddings"])["embeddings"] for each in collections(client)]
    assert len(held) == 2
    for vectors in held:
        np.testing.assert_allclose(np.sort(vectors, axis=0), np.sort(expected, axis=0), atol=1e-6)
    assert texts(new.conversation(JANE).search(vector=expected[7], k=1)) == ["note 7"]
    assert len(answers) == 1 and "Chroma failed" not in caplog.text
