"""`doctor --agent` finds each library's stock store, and passes its governed twin and the examples."""

import asyncio

import chromadb
import pytest
from langchain.agents import create_agent
from langchain_chroma import Chroma
from langchain_classic.retrievers import ParentDocumentRetriever
from langchain_classic.storage import LocalFileStore
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.stores import InMemoryStore
from langchain_core.tools import BaseTool, create_retriever_tool, tool
from langchain_text_splitters import CharacterTextSplitter
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore as GraphStore
from llama_index.core import Document, MockEmbedding, SummaryIndex, VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.memory import Memory as LlamaMemory
from llama_index.core.tools import QueryEngineTool, RetrieverTool

import llama_index_governed_memory as llama_adapter
import mem0_governed_memory as mem0_adapter
from examples import langmem_agent, llama_index_agent, rag_for_many_users, refund_agent
from governed_memory import GovernedMemory
from integrations_tests.adapters.mem0_adapter.conftest import mem0, providers, real, service  # noqa: F401
from integrations_tests.authoring import sample_agents
from integrations_tests.scripted import ScriptedModel
from integrations_tests.support import JANE
from langchain_governed_memory import (
    GovernedByteStore,
    GovernedChatHistory,
    GovernedVectorStore,
    guard_retriever,
)
from langgraph_governed_memory import govern

SESSIONS = {}
DRAFTS = InMemoryStore()


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def agent(memory):
    return lambda *tools, **options: govern(create_agent(ScriptedModel(script=[]), tools, **options), memory)


def using(held):
    @tool
    def look_up(query: str) -> str:
        """Look something up."""
        return str(held)

    return look_up


def as_graph(node):
    return StateGraph(MessagesState).add_node("answer", node).add_edge(START, "answer").compile()


def assert_one(findings, stock, twin):
    [finding] = findings
    assert f"is a stock {stock}." in finding and twin in finding


def test_a_parent_retrievers_docstore(doctor, agent, memory, tmp_path):
    def with_parents(**store):
        retriever = ParentDocumentRetriever(
            vectorstore=GovernedVectorStore(memory), child_splitter=CharacterTextSplitter(), **store
        )
        return agent(create_retriever_tool(retriever, "search", "Search."))

    assert_one(doctor(with_parents(docstore=InMemoryStore())), "InMemoryStore", "GovernedByteStore")
    assert_one(
        doctor(with_parents(byte_store=LocalFileStore(tmp_path))), "LocalFileStore", "GovernedByteStore"
    )
    assert doctor(with_parents(byte_store=GovernedByteStore(memory)), passes=True) == []


def test_a_store_that_a_tools_method_names(doctor, agent):
    class Drafts(BaseTool):
        def _run(self, key: str):
            return DRAFTS.mget([key])

    assert_one(
        doctor(agent(Drafts(name="drafts", description="Read."))), "InMemoryStore", "GovernedByteStore"
    )


def test_a_retriever_with_no_store_needs_the_guard(doctor, memory):
    class Web(BaseRetriever):
        def _get_relevant_documents(self, query):
            return []

    assert_one(doctor(as_graph(Web())), "Web", "guard_retriever")
    assert doctor(govern(as_graph(Web()), memory), passes=True) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
def test_a_chat_history_even_before_any_session_has_one(doctor, memory):
    def with_history(of_session):
        return govern(as_graph(RunnableWithMessageHistory(ScriptedModel(script=[]), of_session)), memory)

    def on_demand(session_id):
        return SESSIONS.setdefault(session_id, InMemoryChatMessageHistory())

    only = InMemoryChatMessageHistory()
    for stock in (on_demand, lambda session_id: only):
        assert_one(doctor(with_history(stock)), "InMemoryChatMessageHistory", "GovernedChatHistory")
    assert doctor(with_history(lambda session_id: GovernedChatHistory(memory, session_id)), passes=True) == []


def test_a_mem0_memory(doctor, agent, memory, real, providers):  # noqa: F811
    assert_one(doctor(agent(using(real))), "Memory", "Memory from mem0_governed_memory")
    for twin in (
        mem0_adapter.Memory({"llm": providers["llm"]}, memory=memory),
        mem0_adapter.AsyncMemory(memory=memory),
        mem0_adapter.guard_client(real, memory),
    ):
        assert doctor(agent(using(twin)), passes=True) == []


