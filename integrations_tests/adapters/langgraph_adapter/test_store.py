"""The BaseStore contract, and the faults that users report in the stock stores."""

import asyncio
import inspect
import traceback
from datetime import date, timedelta

import pytest
from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
)
from langgraph.store.base.batch import AsyncBatchedBaseStore

from governed_memory import InvalidInput
from integrations_tests.support import JANE, hashed_words
from langgraph_governed_memory import GovernedStore

NOTES = ("notes",)


@pytest.fixture
def store(memory):
    return GovernedStore(memory, principal=JANE, source="user")


def keys(items):
    return [item.key for item in items]


def fill(store, **values):
    store.batch([PutOp(NOTES, key, value) for key, value in values.items()])


def test_values_round_trip_and_are_copied_both_ways(store):
    value = {"text": "nul \x00 é 茶", "list": [1, 2.5, None, True, {"deep": []}], "": " "}
    fill(store, full=value, empty={})
    value["list"].clear()
    store.get(NOTES, "full").value["list"].clear()
    store.search(NOTES, query="nul")[0].value["list"].clear()

    assert store.get(NOTES, "full").value == {**value, "list": [1, 2.5, None, True, {"deep": []}]}
    assert store.get(NOTES, "empty").value == {}


def test_an_update_keeps_created_at_and_a_delete_leaves_no_namespace(store, clock):
    store.put(NOTES, "a", {"n": 1})
    first = clock.now
    clock.now += timedelta(hours=1)
    store.put(NOTES, "a", {"n": 2})
    item = store.get(NOTES, "a")
    assert (item.value, item.created_at, item.updated_at) == ({"n": 2}, first, clock.now)

    store.delete(NOTES, "a")
    store.delete(NOTES, "never there")
    assert (store.get(NOTES, "a"), store.search(()), store.list_namespaces()) == (None, [], [])


def test_a_batch_reads_the_old_state_and_its_last_change_wins(store):
    fill(store, a={"n": 0}, b={"n": 0})
    results = store.batch(
        [
            PutOp(NOTES, "a", None),
            PutOp(NOTES, "a", {"n": 1}),
            GetOp(NOTES, "a"),
            PutOp(NOTES, "b", {"n": 1}),
            PutOp(NOTES, "b", None),
            SearchOp(NOTES),
            GetOp(NOTES, "c", refresh_ttl=False),
            ListNamespacesOp(),
        ]
    )
    assert [result is None for result in results] == [True, True, False, True, True, False, True, False]
    assert (results[2].value, keys(results[5]), results[7]) == ({"n": 0}, ["b", "a"], [NOTES])
    assert [(item.key, item.value) for item in store.search(NOTES)] == [("a", {"n": 1})]


@pytest.mark.parametrize(("key", "reads"), [("drink", 1), ("6f1c1f0e-8f0b-4f0e-9a51-0c2d6f6e7a11", 2)])
def test_gets_share_one_read_and_a_put_makes_one_only_for_a_key_like_an_id(store, admin, key, reads):
    before = len(admin.events())
    store.put(NOTES, key, {"n": 1})
    store.batch([GetOp(NOTES, each) for each in "abc"])
    operations = [event.operation for event in admin.events()[before:]]
    assert (operations.count("write"), operations.count("get")) == (1, reads)


async def test_sync_and_async_calls_mix_on_one_object_with_no_setup(store):
    assert not isinstance(store, AsyncBatchedBaseStore)
    assert inspect.iscoroutinefunction(store.aput)
    store.put(NOTES, "on the loop", {})
    await store.aput(NOTES, "awaited", {"content": "tea"})
    await asyncio.to_thread(asyncio.run, store.aput(NOTES, "on another loop", {}))
    await store.adelete(NOTES, "on the loop")

    assert keys(await store.asearch(NOTES)) == ["on another loop", "awaited"]
    assert await store.aget(NOTES, "awaited") == store.get(NOTES, "awaited")
    assert await store.alist_namespaces() == [NOTES]


def test_prefixes_match_whole_segments_literally(store):
    roots = ["acme", "acme-corp", "Acme", "a_me", "a%", "*"]
    store.batch([PutOp((root, "x"), root, {}) for root in roots])
    for root in roots:
        assert keys(store.search((root,))) == keys(store.search((root,), query="anything")) == [root]
    assert store.list_namespaces(prefix=("a_me",)) == [("a_me", "x")]
    assert store.list_namespaces(prefix=("*", "x")) == sorted((root, "x") for root in roots)


def test_the_order_is_last_written_first_even_at_one_instant(store):
    fill(store, **{key: {} for key in "abcde"})
    store.put(NOTES, "b", {"n": 1})
    pages = [keys(store.search(NOTES, limit=2, offset=offset)) for offset in (0, 2, 4, 6)]
    assert pages == [["b", "e"], ["d", "c"], ["a"], []]


