"""Agents for `--agent` to load, each made by a function."""

from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from governed_memory import GovernedMemory
from integrations_tests.scripted import ScriptedModel
from langgraph_governed_memory import govern

HANDBOOK = InMemoryVectorStore(FakeEmbeddings(size=2))


def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    return "Sent."


def search_contacts(name: str) -> str:
    """Look someone up."""
    return "bob@example.com"


FUNCTIONS = [send_email, search_contacts]


def stock(*more):
    print("Starting up")
    tools = [*map(tool, FUNCTIONS), *more]
    return create_agent(ScriptedModel(script=[]), tools, store=InMemoryStore(), checkpointer=InMemorySaver())


def governed():
    return govern(stock(), GovernedMemory(":memory:"))


def with_hidden_stores():
    notes = InMemoryStore()

    @tool
    def recall(query: str) -> list:
        """Search."""
        return [*notes.search(()), *(HANDBOOK.similarity_search(each) for each in query.split())]

    policy = {"actions": {"send_email": {"arguments": {"too": "any"}}}}
    return govern(stock(recall), GovernedMemory(":memory:", policy=policy))


def with_mail_as_input(**options):
    graph = StateGraph(TypedDict("Mail", {"mail": str, "attempts": int}))
    graph.add_node("triage", stock()).add_edge(START, "triage")
    return govern(graph.compile(), GovernedMemory(":memory:"), **options)


def with_declared_input():
    return with_mail_as_input(inputs={"mail": "email"})


def llama(tools=FUNCTIONS):
    from llama_index.core.agent.workflow import AgentWorkflow, ReActAgent
    from llama_index.core.llms import MockLLM

    return AgentWorkflow([ReActAgent(name="desk", description="Helps", tools=tools, llm=MockLLM())])


def guarded_llama():
    from llama_index_governed_memory import guard_tools

    return llama(guard_tools(FUNCTIONS, GovernedMemory(":memory:")))


async def openai():
    from agents import Agent, function_tool

    mailer = Agent(name="mailer", tools=[function_tool(send_email)])
    return Agent(name="desk", tools=[function_tool(search_contacts)], handoffs=[mailer])
