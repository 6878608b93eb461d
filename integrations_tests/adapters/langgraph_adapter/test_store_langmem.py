"""LangMem's tools, store manager and background executor, unchanged, on the governed store."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langmem import (
    ReflectionExecutor,
    create_manage_memory_tool,
    create_memory_store_manager,
    create_search_memory_tool,
)
from pydantic import BaseModel

from governed_memory import IdentityError, InvalidInput, Trust
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.support import BOB, JANE, texts
from langchain_governed_memory import principal_from
from langgraph_governed_memory import GovernedStore, govern

MEMORIES = ("memories", "{user_id}")


class Profile(BaseModel):
    """What is known about the user."""

    name: str | None = None
    drink: str | None = None


def config_of(principal, thread=None):
    thread = {"thread_id": thread} if thread else {}
    return {"configurable": {"principal": principal, "user_id": principal.user, **thread}}


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


def agent_calling(store, tool, **arguments):
    model = ScriptedModel(script=[calls((tool, arguments)), lambda messages: messages[-1].content])
    tools = [create_manage_memory_tool(MEMORIES), create_search_memory_tool(MEMORIES)]
    return create_agent(model, tools, store=store)


def note_the_drink(messages):
    drink = re.search(r"I drink (\w+)", messages[-1].content)[1]
    return calls(("Memory", {"content": f"Drinks {drink}"}))(messages)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
async def test_the_tools_create_search_update_and_delete(memory, chat, is_async):
    store = GovernedStore(memory)

    async def use(tool, user=JANE, **arguments):
        agent, inputs = agent_calling(store, tool, **arguments), (said("go"), config_of(user))
        state = await agent.ainvoke(*inputs) if is_async else agent.invoke(*inputs)
        return state["messages"][-1].content

    await use("manage_memory", content="Lives in Oslo")
    await use("manage_memory", content="Likes tea")
    tea, oslo = json.loads(await use("search_memory", query="tea"))
    assert (tea["namespace"], tea["value"]) == (["memories", "jane"], {"content": "Likes tea"})
    assert await use("search_memory", BOB, query="tea") == "[]"

    await use("manage_memory", action="update", id=tea["key"], content="Likes coffee")
    await use("manage_memory", action="delete", id=oslo["key"])
    assert texts(chat.list()) == ["Likes coffee"]


@pytest.mark.parametrize("is_guarded", [True, False])
def test_the_tools_find_and_correct_a_fact_from_another_adapter(memory, chat, admin, is_guarded):
    chat.write("Likes tea", source="user")
    store = GovernedStore(memory, unfiled_under="memories")
    state = agent_calling(store, "search_memory", query="tea").invoke(said("go"), config_of(JANE))
    [found] = json.loads(state["messages"][-1].content)
    assert found["value"] == {"content": "Likes tea"}

    correction = {"action": "update", "id": found["key"], "content": "Likes coffee"}
    agent = agent_calling(store, "manage_memory", **correction)
    (govern(agent, memory) if is_guarded else agent).invoke(said("go"), config_of(JANE))
    if not is_guarded:
        # Nobody watched this agent, so a reviewer decides whether the user's own record goes.
        (review,) = admin.reviews()
        admin.approve(review.id)
    assert texts(chat.list()) == ["Likes coffee"]


@pytest.mark.parametrize("unfiled_under", [None, "memories"])
async def test_the_manager_keeps_one_profile_and_leaves_other_records_alone(memory, chat, unfiled_under):
    def patch(messages):
        id = re.search(r"\b[0-9a-f]{32}\b", str([message.content for message in messages]))[0]
        patches = [{"op": "replace", "path": "/drink", "value": "coffee"}]
        return calls(("PatchDoc", {"json_doc_id": id, "planned_edits": "drink", "patches": patches}))(
            messages
        )

    def manager(reply):
        return create_memory_store_manager(
            ScriptedModel(reply=reply),
            schemas=[Profile],
            namespace=("profiles", "{user_id}"),
            enable_inserts=False,
            store=GovernedStore(memory, unfiled_under=unfiled_under),
        )

    chat.write("Jane drinks tea", source="user")
    with chat:
        first = manager(calls(("Profile", {"name": "Jane", "drink": "tea"})))
        first.invoke(said("I am Jane and I drink tea"), config_of(JANE))
        await manager(patch).ainvoke(said("I drink coffee now"), config_of(JANE))
        [item] = first.search(config=config_of(JANE))

    assert item.value == Profile(name="Jane", drink="coffee")
    assert texts(chat.list()) == ["Jane drinks tea", "name: Jane\ndrink: coffee"]


def test_background_reflection_writes_as_each_user_in_their_thread(memory):
    store = GovernedStore(memory, source="agent")
    manager = create_memory_store_manager(
        ScriptedModel(reply=note_the_drink), namespace=MEMORIES, store=store
    )
    jane, bob = memory.conversation(JANE, id="jane-1"), memory.conversation(BOB, id="bob-1")
    reflections = []
    # The executor is made inside one user's conversation, which must not become everyone's.
    with bob:
        executor = ReflectionExecutor(manager, store=store)

    def node(state):
        reflections.append(executor.submit(state))

    graph = StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile(store=store)
    jane.observe("email")
    with executor, ThreadPoolExecutor() as pool:
        inputs = [said("I drink tea"), said("I drink coffee")]
        list(pool.map(graph.invoke, inputs, [config_of(JANE, "jane-1"), config_of(BOB, "bob-1")]))
        for reflection in reflections:
            reflection.result()
        with pytest.raises(IdentityError):
            executor.submit(said("I drink water"), {"configurable": {"user_id": "jane"}}).result()

    [tea], [coffee] = jane.list(), bob.list()
    assert (tea.text, tea.namespace, tea.label.trust) == ("Drinks tea", ("memories", "jane"), Trust.UNTRUSTED)
    assert "email" in tea.label.origins
    assert (coffee.text, coffee.label.trust) == ("Drinks coffee", Trust.TRUSTED)
    assert memory.conversation(JANE).list() == []


def drinks_manager(store):
    return create_memory_store_manager(ScriptedModel(reply=note_the_drink), namespace=MEMORIES, store=store)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("in_a_fresh_chat", [False, True])
async def test_a_manager_outside_a_graph_writes_in_its_configs_thread(memory, is_async, in_a_fresh_chat):
    memory.conversation(JANE, id="t").observe("web")
    manager, inputs = drinks_manager(GovernedStore(memory)), (said("I drink tea"), config_of(JANE, "t"))
    with memory.conversation(JANE) if in_a_fresh_chat else nullcontext():
        await manager.ainvoke(*inputs) if is_async else manager.invoke(*inputs)
    [record] = memory.conversation(JANE).list(include_untrusted=True)
    assert "web" in record.label.origins


def test_a_manager_with_no_thread_writes_with_the_label_of_what_it_read(memory, chat):
    old = {"kind": "Memory", "content": {"content": "Drinks milk"}}
    GovernedStore(memory, principal=JANE, source="import").put(("memories", "jane"), "old", old)
    drinks_manager(GovernedStore(memory, source="agent")).invoke(said("I drink tea"), config_of(JANE))
    assert chat.list()[-1].label.origins == {"agent", "import"}


async def test_a_managers_own_reads_and_writes_call_as_their_config_says(memory):
    manager = drinks_manager(GovernedStore(memory, principal=principal_from("user_id")))
    jane, bob = ({"configurable": {"user_id": user}} for user in ("jane", "bob"))
    manager.put("a", {"n": 1}, config=jane)
    await manager.aput("b", {"n": 2}, config=bob)
    assert [item.key for item in manager.search(config=jane)] == ["a"]
    assert (await manager.aget("b", config=bob)).value == {"n": 2}
    manager.delete("a", jane)
    assert await manager.asearch(config=jane) == []


def test_a_manager_on_a_stock_store_is_unaffected(memory):
    GovernedStore(memory)
    manager, config = drinks_manager(InMemoryStore()), {"configurable": {"user_id": "jane"}}
    manager.invoke(said("I drink tea"), config)
    assert [item.value.content for item in manager.search(config=config)] == ["Drinks tea"]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("action", ["update", "delete"])
@pytest.mark.parametrize("seen", ["web", "user"])
async def test_the_model_is_told_when_a_change_is_held(memory, chat, admin, seen, action, is_async):
    store, key = GovernedStore(memory, principal=JANE, source="user"), "6f1c1f0e-8f0b-4f0e-9a51-0c2d6f6e7a11"
    store.put(("memories", "jane"), key, {"content": "Likes tea"})
    chat.observe(seen)
    agent = govern(agent_calling(store, "manage_memory", action=action, id=key, content="Gin"), memory)
    inputs = said("go"), config_of(JANE, chat.id)
    reply = (await agent.ainvoke(*inputs) if is_async else agent.invoke(*inputs))["messages"][-1].text
    is_held = seen == "web"
    assert reply.count("held for review by the rule version.less_trusted") == len(admin.reviews()) == is_held
    assert key in reply


def test_a_manager_left_on_the_store_that_govern_replaced_is_refused(memory, chat):
    stock = InMemoryStore()
    agent = govern(agent_calling(stock, "search_memory"), memory)
    for _ in range(2):
        with pytest.raises(InvalidInput, match=r"store=agent\.store"):
            drinks_manager(stock).invoke(said("I drink tea"), config_of(JANE))
    drinks_manager(agent.store).invoke(said("I drink tea"), config_of(JANE))
    assert (stock.search(()), len(chat.list())) == ([], 1)


@pytest.mark.slow
def test_making_a_store_shows_none_of_langmems_deprecations():
    script = (
        "import sys, governed_memory, langgraph_governed_memory\n"
        "langgraph_governed_memory.GovernedStore(governed_memory.GovernedMemory(':memory:'))\n"
        "assert 'langmem' in sys.modules"
    )
    command = [sys.executable, "-W", "default::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "trustcall" in done.stderr) == (0, False), done.stderr