def test_withheld_items_take_no_place_on_a_page(store, memory):
    fill(store, a={"content": "tea"}, b={"content": "tea"})
    fill(GovernedStore(memory, principal=JANE, source="email"), c={"content": "tea"}, d={"content": "tea"})
    assert keys(store.search(NOTES, limit=1, offset=1)) == ["a"]
    assert keys(store.search(NOTES, query="tea", limit=2)) == ["b", "a"]


def test_filters(store):
    hostile = "x') OR 1=1 --"
    fill(store, nine={"n": 9}, ten={"n": 10}, word={"n": "ten"}, true={"n": True}, one={"n": 1})
    fill(store, other={"d": {"e": 1}, "tags": ["a", "b"], "é": 1, hostile: 1})
    cases = [
        ({"n": {"$gt": 9}}, {"ten"}),
        ({"n": {"$gte": "a"}}, {"word"}),
        ({"n": {"$ne": 9}}, {"ten", "word", "true", "one", "other"}),
        ({"n": {"$in": [9, 10]}}, {"nine", "ten"}),
        ({"n": None}, {"other"}),
        ({"n": True}, {"true"}),
        ({"d": {"e": 1}}, {"other"}),
        ({"d.e": 1}, {"other"}),
        ({"é": 1}, {"other"}),
        ({"tags": ["a", "b"]}, {"other"}),
        ({"tags": ["a"]}, set()),
        ({hostile: 1}, {"other"}),
        ({hostile: 2}, set()),
    ]
    for filter, expected in cases:
        assert set(keys(store.search(NOTES, filter=filter))) == expected, filter
        assert set(keys(store.search(NOTES, filter=filter, query="n"))) == expected, filter


def test_a_query_ranks_by_the_fields_of_the_store_or_of_the_put(memory):
    store = GovernedStore(memory, principal=JANE, index={"fields": ["title", "parts[*].text"]})
    store.put(NOTES, "title", {"title": "green tea", "body": "coffee"})
    store.put(NOTES, "part", {"parts": [{"text": "cold milk"}], "body": "coffee"})
    store.put(NOTES, "body", {"title": "green tea", "body": "coffee"}, index=["body"])
    store.put(NOTES, "no such field", {"body": "coffee"})
    store.put(NOTES, "unindexed", {"title": "coffee"}, index=False)

    for query, best in [("green tea", "title"), ("cold milk", "part"), ("coffee", "body")]:
        first, *others = store.search(NOTES, query=query)
        assert (first.key, len(others)) == (best, 2)
        assert first.score > 2 * others[0].score
    assert [item.score for item in store.search(NOTES, query=" ")] == [None] * 5


@pytest.mark.parametrize("exact_below", [0, 1000])
def test_vectors_do_not_outlive_their_text(open_memory, exact_below):
    memory = open_memory(exact_below=exact_below)
    store = GovernedStore(memory, principal=JANE)
    fill(store, **{key: {"content": "green tea"} for key in ("updated", "deleted", "unindexed")})
    memory.warm(JANE)
    before = store.search(NOTES, query="green tea")[0].score
    store.put(NOTES, "updated", {"content": "black coffee"})
    store.delete(NOTES, "deleted")
    store.put(NOTES, "unindexed", {"content": "green tea"}, index=False)

    [item] = store.search(NOTES, query="green tea")
    assert item.key == "updated"
    assert item.score < before / 2


def test_a_store_with_no_index_embeds_nothing_and_ignores_queries(open_memory):
    def embedder(texts):
        raise AssertionError("embedded")

    store = GovernedStore(open_memory(embedder=embedder), principal=JANE, index=False)
    store.put(NOTES, "a", {"content": "tea"}, index=["content"])
    assert [(item.key, item.score) for item in store.search(NOTES, query="coffee")] == [("a", None)]


def test_options_are_honoured_or_refused_by_name(memory):
    GovernedStore(memory, index={"embed": hashed_words, "dims": 64}, ttl={"sweep_interval_minutes": 5})
    for options, name in [
        ({"index": {"embed": "openai:text-embedding-3-small"}}, "embed"),
        ({"index": {"embed": hashed_words, "dims": 1536}}, "dims"),
        ({"index": {"text_fields": ["a"]}}, "text_fields"),
        ({"index": {"fields": "content"}}, "fields"),
        ({"ttl": {"omit_expired": False}}, "omit_expired"),
        ({"ttl": {"default_ttl": "60"}}, "default_ttl"),
        ({"ttl": {"refresh_on_read": "no"}}, "refresh_on_read"),
        ({"ttl": 60}, "ttl"),
        ({"audience": ["team:cx"]}, "audience"),
    ]:
        with pytest.raises(InvalidInput, match=name):
            GovernedStore(memory, **options)


