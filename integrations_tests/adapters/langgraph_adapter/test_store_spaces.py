"""Who calls, and which space each namespace lives in."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypedDict

import pytest
from langgraph.config import get_store
from langgraph.graph import START, StateGraph

from governed_memory import Denied, IdentityError, Principal, Trust
from integrations_tests.support import BOB, JANE
from langchain_governed_memory import principal_from
from langgraph_governed_memory import GovernedStore

NOTES, TEAM = ("notes",), ("team", "cx")
OUTSIDER = replace(JANE, user="olga", teams=[])
MAPPINGS = {
    "dict": {TEAM: "team:cx", (*TEAM, "drafts"): "user"},
    "function": lambda labels: (
        f"team:{labels[1]}" if labels[0] == "team" and "drafts" not in labels else None
    ),
}


class Note(TypedDict, total=False):
    text: str
    seen: list[str]


@dataclass
class Context:
    principal: Principal | None = None
    user_id: str | None = None


def remember(state):
    get_store().put(NOTES, state["text"], {"content": state["text"]})
    return {"seen": keys(get_store().search(()))}


def graph_of(node, store):
    builder = StateGraph(Note, context_schema=Context).add_node("node", node).add_edge(START, "node")
    return builder.compile(store=store)


def keys(items):
    return [item.key for item in items]


@pytest.fixture(params=MAPPINGS)
def store_for(request, memory):
    return lambda user: GovernedStore(memory, audience=MAPPINGS[request.param], principal=user, source="user")


def test_every_way_of_naming_the_caller_reaches_the_same_space(memory):
    graph = graph_of(
        remember, GovernedStore(memory, principal=principal_from(tenant="acme", purpose="support"))
    )
    graph.invoke({"text": "bob's"}, {"configurable": {"principal": BOB}})
    graph.invoke({"text": "a"}, {"configurable": {"principal": JANE}})
    graph.invoke({"text": "b"}, context=Context(principal=JANE))
    graph.invoke({"text": "c"}, {"configurable": {"user_id": "jane"}})
    graph.invoke({"text": "d"}, context=Context(user_id="jane"))
    with memory.conversation(JANE):
        assert graph.invoke({"text": "e"})["seen"] == list("edcba")


def test_a_raw_thread_pool_loses_the_caller_and_is_refused(memory, chat):
    store = GovernedStore(memory)

    def node(state):
        with ThreadPoolExecutor() as pool:
            pool.submit(store.put, NOTES, "a", {}).result()

    with pytest.raises(IdentityError, match="configurable"):
        graph_of(node, store).invoke({"text": "a"}, {"configurable": {"principal": JANE}})
    assert chat.list() == []


async def test_concurrent_users_never_appear_as_the_stores_creator(memory, chat):
    async def node(state):
        await get_store().aput(NOTES, "same key", {"content": state["text"]})
        return {"seen": [item.value["content"] for item in await get_store().asearch(())]}

    with chat:
        graph = graph_of(node, GovernedStore(memory))
    users = [f"user-{number}" for number in range(10)]
    runs = [graph.ainvoke({"text": user}, {"configurable": {"principal": Principal(user)}}) for user in users]
    assert [run["seen"] for run in await asyncio.gather(*runs)] == [[user] for user in users]


def test_a_namespace_grants_nothing(memory):
    GovernedStore(memory, principal=JANE).put(("memories", "jane"), "a", {"content": "tea"})
    for other in (BOB, replace(JANE, tenant="acme-corp"), replace(JANE, purpose="sales")):
        store = GovernedStore(memory, principal=other)
        assert store.get(("memories", "jane"), "a") is None
        assert store.search(()) == store.search((), query="tea") == store.list_namespaces() == []


def test_source_and_purposes_label_the_writes(memory, chat):
    GovernedStore(memory, principal=JANE).put(NOTES, "unguarded", {})
    GovernedStore(memory, principal=JANE, source="system", purposes="*").put(NOTES, "stated", {})
    with chat:
        GovernedStore(memory).put(NOTES, "in a chat", {})
    assert [(record.source, set(record.label.purposes)) for record in chat.list()] == [
        ("unguarded", {"support"}),
        ("system", {"*"}),
        ("agent", {"support"}),
    ]


def test_a_read_taints_the_thread(memory):
    GovernedStore(memory, principal=JANE, source="import").put(NOTES, "imported", {})
    config = {"configurable": {"principal": JANE, "thread_id": "t"}}
    graph_of(remember, GovernedStore(memory)).invoke({"text": "a"}, config)
    assert "import" in memory.conversation(JANE, id="t").label.origins


def test_one_audience_shares_every_namespace(memory):
    jane, bob, olga = (GovernedStore(memory, audience="team:cx", principal=p) for p in (JANE, BOB, OUTSIDER))
    jane.put(NOTES, "a", {})
    GovernedStore(memory, principal=OUTSIDER).put(NOTES, "private", {})
    assert keys(bob.search(())) == ["a"]
    assert olga.search(()) == olga.list_namespaces() == []
    bob.delete(NOTES, "a")
    assert jane.get(NOTES, "a") is None


def test_only_mapped_namespaces_are_shared_and_only_with_members(store_for):
    jane, bob, olga = map(store_for, (JANE, BOB, OUTSIDER))
    jane.put(TEAM, "shared", {"content": "tea"})
    jane.put((*TEAM, "drafts"), "draft", {"content": "tea"})
    jane.put(NOTES, "private", {"content": "tea"})
    olga.put(NOTES, "hers", {"content": "tea"})

    assert keys(jane.search(())) == ["private", "draft", "shared"]
    assert jane.list_namespaces(offset=1) == [TEAM, (*TEAM, "drafts")]
    assert keys(bob.search((), query="tea")) == keys(bob.search(TEAM)) == ["shared"]
    assert keys(olga.search(())) == keys(olga.search((), query="tea")) == ["hers"]
    assert (olga.search(TEAM), olga.list_namespaces()) == ([], [NOTES])
    for call in (
        lambda: olga.get(TEAM, "a"),
        lambda: olga.put(TEAM, "a", {}),
        lambda: olga.delete(TEAM, "a"),
    ):
        with pytest.raises(Denied):
            call()


def test_a_namespace_is_read_from_its_own_space_only(store_for, memory):
    store = store_for(JANE)
    for key in "abc":
        store.put(TEAM, key, {"content": "right"})
        GovernedStore(memory, principal=JANE).put(TEAM, key, {"content": "wrong"})
        GovernedStore(memory, principal=BOB, audience="team:cx").put(NOTES, key, {"content": "wrong"})

    assert store.get(TEAM, "a").value == {"content": "right"}
    assert store.get(NOTES, "a") is None
    assert store.list_namespaces() == [TEAM]
    for query in (None, "wrong"):
        pages = [store.search((), query=query, limit=2, offset=offset) for offset in (0, 2)]
        assert [keys(page) for page in pages] == [["c", "b"], ["a"]]
        assert {item.value["content"] for page in pages for item in page} == {"right"}


def test_a_held_change_does_not_raise_and_only_its_conversation_sees_it(memory, chat, admin):
    store = GovernedStore(memory, principal=JANE, source="user")
    store.put(NOTES, "iban", {"content": "old"})
    store.put(NOTES, "plan", {"content": "gold"})
    with chat:
        assert chat.observe("email").trust is Trust.UNTRUSTED
        store.put(NOTES, "iban", {"content": "new"})
        store.delete(NOTES, "plan")
        assert [item.value["content"] for item in store.search(NOTES)] == ["new"]
    assert [item.value["content"] for item in store.search(NOTES)] == ["gold", "old"]

    for review in admin.reviews():
        admin.approve(review.id)
    assert [item.value["content"] for item in store.search(NOTES)] == ["new"]
