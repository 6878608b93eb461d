"""What other adapters see of the store's values, and what the store sees of their records."""

import pytest

from integrations_tests.support import JANE, texts
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import GovernedStore
from langgraph_governed_memory.items import readable

MEMORIES = ("memories", "jane")


@pytest.fixture
def store(memory):
    return GovernedStore(memory, principal=JANE, source="user")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"content": "Likes tea"}, "Likes tea"),
        ({"kind": "Memory", "content": {"content": "Likes tea"}}, "Likes tea"),
        ({"kind": "Profile", "content": {"name": "Jane", "age": 0, "city": None}}, "name: Jane\nage: 0"),
        ({"topic": "drinks", "text": "Likes tea"}, "Likes tea\ntopic: drinks"),
        ({"likes": ["tea", "茶"], "vip": False}, "likes: tea, 茶\nvip: false"),
        ({"home": {"city": "Oslo", "floor": 2}}, "home: (city: Oslo; floor: 2)"),
        ({"content": " "}, "{}"),
        ({}, "{}"),
    ],
)
def test_a_value_reads_as_text(value, text):
    assert readable(value) == text


def test_the_stored_format(store, chat, memory):
    store.put(MEMORIES, "a", {"content": "Likes tea"})
    [record] = chat.list()
    assert (record.kind, record.namespace, record.key) == ("value", MEMORIES, "a")
    assert (record.text, record.metadata) == ("Likes tea", {"content": "Likes tea"})
    [document] = GovernedVectorStore(memory, principal=JANE).similarity_search("tea")
    assert document.page_content == "Likes tea"


@pytest.mark.parametrize(
    "place",
    [{}, {"key": "a"}, {"namespace": MEMORIES}, {"namespace": ("sites", "example.com"), "key": "a"}],
    ids=["unkeyed", "keyed", "unkeyed in a namespace", "a label with a period"],
)
def test_another_adapters_record_is_found_got_and_deleted(store, chat, place):
    chat.write("Likes tea", metadata={"topic": "drinks", "content": "not the text"}, **place)
    [item] = store.search((), query="tea", filter={"topic": "drinks"})
    assert item.value == {"content": "Likes tea", "topic": "drinks"}
    assert store.get(item.namespace, item.key) == item
    assert all(store.search(namespace) for namespace in store.list_namespaces())

    store.delete(("elsewhere",), item.key)
    assert store.get(("elsewhere",), item.key) is None
    assert len(chat.list()) == 1
    store.delete(item.namespace, item.key)
    assert chat.list() == []


def test_a_put_replaces_the_unkeyed_record_that_search_returned(store, chat):
    chat.write("Likes tea", namespace=MEMORIES)
    [item] = store.search(MEMORIES)
    store.put(item.namespace, item.key, {"content": "Likes coffee"})
    assert texts(chat.list()) == ["Likes coffee"]


def test_unfiled_records_appear_under_a_prefix_only_on_request(store, chat, memory):
    own = chat.write("Likes tea", key="a")
    shared = chat.write("Tea is free", audience="team:cx")
    assert store.search(MEMORIES) == []
    assert [item.key for item in store.search(())] == ["a"]

    store = GovernedStore(memory, principal=JANE, source="user", unfiled_under="memories")
    assert store.search(("profiles", "jane")) == []
    found = store.search(MEMORIES)
    assert [(item.namespace, item.key) for item in found] == [(MEMORIES, shared.id), (MEMORIES, own.id)]
    assert [store.get(item.namespace, item.key) for item in found] == found

    store.put(MEMORIES, own.id, {"content": "Likes coffee"})
    store.delete(MEMORIES, shared.id)
    assert texts(chat.list()) == ["Likes coffee"]


def test_a_private_put_leaves_a_shared_record_alone(chat, memory):
    shared = chat.write("Tea is free", audience="team:cx")
    store = GovernedStore(memory, principal=JANE, source="user", unfiled_under=())
    store.put(MEMORIES, shared.id, {"content": "Tea costs a euro"})
    assert texts(chat.list()) == ["Tea is free", "Tea costs a euro"]
