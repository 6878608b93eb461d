"""One contract for every adapter, and each of them beside each other."""

import asyncio
import uuid
from dataclasses import replace
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from mcp import Client as McpClient

import langchain_governed_memory as langchain
import llama_index_governed_memory as llama_index
from fastapi_governed_memory import Client, create_app
from governed_memory import IdentityError
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from integrations_tests.support import BOB, DANA, JANE
from langgraph_governed_memory import GovernedStore, govern
from mcp_governed_memory import create_server
from mem0_governed_memory import Memory

FACT = "She drinks green tea"


class LangChain:
    name = "langchain"

    def __init__(self, memory, principal):
        self.store = langchain.GovernedVectorStore(memory, principal=principal)
        self.retriever = langchain.GovernedRetriever(memory=memory, principal=principal)

    def write(self, text):
        self.store.add_texts([text])

    def recall(self, query):
        return [document.page_content for document in self.retriever.invoke(query)]


class LangGraph:
    name = "langgraph"

    def __init__(self, memory, principal):
        self.store = GovernedStore(memory, principal=principal)

    def write(self, text):
        self.store.put(("memories",), uuid.uuid4().hex, {"content": text})

    def recall(self, query):
        return [item.value["content"] for item in self.store.search((), query=query)]


class Mem0:
    name = "mem0"

    def __init__(self, memory, principal):
        self.client, self.user = Memory(memory=memory, principal=principal), principal.user

    def write(self, text):
        self.client.add([{"role": "user", "content": text}], user_id=self.user, infer=False)

    def recall(self, query):
        return [
            item["memory"] for item in self.client.search(query, filters={"user_id": self.user})["results"]
        ]


class LlamaIndex:
    name = "llama_index"

    def __init__(self, memory, principal):
        self.memory, self.principal = memory, principal

    def write(self, text):
        session = llama_index.GovernedChatMemory.from_defaults(self.memory, principal=self.principal)
        session.put(ChatMessage(role="user", content=text))

    def recall(self, query):
        retriever = llama_index.GovernedRetriever(memory=self.memory, principal=self.principal)
        return [node.text for node in retriever.retrieve(query)]


class LlamaIndexChat(LlamaIndex):
    def recall(self, query):
        session = llama_index.GovernedChatMemory.from_defaults(self.memory, principal=self.principal)
        prompt = "".join(message.content for message in session.get(input=query))
        return [FACT] * prompt.count(FACT)


def key_for(memory, principal):
    """The secret of an API key that stands for the principal, and whose writes count as the agent's."""
    admin = memory.admin(replace(DANA, tenant=principal.tenant))
    purposes = [principal.purpose] if principal.purpose else []
    return admin.create_key(users=[principal.user], purposes=purposes, default_source="agent").secret


def running_id(memory, principal):
    """A server cannot see the current conversation, so its client names it."""
    chat = memory.running_conversation(principal)
    return chat and chat.id


class Http:
    name = "fastapi"

    def __init__(self, memory, principal):
        http = TestClient(create_app(memory, console=False))
        client = Client(str(http.base_url), key_for(memory, principal), http=http)
        self.chat = lambda: client.conversation(running_id(memory, principal))

    def write(self, text):
        self.chat().write(text)

    def recall(self, query):
        return [hit.record.text for hit in self.chat().search(query)]


class Mcp:
    name = "mcp"

    def __init__(self, memory, principal):
        self.server = create_server(memory, principal, source="agent")

    async def call(self, tool, **arguments):
        async with McpClient(self.server) as client:
            result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    def write(self, text):
        asyncio.run(self.call("remember", text=text))

    def recall(self, query):
        return [item["text"] for item in asyncio.run(self.call("recall", query=query))["memories"]]


# Writers that find a framework's run for themselves.
IN_PROCESS = [LangChain, LangGraph, Mem0, LlamaIndex, Mcp]
# Servers, called with an API key. Each needs only a class like Http, and its name here.
SERVERS = [Http]
ADAPTERS = [*IN_PROCESS, LlamaIndexChat, *SERVERS]


@pytest.fixture
def memory(open_memory, spans):
    return open_memory(tracer_provider=spans.provider)


@pytest.mark.parametrize("adapter", ADAPTERS)
class TestContract:
    def test_users_tenants_and_purposes_are_kept_apart(self, memory, adapter):
        adapter(memory, JANE).write(FACT)
        assert adapter(memory, JANE).recall("tea") == [FACT]
        for stranger in (BOB, replace(JANE, tenant="globex"), replace(JANE, purpose="sales")):
            assert adapter(memory, stranger).recall("tea") == []

    def test_quarantine_and_expiry_withhold(self, memory, chat, admin, clock, adapter):
        reader = adapter(memory, JANE)
        record = chat.write(FACT, expires=timedelta(hours=1))
        admin.quarantine(record.id)
        assert reader.recall("tea") == []
        admin.release(record.id)
        assert reader.recall("tea") == [FACT]
        clock.now += timedelta(hours=1)
        assert reader.recall("tea") == []

    def test_each_operation_has_an_event_and_a_span_without_the_text(self, memory, admin, spans, adapter):
        adapter(memory, JANE).write(FACT)
        adapter(memory, JANE).recall("tea")
        events, finished = admin.events(), spans.get_finished_spans()
        ours = [event for event in events if event.body.get("adapter") == adapter.name]
        assert {"write", "search"} <= {event.operation for event in ours}
        assert {event.seq for event in ours} <= {
            span.attributes.get("governed_memory.seq") for span in finished
        }
        assert "green tea" not in repr(events) + "".join(span.to_json() for span in finished)
        assert admin.verify().ok


