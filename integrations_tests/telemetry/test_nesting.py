"""Two requests run at once through each adapter, and every span and event must land in its own trace."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.runnables import RunnableParallel
from llama_index.core.agent.workflow import FunctionAgent
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import format_trace_id

import llama_index_governed_memory as llama_index
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from integrations_tests.support import JANE
from langchain_governed_memory import GovernedRetriever, GovernedVectorStore
from langgraph_governed_memory import govern
from mem0_governed_memory import AsyncMemory, Memory

PURPOSES = ("support", "sales")


def parallel_retrievers(memory, who):
    return RunnableParallel({name: GovernedRetriever(memory=memory, principal=who) for name in "ab"})


def langchain(memory, who):
    parallel_retrievers(memory, who).batch(["tea", "milk"])


async def langchain_async(memory, who):
    await GovernedVectorStore(memory, principal=who).aadd_texts(["tea"])
    await parallel_retrievers(memory, who).ainvoke("tea")


@tool
def save(text: str, runtime: ToolRuntime) -> str:
    """Save a note."""
    runtime.store.put(("notes",), text, {"text": text})
    return "Saved."


def graph_run(memory, who):
    model = ScriptedModel(script=[calls(("save", {"text": "tea"}), ("save", {"text": "milk"})), "Done."])
    config = {"configurable": {"principal": who, "thread_id": who.purpose}}
    return govern(create_agent(model, [save]), memory), {"messages": [("user", "Go")]}, config


def langgraph(memory, who):
    graph, *arguments = graph_run(memory, who)
    graph.invoke(*arguments, durability="async")


async def langgraph_async(memory, who):
    graph, *arguments = graph_run(memory, who)
    await graph.ainvoke(*arguments, durability="async")


def llama_index_sync(memory, who):
    llama_index.GovernedRetriever(memory=memory, principal=who).retrieve("tea")


async def llama_index_async(memory, who):
    def look_up() -> str:
        llama_index_sync(memory, who)
        return "Found."

    agent = FunctionAgent(
        llm=ScriptedLLM([call("look_up"), "Done."]), tools=llama_index.guard_tools([look_up], memory)
    )
    await agent.run("Go", memory=llama_index.GovernedChatMemory.from_defaults(memory, principal=who))


def mem0(memory, who):
    client = Memory(memory=memory, principal=who)
    client.add("tea", user_id=who.user, infer=False)
    client.search("tea", filters={"user_id": who.user})


async def mem0_async(memory, who):
    client = AsyncMemory(memory=memory, principal=who)
    await client.add("tea", user_id=who.user, infer=False)
    await client.search("tea", filters={"user_id": who.user})


class NoteThread(SpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attribute("thread", threading.get_ident())


@pytest.fixture
def location(tmp_path):
    return str(tmp_path)


@pytest.fixture
def memory(open_memory, spans):
    spans.provider.add_span_processor(NoteThread())
    return open_memory(tracer_provider=spans.provider)


def operations_in_other_threads(spans, admin):
    finished = spans.get_finished_spans()
    requests = {span.name: span for span in finished if span.parent is None}
    assert sorted(span.name for span in finished if span.parent is None) == sorted(PURPOSES)
    # Mem0's directory of ids has no purpose.
    events = [event for event in admin.events() if "purpose" in event.body]
    assert {event.body["purpose"] for event in events} == set(PURPOSES)
    for event in events:
        assert event.body["trace"] == format_trace_id(requests[event.body["purpose"]].context.trace_id)
    threads = {span.context.span_id: span.attributes["thread"] for span in requests.values()}
    operations = [span for span in finished if "governed_memory.operation" in span.attributes]
    assert all(span.parent.span_id in threads for span in operations)
    return {
        span.attributes["governed_memory.operation"]
        for span in operations
        if span.attributes["thread"] != threads[span.parent.span_id]
    }


@pytest.mark.parametrize(
    ("run", "in_workers"),
    [
        (langchain, {"search"}),
        (langgraph, {"authorize", "write", "state"}),
        (llama_index_sync, set()),
        (mem0, set()),
    ],
)
def test_across_threads(memory, admin, spans, run, in_workers):
    both = threading.Barrier(len(PURPOSES))

    def request(purpose):
        with spans.provider.get_tracer("app").start_as_current_span(purpose):
            both.wait()
            run(memory, replace(JANE, user=purpose, purpose=purpose))

    with ThreadPoolExecutor(len(PURPOSES)) as pool:
        list(pool.map(request, PURPOSES))
    assert operations_in_other_threads(spans, admin) >= in_workers


@pytest.mark.parametrize(
    ("run", "in_workers"),
    [
        (langchain_async, {"write", "search"}),
        (langgraph_async, {"authorize", "write", "state"}),
        (llama_index_async, {"authorize", "search", "state"}),
        (mem0_async, {"write", "search"}),
    ],
)
async def test_across_tasks(memory, admin, spans, run, in_workers):
    async def request(purpose):
        with spans.provider.get_tracer("app").start_as_current_span(purpose):
            await run(memory, replace(JANE, user=purpose, purpose=purpose))

    await asyncio.gather(*map(request, PURPOSES))
    assert operations_in_other_threads(spans, admin) >= in_workers
