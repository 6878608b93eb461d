import json
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import chromadb
import psycopg
import pytest
from langchain_chroma import Chroma
from langchain_core.embeddings import DeterministicFakeEmbedding

from governed_memory import Principal
from governed_memory.importing import items
from integrations_tests.adapters.mem0_adapter.conftest import mem0, providers, service  # noqa: F401
from integrations_tests.index.support import ChromaServer
from langchain_governed_memory import GovernedVectorStore, import_chroma
from mem0_governed_memory import Memory, import_mem0, importer

JANE = Principal("jane")


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(items, "_PAGE", 2)
    monkeypatch.setattr(importer, "_PAGE", 2)


@pytest.fixture(params=["chroma", "qdrant"])
def old(request, mem0, providers, tmp_path):  # noqa: F811
    details = {"embedding_model_dims": 64} if request.param == "qdrant" else {}
    store = {"provider": request.param, "config": {"path": str(tmp_path / "old"), **details}}
    config = {**providers, "vector_store": store, "history_db_path": str(tmp_path / "history.db")}
    with mem0.Memory.from_config(config) as real:
        added = [
            real.add(
                "I like tea", user_id="jane", metadata={"topic": "drinks"}, expiration_date="2999-01-01"
            ),
            real.add(
                {"role": "user", "name": "Bob", "content": "Hi"}, user_id="bob", run_id="r", infer=False
            ),
            real.add("Be kind", agent_id="bot", infer=False),
            real.add("A step", run_id="r", infer=False),
        ]
        real.ids = [each["results"][0]["id"] for each in added]
        real.update(real.ids[1], "Hello")
        real.add("Over", user_id="jane", infer=False, expiration_date="2001-01-01")
        real.vector_store.insert([[1.0] * 64], [{"data": "Nobody's"}], ["0" * 32])
        yield real
        real.vector_store.client.close()


def assert_found_alike(old, new):
    for id in old.ids:
        assert new.get(id) == old.get(id)


def test_mem0_memories_are_found_under_their_old_ids(old, memory):
    before = old.vector_store.list(top_k=100)
    result = import_mem0(old, memory, source="import")
    assert (result.stored, result.expired, result.refused) == (4, 1, 1)
    assert "no owner" in result.problems[0].reason
    assert old.vector_store.list(top_k=100) == before
    new = Memory(memory=memory)
    assert_found_alike(old, new)
    assert [item["id"] for item in new.search("tea", user_id="jane")["results"]] == old.ids[:1]
    assert [record.label.trust for record in memory.conversation(JANE).list()] == ["unverified"]
    new.update(old.ids[1], "Changed")
    new.delete_all(user_id="jane")
    # A store of any other kind is read through Mem0's own listing.
    other = SimpleNamespace(vector_store=SimpleNamespace(list=old.vector_store.list))
    assert import_mem0(other, memory, source="import").repeated == 4
    assert (new.get(old.ids[0]), new.get(old.ids[1])["memory"]) == (None, "Changed")


@pytest.mark.slow
def test_the_command_line_reads_a_mem0_folder_and_leaves_it_as_it_was(old, run_json, opened, contents):
    before = contents("old")
    assert run_json("import old --from mem0 --source import --dry-run", exit_code=1)["stored"] == 4
    assert not Path("memory").exists()
    assert run_json("import old --from mem0 --source import", exit_code=1)["stored"] == 4
    assert contents("old") == before
    assert_found_alike(old, Memory(memory=opened()))


def test_the_command_line_reads_mem0s_postgres_table(new_postgres_url, run_json, opened):
    url, id = new_postgres_url(), "7d3f1c1e-0000-4000-8000-000000000001"
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE mem0 (id UUID PRIMARY KEY, payload JSONB)")
        connection.execute(
            "INSERT INTO mem0 VALUES (%s, %s)", [id, json.dumps({"data": "Tea", "user_id": "jo"})]
        )
    run_json(f"import '{url}' --from mem0 --source import")
    assert Memory(memory=opened()).get(id)["memory"] == "Tea"


def fill(client):
    store = Chroma("notes", DeterministicFakeEmbedding(size=4), client=client)
    janes = {"user": "jane", "source": "a.md", "created_at": 1709285400}
    store.add_texts(["Tea", "Coffee", "Whose?"], [janes, {"user": "bob"}, {}], ids=["a", "b", "c"])
    return store


@pytest.fixture
def documents(tmp_path):
    with chromadb.PersistentClient(tmp_path / "old") as client:
        yield fill(client)


def test_chroma_documents_are_found_under_their_old_ids(documents, memory):
    before = documents.get()
    result = import_chroma(documents, memory, owner=lambda metadata: metadata["user"], source="import")
    assert (result.stored, [each.where for each in result.problems]) == (2, ["c"])
    assert documents.get() == before
    assert GovernedVectorStore(memory, principal=JANE).get_by_ids(["a", "b"]) == documents.get_by_ids(["a"])
    record = memory.conversation(JANE).get(key="a")
    assert (record.ref, record.created_at) == ("a.md", datetime(2024, 3, 1, 9, 30, tzinfo=UTC))


def test_the_command_line_reads_a_chroma_folder(documents, run, opened, contents):
    before, options = contents("old"), "--from chroma --source import --audience tenant"
    assert "has: notes" in run(f"import old {options} --collection typo", exit_code=1).stderr
    assert "chroma.sqlite3" in run(f"import typo {options}", exit_code=1).stderr
    assert not Path("typo").exists() and not Path("memory").exists()
    run(f"import old {options}")
    assert contents("old") == before
    assert len(GovernedVectorStore(opened(), principal=JANE, audience="tenant").get_by_ids([*"abc"])) == 3


@pytest.mark.slow
def test_the_command_line_reads_a_chroma_server(run, opened, free_port, tmp_path):
    with ChromaServer(tmp_path, free_port()) as server:
        line = f"import {server.url} --from chroma --source import --audience tenant"
        fill(chromadb.HttpClient("127.0.0.1", server.port))
        assert "3 stored" in run(line).stdout
    assert "Chroma could not be read" in run(line, exit_code=1).stderr
