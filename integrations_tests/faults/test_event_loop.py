"""Every async entry point. `blocked_loops` fails a test whose loop reaches the ledger or the embedder."""

import inspect

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.tools import tool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage

import langchain_governed_memory as langchain
import llama_index_governed_memory as llama_index
from governed_memory import Conversation
from governed_memory.state import State
from integrations_tests.faults.support import on_sqlite
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from integrations_tests.support import JANE
from langgraph_governed_memory import GovernedCheckpointer, GovernedStore, govern
from mem0_governed_memory import AsyncMemory

pytestmark = [on_sqlite, pytest.mark.usefixtures("blocked_loops")]
FACT = "Drinks tea"


def async_methods(kind):
    return {
        name
        for name, method in inspect.getmembers(kind)
        if not name.startswith("_")
        and (inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method))
    }


async def call_all(target, arguments, but=()):
    """A method that is added later has to be listed too."""
    assert async_methods(type(target)) - set(but) == arguments.keys()
    for name, given in arguments.items():
        options = given[-1] if given and isinstance(given[-1], Options) else Options()
        started = getattr(target, name)(*(each for each in given if each is not options), **options)
        assert [each async for each in started] if inspect.isasyncgen(started) else [await started]


class Options(dict):
    pass


async def test_the_check_notices_a_coroutine_that_blocks(chat, blocked_loops):
    library = {}
    exec(compile("async def awrite(chat): chat.write('tea')", "library.py", "exec"), library)
    await library["awrite"](chat)
    assert set(blocked_loops) == {"library.py:1 awrite"}
    blocked_loops.clear()


@pytest.mark.parametrize("kind", [Conversation, State])
async def test_the_core(chat, kind, monkeypatch):
    """A twin only hands over to its sync method, so that is replaced by one that uses the ledger."""
    # `asubmit` is no twin, and has the next test.
    target, names, ran = chat if kind is Conversation else chat.state, async_methods(kind) - {"asubmit"}, []
    read = chat.state.transaction

    def use_the_ledger(_):
        with read():
            ran.append(True)

    for name in names:
        monkeypatch.setattr(kind, name[1:], use_the_ledger)
        await getattr(target, name)()
    assert len(ran) == len(names) >= 5


async def test_a_write_that_is_submitted_outside_a_batch(chat):
    await chat.state.asubmit(lambda state: state.put("key", b"value"))
    assert await chat.state.aget("key") == b"value"


async def test_langchain(memory):
    store = langchain.GovernedVectorStore(memory, principal=JANE, source="system")
    vector = [1.0] * 64
    await call_all(
        store,
        {
            "aadd_texts": ([FACT],),
            "aadd_documents": ([Document("Has a cat", id="cat")],),
            "afrom_texts": ([FACT], None, Options(memory=memory, principal=JANE)),
            "afrom_documents": ([Document(FACT)], None, Options(memory=memory, principal=JANE)),
            "aget_by_ids": (["cat"],),
            "adelete": (["cat"],),
            "asearch": ("tea", "similarity"),
            "asimilarity_search": ("tea",),
            "asimilarity_search_with_score": ("tea",),
            "asimilarity_search_with_relevance_scores": ("tea",),
            "asimilarity_search_by_vector": (vector,),
            "amax_marginal_relevance_search": ("tea",),
            "amax_marginal_relevance_search_by_vector": (vector,),
        },
    )
    plain = langchain.GovernedRetriever(memory=memory, principal=JANE)
    guarded = langchain.guard_retriever(plain, memory, source="system", principal=JANE)
    for retriever in (plain, guarded, store.as_retriever()):
        assert await retriever.ainvoke("tea") and await retriever.abatch(["tea"])
        assert [each async for each in retriever.astream("tea")]