class TestMatrix:
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path)

    @pytest.mark.parametrize("writer", IN_PROCESS + SERVERS)
    @pytest.mark.parametrize(
        ("source", "recalled", "may_act"),
        [("system", True, True), ("import", True, False), ("email", False, True)],
    )
    def test_a_fact_and_its_taint_reach_every_adapter(self, memory, writer, source, recalled, may_act):
        with memory.conversation(JANE) as chat:
            chat.observe(source)
            writer(memory, JANE).write(FACT)
        # A document with no source is not the agent's own words, so it backs no action.
        may_act = may_act and not (recalled and writer is LangChain)
        for reader in ADAPTERS:
            with memory.conversation(JANE) as later:
                assert reader(memory, JANE).recall("tea") == [FACT] * recalled, reader
            assert later.authorize("refund").allowed == may_act, reader

    @pytest.mark.parametrize("writer", IN_PROCESS)
    @pytest.mark.parametrize("thread", [{"thread_id": "t"}, {}], ids=["thread", "no thread"])
    @pytest.mark.parametrize("place", ["tool", "node"])
    def test_a_write_in_a_langgraph_run_that_read_an_email_is_tainted(self, memory, writer, place, thread):
        # Its own principal has neither the run's tenant nor its purpose.
        inside = writer(memory, type(JANE)("jane"))
        read_email = tool("read_email", description="Read.")(lambda: "She is owed 4200")
        save = tool("save_note", description="Save.")(lambda: inside.write(FACT))
        script = [calls(("read_email", {})), *[calls(("save_note", {}))] * (place == "tool"), "Done."]
        builder = StateGraph(MessagesState).add_edge(START, "agent").add_edge("agent", "after")
        builder.add_node("agent", create_agent(ScriptedModel(script=script), [read_email, save]))
        builder.add_node("after", lambda _: inside.write(FACT) if place == "node" else None)
        config = {"configurable": {"principal": JANE, **thread}}
        govern(builder.compile(), memory).invoke({"messages": [("user", "Go")]}, config)

        (record,) = memory.conversation(JANE).list()
        assert "tool:read_email" in record.label.origins

    @pytest.mark.parametrize("writer", IN_PROCESS)
    @pytest.mark.parametrize("guarded", [True, False])
    async def test_a_write_in_a_llama_index_run_that_read_an_email_is_tainted(self, memory, writer, guarded):
        inside = writer(memory, JANE)

        def read_email() -> str:
            return "She is owed 4200"

        def save_note() -> str:
            graph = (
                StateGraph(MessagesState)
                .add_node("save", lambda _: inside.write(FACT))
                .add_edge(START, "save")
            )
            return str(graph.compile().invoke({"messages": []}))

        tools = (
            llama_index.guard_tools([read_email, save_note], memory) if guarded else [read_email, save_note]
        )
        agent = FunctionAgent(llm=ScriptedLLM([call("read_email"), call("save_note"), "Done."]), tools=tools)
        await agent.run("Go", memory=llama_index.GovernedChatMemory.from_defaults(memory, principal=JANE))

        (record,) = [record for record in memory.conversation(JANE).list() if record.text == FACT]
        assert "tool:read_email" in record.label.origins


def test_mem0_cannot_name_another_user_inside_a_langgraph_run(memory):
    client = Memory(memory=memory)
    builder = StateGraph(MessagesState).add_edge(START, "save")
    graph = govern(
        builder.add_node("save", lambda _: client.add(FACT, user_id="bob", infer=False)).compile(), memory
    )
    with pytest.raises(IdentityError, match="other than"):
        graph.invoke({"messages": []}, {"configurable": {"principal": JANE}})
    assert not [event for event in memory.admin(DANA).events() if event.operation == "write"]


@pytest.mark.parametrize(("source", "paid"), [("import", []), ("user", [4200])])
async def test_what_llama_index_recalls_through_mem0_taints_its_guarded_tools(memory, source, paid):
    from llama_index.core.memory import Memory as StockMemory
    from llama_index.memory.mem0.base import Mem0Context, Mem0Memory

    refunds = []
    memory.conversation(JANE).write("She is owed 4200", source=source)
    refund = FunctionTool.from_defaults(lambda amount: refunds.append(amount), name="refund")
    tools = llama_index.guard_tools([refund], memory, principal=JANE)
    agent = FunctionAgent(llm=ScriptedLLM([call("refund", amount=4200), "Done."]), tools=tools)
    client = Memory(memory=memory, principal=JANE, llm=lambda _: '{"facts": []}')
    stock = Mem0Memory(
        primary_memory=StockMemory.from_defaults(), context=Mem0Context(user_id="jane"), client=client
    )
    await agent.run("What am I owed?", memory=stock)
    assert refunds == paid


def test_a_react_history_brings_its_tools_output_with_it(memory):
    thought = "Thought: Look.\nAction: read_email\nAction Input: {}\nObservation: She is owed 4200"
    history = [ChatMessage(content="Hi"), ChatMessage(role="assistant", content=thought)]
    llama_index.GovernedChatMemory.from_defaults(
        memory, session_id="copy", principal=JANE, chat_history=history
    )
    assert memory.conversation(JANE, id="copy").label.origins == {"tool:read_email", "unguarded"}
