import logging
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import chromadb
import numpy as np
import psutil
import pytest
from chromadb.api.async_client import AsyncClient
from chromadb.api.models.Collection import Collection
from chromadb.config import Settings

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.index import chroma
from integrations_tests.erasure.support import collections
from integrations_tests.index.support import ChromaServer, watch_answers
from integrations_tests.support import BOB, JANE, hashed_words, texts

VECTORS = np.random.default_rng(0).standard_normal((3_000, 64))
QUIET = Settings(anonymized_telemetry=False)
PRELUDE = """
import os, signal, threading, time
import chromadb
from governed_memory import GovernedMemory
from integrations_tests.support import JANE, hashed_words, texts

def filled(location=":memory:"):
    memory = GovernedMemory(location, embedder=hashed_words, exact_below=0)
    memory.conversation(JANE).write_many(f"note {n}" for n in range(60))
    return memory

def best(memory):
    return texts(memory.conversation(JANE).search("note 7", k=1))[0]
"""


@pytest.fixture
def location(tmp_path):
    return tmp_path / "memory"


@pytest.fixture
def answers(monkeypatch):
    return watch_answers(monkeypatch)


@pytest.fixture
def server(tmp_path, free_port):
    with ChromaServer(tmp_path, free_port()) as server:
        yield server


def fill(memory, numbers, principal=JANE):
    chat = memory.conversation(principal)
    chat.write_many({"text": f"{n}", "key": f"{n}", "vector": VECTORS[n]} for n in numbers)
    return chat


def finds(chat, number):
    return texts(chat.search(vector=VECTORS[number], k=1)) == [f"{number}"]


def run(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=90)
    assert (done.returncode, "Chroma failed" in done.stderr) == (0, False), done.stderr
    return done.stdout.splitlines()


def test_chroma_answers_large_spaces_with_nearly_exact_recall(open_memory, answers):
    memory = open_memory()
    chat, small = fill(memory, range(3_000)), fill(memory, range(999), BOB)
    memory.warm(JANE), memory.warm(BOB)
    assert finds(small, 5) and not answers
    units = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    found = 0
    for query in np.random.default_rng(1).standard_normal((30, 64)):
        exact = {f"{n}" for n in (units @ query).argsort()[-10:]}
        found += len(exact.intersection(texts(chat.search(vector=query, k=10))))
    assert len(answers) == 30
    assert found / 300 >= 0.9


def test_only_what_chroma_nominates_is_scored(open_memory, monkeypatch):
    memory = open_memory(exact_below=0)
    chat = fill(memory, range(300))
    memory.warm(JANE)
    assert finds(chat, 7)
    monkeypatch.setattr(Collection, "query", lambda self, **_: {"ids": [self.get(offset=200)["ids"]]})
    assert not finds(chat, 7)


def test_rows_newer_than_the_watermark_are_found(open_memory, answers):
    memory = open_memory(exact_below=100)
    chat = fill(memory, range(200))
    memory.warm(JANE)
    fill(open_memory(), range(200, 210))
    assert finds(chat, 205)
    assert answers[0].count() == 200


def test_a_client_gets_only_ids_and_unit_vectors_and_loses_purged_ones(open_memory, tmp_path):
    with chromadb.PersistentClient(tmp_path / "chroma", QUIET) as client:
        memory = open_memory(chroma=client, exact_below=3)
        chat = memory.conversation(JANE)
        records = chat.write_many(["one", "two", "three"], metadata={"a": 1})
        memory.warm(JANE)
        (collection,) = collections(client)
        held = collection.get(include=["documents", "metadatas", "embeddings"])
        assert held["documents"] == held["metadatas"] == [None] * 3
        assert np.linalg.norm(held["embeddings"], axis=1) == pytest.approx(1)
        chat.purge(records[0].id)
        memory.warm(JANE)
        memory.close()
        assert {id.partition("-")[2] for id in collection.get()["ids"]} == {r.id for r in records[1:]}


@pytest.mark.slow
def test_answers_stay_right_whatever_happens_to_a_server(open_memory, server, answers, caplog, monkeypatch):
    monkeypatch.setattr(chroma, "_TIMEOUT_SECONDS", 2)
    memory = open_memory(chroma=server.url, exact_below=0)
    chat = fill(memory, range(200))

    def recovers():
        answers.clear()
        assert finds(chat, 7) and "Chroma failed" in caplog.text
        caplog.clear(), answers.clear()
        memory.warm(JANE)
        assert finds(chat, 7) and answers and not caplog.text

    memory.warm(JANE)
    assert finds(chat, 7) and answers and not caplog.text

    answers[0].delete(ids=answers[0].get()["ids"])
    recovers()

    # Emptied, then given enough new vectors for its answers to look whole.
    answers[0].delete(ids=answers[0].get()["ids"])
    fill(memory, range(200, 300))
    memory.warm(JANE)
    recovers()

    server.process.send_signal(signal.SIGSTOP)
    assert finds(chat, 7) and "Timeout" in caplog.text
    server.stop()
    memory.warm(JANE)
    assert finds(chat, 7)
    shutil.rmtree(server.data)
    server.start()
    recovers()


