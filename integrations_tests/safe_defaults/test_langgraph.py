"""`govern`, the store and the checkpointer with no settings: no data and no setting is silently lost."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from typing_extensions import TypedDict

from governed_memory import InvalidInput
from integrations_tests.support import BOB, JANE, hashed_words, texts
from langgraph_governed_memory import GovernedStore, govern, import_checkpoints, import_store

THREAD = {"configurable": {"thread_id": "t", "principal": JANE}}
AS_JANE = {"source": "import", "owner": "jane", "tenant": "acme", "purpose": "support"}
NOTES, TEA = ("notes",), {"content": "Likes tea"}


class State(TypedDict):
    kept: Any


@dataclass
class Invoice:
    total: int


@dataclass
class Unlisted:
    total: int


def graph_on(node=lambda state: {}, **parts):
    return StateGraph(State).add_node("step", node).add_edge(START, "step").compile(**parts)


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


def stock(request, in_memory, sqlite, postgres):
    if request.param == "in memory":
        yield in_memory()
        return
    is_sqlite = request.param == "sqlite"
    where = ":memory:" if is_sqlite else request.getfixturevalue("new_postgres_url")()
    with (sqlite if is_sqlite else postgres).from_conn_string(where) as opened:
        yield opened


@pytest.fixture(params=["in memory", "sqlite", "postgres"])
def saver(request):
    yield from stock(request, InMemorySaver, SqliteSaver, PostgresSaver)


@pytest.fixture(params=["in memory", "sqlite", "postgres"])
def store(request):
    yield from stock(request, InMemoryStore, SqliteStore, PostgresStore)


def set_up(part):
    if hasattr(part, "setup"):
        part.setup()


def test_a_saver_that_holds_threads_is_refused_until_they_are_imported(memory, saver):
    graph = graph_on(checkpointer=saver)
    govern(graph, memory)
    set_up(saver)
    govern(graph, memory)
    graph.invoke({"kept": "Monday"}, THREAD)
    import_checkpoints(saver, memory, dry_run=True, **AS_JANE)
    with pytest.raises(InvalidInput, match=r"holds data.*import_checkpoints"):
        govern(graph, memory)
    import_checkpoints(saver, memory, **AS_JANE)
    assert govern(graph, memory).get_state(THREAD).values == {"kept": "Monday"}
    graph.invoke({"kept": "Friday"}, {"configurable": {"thread_id": "later"}})
    with pytest.raises(InvalidInput, match="holds data"):
        govern(graph, memory)


def test_a_store_that_holds_items_is_refused_until_they_are_imported(memory, store):
    graph = graph_on(store=store)
    govern(graph, memory)
    set_up(store)
    govern(graph, memory)
    store.put(NOTES, "drink", TEA)
    assert import_store(store, memory, **AS_JANE | {"owner": lambda namespace: None}).refused
    with pytest.raises(InvalidInput, match=r"holds data.*import_store"):
        govern(graph, memory)
    import_store(store, memory, **AS_JANE)
    assert govern(graph, memory, principal=JANE).store.get(NOTES, "drink").value == TEA


def test_a_subgraphs_own_store_counts_too(memory):
    store = InMemoryStore()
    store.put(NOTES, "drink", TEA)
    with pytest.raises(InvalidInput, match="holds data"):
        govern(graph_on(graph_on(store=store)), memory)


async def test_an_async_saver_is_checked_before_the_first_run(memory):
    async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
        graph = graph_on(checkpointer=saver)
        await govern(graph, memory).ainvoke({"kept": "Sunday"}, THREAD)
        await graph.ainvoke({"kept": "Monday"}, THREAD)
        with pytest.raises(InvalidInput, match="--from langgraph-checkpoints"):
            await govern(graph, memory).ainvoke({"kept": "Friday"}, THREAD)


async def test_an_async_store_is_checked_before_the_first_run(memory):
    async with AsyncSqliteStore.from_conn_string(":memory:") as store:
        await store.setup()
        await store.aput(NOTES, "drink", TEA)
        governed = govern(graph_on(store=store), memory)
        with pytest.raises(InvalidInput, match="--from langgraph-store"):
            await governed.ainvoke({"kept": "Friday"}, THREAD)
        await asyncio.to_thread(import_store, store, memory, **AS_JANE)
        assert await governed.ainvoke({"kept": "Friday"}, THREAD) == {"kept": "Friday"}


def test_the_stores_ttl_is_kept(memory, clock):
    with SqliteStore.from_conn_string(":memory:", ttl={"default_ttl": 60}) as old:
        store = govern(graph_on(store=old), memory, principal=JANE).store
    store.put(NOTES, "drink", TEA)
    assert store.get(NOTES, "drink")
    clock.now += timedelta(minutes=61)
    assert store.get(NOTES, "drink") is None


def test_the_stores_indexed_fields_are_kept(memory):
    old = InMemoryStore(index={"dims": 8, "embed": hashed_words, "fields": ["title"]})
    store = govern(graph_on(store=old), memory, principal=JANE).store
    store.put(NOTES, "titled", {"title": "Tea"})
    store.put(NOTES, "untitled", {"body": "Tea"})
    assert [item.key for item in store.search(NOTES, query="tea")] == ["titled"]


def test_an_option_changes_a_governed_store_in_nothing_else(memory):
    old = GovernedStore(memory, audience="team:cx", principal=JANE)
    govern(graph_on(store=old), memory, min_score=0.1).store.put(NOTES, "drink", TEA)
    assert texts(memory.conversation(BOB).list()) == ["Likes tea"]


def test_the_savers_allowed_classes_are_kept(memory):
    saver = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[Invoice]))
    graph = govern(graph_on(checkpointer=saver), memory)
    graph.invoke({"kept": [Invoice(1), Unlisted(2)]}, THREAD)
    assert graph.get_state(THREAD).values == {"kept": [Invoice(1), {"total": 2}]}


def test_a_put_replaces_a_record_that_another_process_found(memory, chat):
    chat.write("Likes tea", namespace=NOTES)
    (item,) = GovernedStore(memory, principal=JANE).search(NOTES)
    GovernedStore(memory, principal=JANE, source="user").put(NOTES, item.key, {"content": "Likes coffee"})
    assert texts(chat.list()) == ["Likes coffee"]


def test_deleting_a_thread_leaves_its_key_in_no_file(memory, location):
    def stored_keys():
        with closing(sqlite3.connect(Path(location, "ledger.sqlite3"))) as ledger:
            return {key for (key,) in ledger.execute("SELECT wrapped FROM gm_keys") if key}

    graph = govern(graph_on(), memory)
    graph.invoke({"kept": "Monday"}, THREAD)
    before = stored_keys()
    with memory.conversation(JANE):
        graph.checkpointer.delete_thread("t")
    destroyed = before - stored_keys()
    on_disk = b"".join(path.read_bytes() for path in Path(location).iterdir() if path.is_file())
    assert destroyed
    assert not [key for key in destroyed if key in on_disk]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
async def test_a_node_that_holds_the_replaced_store_uses_the_governed_one(memory, chat, store, is_async):
    async def asave(state):
        await store.aput(NOTES, "drink", TEA)

    set_up(store)
    node = asave if is_async else lambda state: store.put(NOTES, "drink", TEA)
    await govern(graph_on(node, store=store), memory).ainvoke({"kept": ""}, THREAD)
    assert (texts(chat.list()), store.search(NOTES)) == (["Likes tea"], [])