@pytest.mark.parametrize("guard", ["middleware", "callback", "govern"])
async def test_guarded_agents(memory, guard):
    look_up = tool("look_up", description="Look.")(lambda: FACT)
    model = ScriptedModel(script=[calls(("look_up", {})), "Done."])
    agent = create_agent(
        model, [look_up], middleware=[langchain.GuardMiddleware(memory)] * (guard == "middleware")
    )
    if guard == "callback":
        agent = agent.with_config(callbacks=[langchain.GuardCallback(memory)])
    agent = govern(agent, memory) if guard == "govern" else agent
    config = {"configurable": {"principal": JANE, "thread_id": "t"}}
    await agent.ainvoke({"messages": ["Go"]}, config)
    assert [each async for each in agent.astream_events({"messages": ["Again"]}, config)]
    assert memory.conversation(JANE, id="t").authorize("refund").rule == "action.tainted"


async def test_langgraph(memory):
    await call_all(
        GovernedStore(memory, principal=JANE),
        {
            "aput": (("notes",), "tea", {"content": FACT}),
            "aget": (("notes",), "tea"),
            "asearch": (("notes",), Options(query="tea")),
            "alist_namespaces": (),
            "abatch": ([],),
            "adelete": (("notes",), "tea"),
        },
    )
    saver = GovernedCheckpointer(memory, principal=JANE)
    graph = create_agent(ScriptedModel(script=["Hello"]), checkpointer=saver)
    thread = {"configurable": {"thread_id": "t"}}
    await graph.ainvoke({"messages": ["Hi"]}, thread)
    await graph.aupdate_state(thread, {"messages": ["More"]})
    assert (await graph.aget_state(thread)).values and [
        each async for each in graph.aget_state_history(thread)
    ]
    latest = await saver.aget_tuple(thread)
    await call_all(
        saver,
        {
            "aget": (thread,),
            "aget_tuple": (thread,),
            "alist": (thread,),
            "aput": (latest.parent_config, latest.checkpoint, latest.metadata, {}),
            "aput_writes": (latest.config, [("channel", 1)], "task"),
            "aget_delta_channel_history": (Options(config=thread, channels=["messages"]),),
            "acopy_thread": ("t", "copy"),
            "aprune": (["copy"],),
            "adelete_for_runs": (["run"],),
            "adelete_thread": ("copy",),
        },
        but=["aget_transcript"],  # Only LangGraph can make its argument.
    )


async def test_llama_index(memory):
    session = llama_index.GovernedChatMemory.from_defaults(memory, principal=JANE)
    said = ChatMessage(role="user", content=FACT)
    await call_all(
        session,
        {
            "aput": (said,),
            "aput_messages": ([said],),
            "aset": ([said],),
            "aget": (),
            "aget_all": (),
            "areset": (),
        },
    )
    plain = llama_index.GovernedRetriever(memory=memory, principal=JANE)
    guarded = llama_index.guard_retriever(plain, memory, source="system", principal=JANE)
    assert await plain.aretrieve("tea") and await guarded.aretrieve("tea")

    def look_up() -> str:
        return FACT

    agent = FunctionAgent(
        llm=ScriptedLLM([call("look_up"), "Done."]), tools=llama_index.guard_tools([look_up], memory)
    )
    assert str(await agent.run("Go", memory=session)) == "Done."


@pytest.mark.parametrize("kind", [SimpleChatEngine, ContextChatEngine, CondensePlusContextChatEngine])
async def test_llama_index_chat_engines(memory, chat, kind):
    chat.write("Has a cat")
    engine = kind.from_defaults(
        retriever=llama_index.GovernedRetriever(memory=memory, principal=JANE),
        memory=llama_index.GovernedChatMemory.from_defaults(memory, principal=JANE),
        llm=ScriptedLLM(lambda _: "Hello"),
    )
    assert str(await engine.achat(FACT)) == "Hello"
    assert [each async for each in (await engine.astream_chat(FACT)).async_response_gen()] == ["Hello"]


async def test_mem0(memory):
    client = AsyncMemory(memory=memory, principal=JANE)
    (item,) = (await client.add(FACT, user_id="jane", infer=False))["results"]
    await call_all(
        client,
        {
            "search": ("tea", Options(user_id="jane")),
            "get_all": (Options(user_id="jane"),),
            "get": (item["id"],),
            "update": (item["id"], "Drinks coffee"),
            "history": (item["id"],),
            "delete": (item["id"],),
            "delete_all": (Options(user_id="jane"),),
        },
        but=["add", "reset", "chat"],  # All ten are made by one function.
    )
