"""Vectors leave a real Chroma, and the receipt says so only when they have."""

import chromadb
import pytest
from chromadb.api.models.Collection import Collection

from integrations_tests.erasure.support import collections, erase, on_sqlite, outcomes
from integrations_tests.index.test_chroma import QUIET, server
from integrations_tests.support import BOB, DANA, JANE, texts

__all__ = ["server"]
pytestmark = on_sqlite


def fill(memory):
    """The ids of her records, and of his."""
    bobs = memory.conversation(BOB)
    hers = memory.conversation(JANE).write_many(["Prefers e-mail", "Has a cat"])
    hers.append(bobs.write("Jane called", subjects=["jane"], audience="team:cx"))
    his = [bobs.write("Open at nine", audience="team:cx"), bobs.write("Likes tea")]
    memory.warm(JANE), memory.warm(BOB)
    return {record.id for record in hers}, {record.id for record in his}


def ids_in(among):
    found = set()
    for collection in among:
        try:
            found.update(id.partition("-")[2] for id in collection.get(include=[])["ids"])
        except chromadb.errors.NotFoundError:
            continue
    return found


def test_in_this_process(open_memory, monkeypatch):
    filled, upsert = [], Collection.upsert
    monkeypatch.setattr(
        Collection, "upsert", lambda self, **rows: (filled.append(self), upsert(self, **rows))
    )
    memory = open_memory(exact_below=0)
    hers, his = fill(memory)
    assert ids_in(filled) == hers | his
    assert erase(memory.admin(DANA), subject="jane").complete
    assert ids_in(filled) == his
    memory.warm(JANE), memory.warm(BOB)
    assert ids_in(filled) == his
    assert texts(memory.conversation(BOB).search("Jane called, open")) == ["Open at nine", "Likes tea"]


@pytest.fixture
def client(tmp_path):
    return chromadb.PersistentClient(tmp_path / "chroma", QUIET)


def test_a_client_from_a_process_that_never_searched(open_memory, client):
    application = open_memory(exact_below=0, chroma=client)
    hers, his = fill(application)
    assert ids_in(collections(client)) == hers | his
    assert erase(open_memory(chroma=client).admin(DANA), subject="jane").complete
    assert (ids_in(collections(client)), len(collections(client))) == (his, 2)
    application.warm(JANE), application.warm(BOB)
    assert ids_in(collections(client)) == his


def test_a_delete_that_does_nothing_is_noticed_and_only_that_chroma_can_finish(
    open_memory, client, monkeypatch
):
    _, his = fill(open_memory(exact_below=0, chroma=client))
    admin = open_memory(chroma=client).admin(DANA)
    with monkeypatch.context() as patch:
        patch.setattr(Collection, "delete", lambda *_, **__: None)
        failed = erase(admin, subject="jane")
    without = open_memory().admin(DANA).erase(failed.plan, idempotency_key=failed.plan)
    for receipt in (failed, without):
        assert (receipt.complete, outcomes(receipt)["chroma"]) == (False, "failed")
    assert admin.erase(failed.plan, idempotency_key=failed.plan).complete
    assert ids_in(collections(client)) == his


@pytest.mark.slow
def test_a_server_that_is_down_fails_the_step_and_a_retry_completes_it(open_memory, server):
    url = server.url
    memory = open_memory(exact_below=0, chroma=url)
    hers, his = fill(memory)
    server.stop()
    failed = erase(memory.admin(DANA), subject="jane")
    assert not failed.complete
    assert [step.name for step in failed.steps if step.outcome == "failed"] == ["chroma"]
    assert "Jane called" not in texts(memory.conversation(BOB).search("Jane called"))
    memory.close()

    server.start()
    client = chromadb.HttpClient("127.0.0.1", server.port, settings=QUIET.model_copy())
    assert ids_in(collections(client)) == hers | his
    assert open_memory(chroma=url).admin(DANA).erase(failed.plan, idempotency_key=failed.plan).complete
    assert ids_in(collections(client)) == his
