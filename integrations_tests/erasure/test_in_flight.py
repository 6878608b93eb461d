"""A run that was under way still holds her words. It must not write them, or her name, back."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.workflow import Context

from governed_memory import Conflict, Denied, InvalidInput
from governed_memory.results import as_json
from integrations_tests.erasure.support import erase, on_sqlite
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from integrations_tests.support import DANA, JANE
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import GovernedStore, govern
from llama_index_governed_memory import GovernedChatMemory, guard_tools
from mem0_governed_memory import Memory

pytestmark = on_sqlite
FACT = "Allergic to peanuts"
THREAD = {"configurable": {"thread_id": "t", "principal": JANE}}


def in_a_graph(memory):
    builder = StateGraph(MessagesState).add_node("save", lambda _: WRITERS["store"](memory))
    govern(builder.add_edge(START, "save").compile(), memory).invoke({"messages": [FACT]}, THREAD)


WRITERS = {
    "nothing": lambda memory: None,
    "store": lambda memory: GovernedStore(memory).put(("notes",), "k", {"content": FACT}),
    "vector store": lambda memory: GovernedVectorStore(memory).add_texts([FACT]),
    "mem0": lambda memory: Memory(memory=memory).add(FACT, user_id="jane", infer=False),
    "mem0 run": lambda memory: Memory(memory=memory).add(FACT, user_id="jane", run_id="r", infer=False),
    "graph": in_a_graph,
}


def erased():
    return pytest.raises(Denied, match=r"conversation\.erased")


@pytest.fixture
def forget(admin):
    def erase_her():
        # Checkpoints are saved in the background, and a thread's first one spoils a plan.
        with suppress(Conflict):
            return erase(admin, subject="jane").plan
        return erase(admin, subject="jane").plan

    return erase_her


@pytest.fixture
def is_gone(admin):
    def check():
        held = admin.export("jane")
        kinds = ("pseudonym", "records", "conversations", "entries")
        assert {kind: held[kind] for kind in kinds if held[kind]} == {}
        return len(admin.receipts()) == 1 and admin.verify().ok

    return check


def invoke(graph, text, how, durability):
    arguments = {"input": {"messages": [text]}, "config": THREAD, "durability": durability}
    return graph.invoke(**arguments) if how == "sync" else asyncio.run(graph.ainvoke(**arguments))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("how", ["sync", "async"])
class TestLangGraph:
    def test_erased_from_inside_a_tool(self, memory, forget, is_gone, how, durability):
        def reply(messages):
            return calls(("forget_me", {}))(messages) if messages[-1].text == FACT else "Hello"

        forget_me = tool("forget_me", description="Erase.")(lambda: forget())
        agent = govern(create_agent(ScriptedModel(reply=reply), [forget_me]), memory)
        with erased():
            invoke(agent, FACT, how, durability)
        assert is_gone()
        assert [said.text for said in invoke(agent, "Hi", how, durability)["messages"]] == ["Hi", "Hello"]

    def test_erased_while_a_node_waits_and_a_new_run_takes_the_thread(
        self, memory, forget, is_gone, how, durability
    ):
        waiting, go_on = threading.Event(), threading.Event()

        def node(state):
            if state["messages"][-1].text == FACT:
                waiting.set()
                go_on.wait(60)
            return {"messages": [("ai", "Hello")]}

        graph = govern(StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(), memory)
        with ThreadPoolExecutor() as pool:
            old = pool.submit(invoke, graph, FACT, how, durability)
            try:
                assert waiting.wait(60) and forget() and is_gone()
                invoke(graph, "Hi", how, durability)
            finally:
                go_on.set()
        with erased():
            old.result()
        assert [said.text for said in graph.get_state(THREAD).values["messages"]] == ["Hi", "Hello"]
        assert FACT not in str(list(graph.get_state_history(THREAD)))


@pytest.mark.parametrize(
    "writer",
    [
        "store",
        "vector store",
        "mem0",
        "mem0 run",
    ],
)
def test_a_langgraph_node_cannot_write_through_another_adapter(memory, forget, is_gone, writer):
    def node(_):
        forget()
        WRITERS[writer](memory)

    graph = govern(StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(), memory)
    with erased():
        graph.invoke({"messages": [FACT]}, THREAD)
    assert is_gone()


def session(memory, **options):
    return GovernedChatMemory.from_defaults(memory, session_id="s", principal=JANE, **options)


@pytest.mark.parametrize(
    ("writer", "guarded"),
    [
        ("nothing", False),
        ("store", False),
        ("vector store", True),
        ("graph", True),
        ("graph", False),
        ("mem0", False),
        ("mem0", True),
    ],
)
async def test_llama_index_erased_from_inside_a_tool(memory, forget, is_gone, writer, guarded):
    def forget_me() -> None:
        forget()
        WRITERS[writer](memory)

    history, tools = session(memory), guard_tools([forget_me], memory) if guarded else [forget_me]
    with erased():
        await FunctionAgent(llm=ScriptedLLM([call("forget_me"), "Done"]), tools=tools).run(
            FACT, memory=history
        )
    assert is_gone()
    await FunctionAgent(llm=ScriptedLLM(["Hello"])).run("Hi", memory=history)
    assert [message.content for message in history.get_all()] == ["Hi", "Hello"]


async def test_a_llama_index_context_starts_empty_after_an_erasure_between_runs(memory, forget):
    agent, history = FunctionAgent(llm=ScriptedLLM(["Noted", "Hello"])), session(memory)
    context = Context(agent)
    await agent.run(FACT, memory=history, ctx=context)
    forget()
    await agent.run("Hi", memory=history, ctx=context)
    assert [message.content for message in history.get_all()] == ["Hi", "Hello"]


@pytest.fixture
def slow_model(forget):
    """She is erased while it thinks, the first time."""
    waits = [forget]

    def answer(_):
        while waits:
            waits.pop()()
        return f'{{"facts": ["{FACT}"]}}'

    return answer


def test_llama_index_extracting_facts(memory, slow_model, is_gone):
    with erased():
        session(memory, extract=slow_model).put(ChatMessage(content=FACT))
    assert is_gone()


@pytest.mark.parametrize(
    "scope", [{}, {"run_id": "r"}, {"agent_id": "a", "memory_type": "procedural_memory"}]
)
def test_mem0_extracting_facts(memory, slow_model, is_gone, scope):
    mem0 = Memory(memory=memory, tenant="acme", llm=slow_model)
    mem0.add("Has a cat", user_id="jane", infer=False)
    with erased():
        mem0.add(FACT, user_id="jane", **scope)
    assert is_gone()
    mem0.add(FACT, user_id="jane", **scope)
    assert [item["memory"] for item in mem0.get_all(user_id="jane")["results"]] == [FACT]


def test_an_erased_conversation_cannot_clear_its_successor(memory, chat, forget):
    forget()
    successor = memory.conversation(JANE, id=chat.id)
    successor.state.put("k", b"new")
    with erased():
        chat.state.clear()
    assert successor.state.get("k") == b"new"


def test_a_sweep_leaves_the_mem0_shim_working(memory, admin, clock):
    admin.set_policy({"retention": {"conversation_days": 30}})
    mem0 = Memory(memory=memory, tenant="acme")
    assert mem0.get("unknown") is None
    clock.now += timedelta(days=40)
    admin.sweep()
    (added,) = mem0.add(FACT, user_id="jane", infer=False)["results"]
    assert mem0.get(added["id"])["memory"] == FACT


def test_an_export_holds_no_lock_and_leaves_out_what_is_erased_meanwhile(
    open_memory, chat, admin, monkeypatch
):
    chat.write("Secret")
    other = open_memory().admin(DANA)

    def erase_first(document):
        monkeypatch.undo()
        if not other.receipts():
            other.erase(other.plan_erasure(subject="jane").id, idempotency_key="meanwhile")
        return as_json(document)

    monkeypatch.setattr("governed_memory.admin.as_json", erase_first)
    document = admin.export("jane")
    assert document["nothing_found"] and "Secret" not in json.dumps(document)


def test_a_streamed_export_is_the_same_document_in_a_private_new_file(memory, chat, admin, tmp_path):
    chat.write("Ünïcode\nand lines", metadata={"tags": ["a", {"b": []}]})
    chat.state.put("k", b"\xff")
    admin.export_to(file := tmp_path / "jane.json", "jane")
    assert file.read_text() == json.dumps(admin.export("jane"), indent=2) + "\n"
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InvalidInput, match="exists"):
        admin.export_to(file, "jane")
    with pytest.raises(Denied):
        memory.admin(JANE).export_to(tmp_path / "denied.json", "jane")
    assert not list(tmp_path.glob("*denied*")) and not list(tmp_path.glob(".unfinished*"))
