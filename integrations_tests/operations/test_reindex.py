import subprocess
import sys
from pathlib import Path

import chromadb
import numpy as np
import pytest

from governed_memory import Conflict, EmbedderError, GovernedMemory, InvalidInput, Principal, StorageError
from governed_memory.index.hybrid import HybridIndex
from governed_memory.ledger import maintenance
from integrations_tests.erasure.support import collections
from integrations_tests.support import DANA, JANE, KEY, hashed_words, texts

FACTS = [f"fact {word}" for word in ["apple", "brick", "cloud", "drum", "eagle", "flute", "grape"]]
OLGA = Principal("olga", tenant="other")


def narrower(texts):
    return hashed_words(texts)[:, 8:40]


def wider(texts):
    return np.tile(hashed_words(texts)[:, ::-1], 2)


def mirrored(texts):
    """Of the same size, so that mixing it up with the old one raises nothing by itself."""
    return hashed_words(texts)[:, ::-1]


class Interrupted(Exception):
    pass


def interrupt(memory, embedder, after=1):
    def progress(done, total):
        if done >= after:
            raise Interrupted

    with pytest.raises(Interrupted):
        memory.reindex(embedder, progress=progress)


def stored_vectors(memory, tenant="acme"):
    with memory._core.ledger.snapshot(tenant) as ledger:
        found = [each.record for each in ledger.survey.changed_since()]
    return {each.content.text: each.vector and np.frombuffer(each.vector, "<f4") for each in found}


def assert_embedded_by(memory, embedder, expected, tenant="acme"):
    stored = stored_vectors(memory, tenant)
    assert sorted(stored) == sorted(expected)
    for text, vector in stored.items():
        (fresh,) = embedder([text])
        np.testing.assert_allclose(vector, fresh / np.linalg.norm(fresh), atol=1e-6)


def nearest(chat, embedder, text):
    """By vector alone, since keywords would hide a wrong one."""
    (hit,) = chat.search(vector=embedder([text])[0], k=1)
    return hit.record.text, round(hit.score, 3)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(maintenance, "_NEXT", maintenance._NEXT.limit(2))


@pytest.fixture
def chat(chat):
    chat.write_many([{"text": text, "key": text} for text in FACTS], source="user")
    assert nearest(chat, hashed_words, FACTS[0]) == (FACTS[0], 1)
    return chat


@pytest.mark.parametrize("embedder", [narrower, wider, mirrored])
def test_every_tenant_gets_the_new_vectors_and_the_memory_carries_on(memory, chat, admin, embedder):
    memory.conversation(OLGA).write("elsewhere", source="user")
    seen = []
    result = memory.reindex(embedder, progress=lambda *step: seen.append(step))
    assert (result.embedder, result.size, result.records) == (embedder.__name__, embedder([""]).shape[1], 8)
    assert seen == [(0, 8), (2, 8), (4, 8), (6, 8), (8, 8)]
    assert memory.embedder is embedder
    chat.write("later", key="later", source="user")
    assert_embedded_by(memory, embedder, [*FACTS, "later"])
    assert_embedded_by(memory, embedder, ["elsewhere"], "other")
    assert nearest(chat, embedder, FACTS[3]) == (FACTS[3], 1)
    steps = [event.body["step"] for event in admin.events() if event.operation == "reindex"]
    assert steps == ["started", "finished"]
    assert admin.verify().ok
    assert memory.reindex(embedder).records == 0


def test_past_versions_held_records_and_index_texts_are_covered(memory, admin):
    chat = memory.conversation(JANE)
    chat.write("lives in Oslo", key="home", source="user")
    chat.write("lives in Rome", key="home", source="user")
    held = memory.conversation(JANE).write("lives in Lima", key="home", source="user", hold=True)
    chat.write("a card", key="card", index="payment", source="user")
    chat.write("unsearched", index=False, source="user")
    assert memory.reindex(narrower).records == 4
    stored = stored_vectors(memory)
    assert stored.pop("unsearched") is None
    assert {len(vector) for vector in stored.values()} == {32}
    admin.approve(held.decision.review_id)
    assert nearest(chat, narrower, "lives in Lima") == ("lives in Lima", 1)
    assert nearest(chat, narrower, "payment") == ("a card", 1)


def test_while_it_is_unfinished_only_vectors_are_refused(open_memory, memory, chat):
    interrupt(open_memory(embedder=None), narrower)
    new = open_memory(embedder=narrower)
    for each in (memory, new, open_memory()):
        asking = each.conversation(JANE)
        with pytest.raises(EmbedderError, match=r"being reindexed.*governed-memory reindex"):
            asking.search("apple")
        for writer in (asking, each.conversation(Principal("nina", tenant="new"))):
            with pytest.raises(EmbedderError, match="being reindexed"):
                writer.write("refused", source="user")
        assert sorted(texts(asking.list())) == FACTS
    assert open_memory(embedder=None).reindex(narrower).records == len(FACTS) - 2
    assert_embedded_by(new, narrower, FACTS)
    assert nearest(new.conversation(JANE), narrower, FACTS[6]) == (FACTS[6], 1)