def test_a_client_of_mem0s_platform(doctor, agent, memory, mem0, service):  # noqa: F811
    service.replies["/v1/ping/"] = {"org_id": "org", "project_id": "project", "user_email": "a@example.com"}
    client = mem0.MemoryClient(api_key="none", host=service.url)
    assert_one(doctor(agent(using(client))), "MemoryClient", "guard_client")
    async_client = mem0.AsyncMemoryClient(api_key="none", host=service.url)
    assert_one(doctor(agent(using(async_client))), "AsyncMemoryClient", "AsyncMemory from")
    assert doctor(agent(using(mem0_adapter.guard_client(client, memory))), passes=True) == []


def test_chroma_in_each_form(doctor, agent, memory, tmp_path):
    client = chromadb.PersistentClient(tmp_path / "chroma")
    store = Chroma("handbook", FakeEmbeddings(size=2), client=client)
    for stock, name in (
        (client, "Client"),
        (client.get_collection("handbook"), "Collection"),
        (store, "Chroma"),
        (store.as_retriever(), "Chroma"),
    ):
        assert_one(doctor(agent(using(stock))), name, "GovernedVectorStore")
    for twin in (
        GovernedVectorStore(memory),
        GovernedVectorStore(memory).as_retriever(),
        guard_retriever(store.as_retriever(), memory, source="import"),
    ):
        assert doctor(agent(using(twin)), passes=True) == []


def test_llama_indexs_stores(doctor, memory):
    def over(index):
        engine = QueryEngineTool.from_defaults(index.as_query_engine(llm=MockLLM()))
        return sample_agents.llama(llama_adapter.guard_tools([engine], memory))

    documents, embedding = [Document(text="Refunds take five days.")], MockEmbedding(embed_dim=2)
    stock = VectorStoreIndex.from_documents(documents, embed_model=embedding, transformations=[embedding])
    advice = "GovernedVectorStore from llama_index_governed_memory"
    assert_one(doctor(over(stock)), "SimpleVectorStore", advice)
    assert_one(doctor(over(SummaryIndex(documents))), "SummaryIndex", advice)

    twin = VectorStoreIndex.from_vector_store(llama_adapter.GovernedVectorStore(memory), embedding)
    assert doctor(over(twin), passes=True) == []
    guarded = llama_adapter.guard_retriever(stock.as_retriever(), memory, source="import")
    assert (
        doctor(llama_adapter.guard_tools([RetrieverTool.from_defaults(guarded)], memory), passes=True) == []
    )


def test_llama_indexs_chat_memory(doctor, memory):
    def over(session):
        return llama_adapter.guard_tools([using(session).func], memory)

    assert_one(doctor(over(LlamaMemory.from_defaults())), "Memory", "GovernedChatMemory")
    twin = llama_adapter.GovernedChatMemory.from_defaults(memory, session_id="one", principal=JANE)
    assert doctor(over(twin), passes=True) == []


def test_a_store_that_govern_replaced_is_a_gap_only_in_another_graph(doctor, agent):
    store = GraphStore()
    assert doctor(agent(using(store), store=store), passes=True) == []
    assert_one(doctor(as_graph(lambda state: store.search(()))), "InMemoryStore", "govern(")


def test_a_subgraph_runs_on_its_governed_parents_store_and_saver(doctor, memory):
    def note(state, runtime):
        runtime.store.put(("notes",), "tea", {"text": "Likes tea."})

    store, saver = GraphStore(), InMemorySaver()
    inner = as_graph(note).builder.compile(store=store, checkpointer=saver)
    graph = govern(as_graph(inner).builder.compile(store=GraphStore(), checkpointer=InMemorySaver()), memory)
    assert doctor(graph, passes=True) == []
    graph.invoke({"messages": []}, {"configurable": {"principal": JANE, "thread_id": "one"}})
    assert store.search(()) == [] and list(saver.list(None)) == []


@pytest.mark.parametrize(
    ("example", "maker", "start"),
    [
        (langmem_agent, "govern", lambda memory: langmem_agent.main()),
        (rag_for_many_users, "govern", lambda memory: rag_for_many_users.main()),
        (refund_agent, "govern", lambda memory: refund_agent.run(ScriptedModel(script=["Hi."] * 2), memory)),
        (llama_index_agent, "ReActAgent", lambda memory: asyncio.run(llama_index_agent.main(memory))),
    ],
    ids=["langmem", "rag", "refund", "llama_index"],
)
def test_an_examples_agent_has_no_gap(doctor, monkeypatch, example, maker, start):
    make, made = getattr(example, maker), []

    def keep(*args, **kwargs):
        made.append(make(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(example, maker, keep)
    policy = refund_agent.POLICY if example is refund_agent else None
    with GovernedMemory(":memory:", embedder=llama_index_agent.count_letters, policy=policy) as memory:
        start(memory)
        assert doctor(*made, passes=True) == []