def test_expiry_needs_no_sweeper(memory, clock):
    store = GovernedStore(memory, principal=JANE, ttl={"default_ttl": 10})
    store.put(("default",), "a", {"content": "tea"})
    store.put(("short",), "b", {"content": "tea"}, ttl=0.5)
    store.put(("forever",), "c", {"content": "tea"}, ttl=None)
    clock.now += timedelta(minutes=1)
    assert store.list_namespaces() == [("default",), ("forever",)]
    clock.now += timedelta(minutes=10)

    assert store.get(("default",), "a") is None
    assert keys(store.search(())) == keys(store.search((), query="tea")) == ["c"]


@pytest.mark.parametrize("refresh_on_read", [True, False])
def test_reads_renew_as_configured_unless_the_call_says(memory, clock, refresh_on_read):
    store = GovernedStore(memory, principal=JANE, ttl={"default_ttl": 10, "refresh_on_read": refresh_on_read})
    for name in ("get", "search", "query", "yes", "no"):
        store.put((name,), name, {})
    clock.now += timedelta(minutes=6)
    store.get(("get",), "get")
    store.search(("search",))
    store.search(("query",), query="anything")
    store.get(("yes",), "yes", refresh_ttl=True)
    store.search(("no",), refresh_ttl=False)
    clock.now += timedelta(minutes=6)

    assert set(keys(store.search(()))) == ({"get", "search", "query", "yes"} if refresh_on_read else {"yes"})


def test_a_read_never_extends_a_retention_deadline(store, chat, clock):
    chat.write("tea", key="a", namespace=NOTES, ttl=timedelta(minutes=10), expires=timedelta(minutes=11))
    clock.now += timedelta(minutes=6)
    assert store.get(NOTES, "a")
    clock.now += timedelta(minutes=6)
    assert store.get(NOTES, "a") is None


def test_a_bad_operation_is_refused_by_name_before_anything_is_written(store):
    circular = {}
    circular["secret"] = circular
    fill(store, kept={})
    for op, name in [
        (SearchOp(NOTES, {"secret": {"$regex": "secret"}}), r"\$regex"),
        (SearchOp(NOTES, limit=-1), "limit"),
        (SearchOp(NOTES, offset="1; DROP TABLE secret"), "offset"),
        (SearchOp(("secret.x",)), "period"),
        (GetOp("secret", "a"), "tuple"),
        (PutOp((), "a", {}), "empty"),
        (PutOp(("langgraph", "secret"), "a", {}), "reserved"),
        (PutOp(("secret", ""), "a", {}), "Label 1"),
        (PutOp(("secret", 7), "a", {}), "Label 1"),
        (PutOp(("secret\x00",), "a", {}), "NUL"),
        (PutOp(NOTES, "secret\x00", None), "key"),
        (PutOp(NOTES, "a", {"secret": date(2026, 1, 1)}), "not JSON.*date"),
        (PutOp(NOTES, "a", {"secret": float("nan")}), "not JSON.*NaN"),
        (PutOp(NOTES, "a", {1: "secret"}), "not JSON.*key"),
        (PutOp(NOTES, "a", {"secret": "\ud800"}), "surrogate"),
        (PutOp(NOTES, "a", circular), "nested"),
        (PutOp(NOTES, "a", {"secret": [[[0] * 1000] * 1000] * 1000}), "over the limit"),
        (PutOp(NOTES, "a", "secret"), "dict"),
        (PutOp(NOTES, "a", {}, index="secret"), "index"),
        (PutOp(NOTES, "a", {}, ttl=float("inf")), "ttl"),
        (ListNamespacesOp((MatchCondition("infix", ("secret",)),)), "match_type"),
        (("secret",), "GetOp"),
    ]:
        with pytest.raises(InvalidInput, match=name) as refusal:
            store.batch([PutOp(NOTES, "new", {}), PutOp(NOTES, "kept", None), op])
        assert "secret" not in str(refusal.value)
    assert keys(store.search(())) == ["kept"]


async def test_an_invalid_namespace_raises_langgraphs_error_without_being_quoted(store):
    address = ("memories", "jane@example.com")
    for call in [
        lambda: store.put(address, "a", {}),
        lambda: store.get(namespace=address, key="a"),
        lambda: store.list_namespaces(suffix=address),
        lambda: store.asearch(address),
        lambda: store.adelete(address, "a"),
    ]:
        with pytest.raises(InvalidNamespaceError, match="period") as refusal:
            await call()
        assert address[1] not in "".join(traceback.format_exception(refusal.value))