def test_another_open_memory_is_refused_afterwards_even_under_the_same_name(open_memory, chat):
    operator = open_memory(embedder=None)
    for embedder in (mirrored, hashed_words):
        operator.reindex(embedder)
        for call in (lambda: chat.search("apple"), lambda: chat.write("stale", source="user")):
            with pytest.raises(EmbedderError, match=r"was reindexed.*Open it again"):
                call()
    with pytest.raises(EmbedderError, match=r"built with.*governed-memory reindex"):
        open_memory(embedder=mirrored)


@pytest.mark.parametrize("call", ["search", "write"])
def test_a_call_that_embedded_before_the_change_is_refused(open_memory, chat, call):
    def overtaken(texts):
        memory.reindex(mirrored)
        return hashed_words(texts)

    overtaken.name = "hashed_words"
    memory = open_memory(embedder=overtaken)
    late = memory.conversation(JANE)
    with pytest.raises(EmbedderError, match="reindexed"):
        getattr(late, call)("apple")
    assert_embedded_by(memory, mirrored, FACTS)
    assert nearest(late, mirrored, FACTS[1]) == (FACTS[1], 1)


def test_a_search_that_meets_new_vectors_as_it_loads_is_refused(open_memory, chat, monkeypatch):
    cold, operator, load = open_memory().conversation(JANE), open_memory(), HybridIndex.spaces

    def overtaken(*arguments):
        operator.reindex(mirrored)
        return load(*arguments)

    monkeypatch.setattr(HybridIndex, "spaces", overtaken)
    with pytest.raises(EmbedderError, match="reindexed"):
        cold.search("apple")


def test_a_third_embedder_starts_again_and_stops_the_second(open_memory, memory, chat):
    def progress(done, total):
        if done == 2:
            open_memory(embedder=None).reindex(wider)

    with pytest.raises(Conflict, match="Another reindex"):
        memory.reindex(narrower, progress=progress)
    assert_embedded_by(memory, wider, FACTS)


def test_an_embedder_that_does_not_work_changes_nothing(memory, chat):
    with pytest.raises(EmbedderError, match="ZeroDivisionError"):
        memory.reindex(lambda texts: 1 / 0)
    with pytest.raises(InvalidInput, match="progress="):
        memory.reindex(narrower, progress=True)
    assert nearest(chat, hashed_words, FACTS[0]) == (FACTS[0], 1)


def test_a_record_erased_in_the_middle_stays_erased(memory, chat, admin):
    stale = admin.plan_erasure(query="apple")

    def progress(done, total):
        if not done:
            with pytest.raises(Conflict, match="Make a new one"):
                admin.erase(stale.id, idempotency_key="stale")
            plans.append(admin.plan_erasure(subject="jane"))
            admin.erase(plans[0].id, idempotency_key="once")

    plans = []
    memory.reindex(narrower, progress=progress)
    with memory._core.ledger.snapshot("acme") as ledger:
        assert len(plans[0].records) == len(FACTS)
        assert not ledger.survey.remains_of([record.id for record in plans[0].records])


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("is_told", [True, False])
def test_chromas_old_collections_are_replaced_and_erased(open_memory, chat, tmp_path, is_told):
    client = chromadb.PersistentClient(tmp_path / "chroma")
    open_memory(chroma=client, exact_below=0).warm(JANE)
    assert len(collections(client)) == 1
    open_memory(chroma=client if is_told else None).reindex(mirrored)
    assert len(collections(client)) == (0 if is_told else 1)
    memory = open_memory(embedder=mirrored, chroma=client, exact_below=0)
    memory.warm(JANE)
    (collection,) = collections(client)
    copied = collection.get(include=["embeddings"])["embeddings"]
    np.testing.assert_allclose(
        sorted(copied.tolist()), sorted(each.tolist() for each in stored_vectors(memory).values()), atol=1e-6
    )
    admin = memory.admin(DANA)
    assert admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="once").complete
    assert not collections(client)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_it_is_unfinished_while_chroma_is_down(open_memory, chat, free_port):
    with pytest.raises(StorageError, match=r"unfinished.*without chroma="):
        open_memory(chroma=f"http://127.0.0.1:{free_port()}").reindex(narrower)
    memory = open_memory(embedder=None)
    assert memory.reindex(narrower).records == 0
    assert nearest(memory.conversation(JANE), narrower, FACTS[0]) == (FACTS[0], 1)


KILLED = """
import itertools, os, signal, sys
from governed_memory import GovernedMemory
from governed_memory.ledger import maintenance, sql
from integrations_tests.support import KEY, hashed_words

def narrower(texts):
    return hashed_words(texts)[:, 8:40]

def run_then_die(self, statement, rows, run=sql.Sql.run, count=itertools.count(1)):
    run(self, statement, rows)
    if rows and next(count) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

maintenance._NEXT = maintenance._NEXT.limit(2)
memory = GovernedMemory(sys.argv[1], key=KEY)
sql.Sql.run = run_then_die
memory.reindex(narrower)
"""


@pytest.mark.slow
def test_killed_within_each_kind_of_transaction_it_carries_on(location, chat):
    def run(dying_at):
        command = [sys.executable, "-c", KILLED, location, str(dying_at)]
        return subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode

    # While starting; between a batch and its place; in a later batch; while finishing.
    assert [run(dying_at) for dying_at in (3, 5, 4, 8)] == [-9] * 4
    assert run(0) == 0
    with GovernedMemory(location, key=KEY, embedder=narrower) as memory:
        assert_embedded_by(memory, narrower, FACTS)
        assert memory.admin(DANA).verify().ok