@pytest.mark.slow
def test_a_server_is_shared_and_outlives_the_memory(open_memory, server, answers, monkeypatch):
    first = open_memory(chroma=server.url, exact_below=0)
    fill(first, range(100))
    first.warm(JANE)
    first.close()
    sent, upsert = [], Collection.upsert
    monkeypatch.setattr(
        Collection, "upsert", lambda self, **new: [sent.extend(new["ids"]), upsert(self, **new)]
    )
    second = open_memory(chroma=server.url + "/", exact_below=0)
    chat = fill(second, [100])
    second.warm(JANE)
    assert finds(chat, 7) and answers[0].count() == 101
    assert len(sent) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "url", ["HTTP://127.0.0.1:{}", " http://127.0.0.1:{}/api/v2/\r\n", "http://me:hunter%402@127.0.0.1:{}"]
)
def test_a_servers_url_as_typed(open_memory, server, answers, caplog, url):
    caplog.set_level(logging.INFO)
    memory = open_memory(chroma=url.format(server.port), exact_below=0)
    chat = fill(memory, range(100))
    memory.warm(JANE)
    assert finds(chat, 7) and answers
    assert "hunter" not in caplog.text
    sent = answers[0]._client._session.get(f"{server.url}/api/v2/heartbeat").request
    assert sent.headers.get("Authorization") == ("Basic bWU6aHVudGVyQDI=" if "@" in url else None)


@pytest.mark.slow
def test_closing_hangs_up_on_the_server(open_memory, server, answers):
    def connections():
        return [each for each in psutil.Process().net_connections() if each.raddr[1:] == (server.port,)]

    memory = open_memory(chroma=server.url, exact_below=0)
    chat = fill(memory, range(100))
    memory.warm(JANE)
    assert finds(chat, 7) and connections()
    memory.close()
    assert not connections()


def test_chromas_own_tracing_stays_off(monkeypatch, free_port):
    """It would take over the process's tracer provider. A server's .env is often the application's too."""
    asked = []
    monkeypatch.setattr("chromadb.telemetry.opentelemetry.otel_init", lambda *given: asked.append(given[-1]))
    monkeypatch.setenv("CHROMA_OTEL_GRANULARITY", "all")
    chroma._connected(f"http://127.0.0.1:{free_port()}").close()
    assert [granularity.value for granularity in asked] == ["none"]


@pytest.mark.parametrize(
    "target",
    [
        "./chroma",
        "localhost:8000",
        "http://",
        "http://[::1",
        "http://127.0.0.1:port",
        "http://127.0.0.1:80000",
        "http://127.0.0.1:8000?database=mine",
        8000,
        pytest.param(AsyncClient.__new__(AsyncClient), id="an async client"),
    ],
)
def test_anything_else_as_chroma_is_refused(location, target):
    with pytest.raises(InvalidInput, match="server's URL"):
        GovernedMemory(location, chroma=target, embedder=hashed_words)
    assert not location.exists()


def test_a_small_cache_evicts_spaces_with_their_collections(open_memory, monkeypatch):
    # Chroma's first load is slow, so spaces are evicted while it is still busy with them.
    evicted, connected = threading.Event(), chroma._connected
    monkeypatch.setattr(chroma, "_connected", lambda target: evicted.wait(60) and connected(target))
    memory = open_memory(exact_below=0, cache_records=100)
    users = [replace(JANE, user=f"user {n}") for n in range(4)]
    chats = [fill(memory, range(60 * n, 60 * n + 60), user) for n, user in enumerate(users)]
    assert all(finds(chat, 60 * n) for n, chat in enumerate(chats))
    evicted.set()
    memory.warm(users[-1])
    index = memory._core.index
    assert sum(len(space) for space, _ in index._spaces.values()) == 60
    assert len(index._mirror._client._api.list_collections()) == len(index._mirror._copies) == 1
    assert all(finds(chat, 60 * n + 1) for n, chat in enumerate(chats))


@pytest.mark.slow
@pytest.mark.parametrize("order", ["ours(); theirs()", "theirs(); ours()"])
def test_the_applications_own_chroma_is_left_alone(order):
    script = f"""
os.environ["ANONYMIZED_TELEMETRY"] = "True"
memory = filled()
ours = lambda: memory.warm(JANE)
theirs = lambda: chromadb.EphemeralClient(settings).create_collection("app", embedding_function=None)
settings = chromadb.Settings(anonymized_telemetry=False, allow_reset=True)
{order}
app = chromadb.EphemeralClient(settings)
print([collection.name for collection in app.list_collections()])
app.reset()
print(best(memory), memory._core.index._mirror._client._system.settings.anonymized_telemetry)
memory.close()
print(app.create_collection("later", embedding_function=None).count())
"""
    assert run(script) == ["['app']", "note 7 False", "0"]


@pytest.mark.slow
def test_a_forked_child_searches_and_uses_chroma_only_if_the_parent_had_not(location):
    script = """
import sys
memory = filled(sys.argv[1])
for text in ("first", "second"):
    if not (child := os.fork()):
        signal.alarm(60)
        memory.conversation(JANE).write(text)
        memory.warm(JANE)
        print(best(memory), bool(memory._core.index._mirror), flush=True)
        memory.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    memory.warm(JANE)
    print(texts(memory.conversation(JANE).search(text, k=1))[0], flush=True)
"""
    assert run(script, location) == ["note 7 True", "first", "note 7 False", "second"]


@pytest.mark.slow
def test_an_exit_does_not_wait_for_chroma_to_finish_loading():
    script = """
from governed_memory.index import chroma
chroma._BATCH, upsert, began = 1, chromadb.Collection.upsert, threading.Event()

def upsert_during_the_exit(self, **batch):
    began.set()
    while threading.main_thread().is_alive():
        time.sleep(0.01)
    upsert(self, **batch)
    print("one batch")

chromadb.Collection.upsert = upsert_during_the_exit
print(best(filled()))
began.wait()
"""
    assert run(script) == ["note 7", "one batch"]
