"""Stores a memory in the current format, with each kind of data that the adapters keep.

When a format is added, run: python -m integrations_tests.formats.make_adapters
"""

import asyncio
import gzip
import json
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock

from governed_memory import GovernedMemory, Principal
from governed_memory.ledger.schema import FORMAT
from integrations_tests.formats.support import NOW, Invoice, stored
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.support import DANA, KEY, hashed_words
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import GovernedStore, govern
from llama_index_governed_memory import GovernedChatMemory
from mem0_governed_memory import Memory

PAGES = [
    Document("Refunds take five days", id="refunds", metadata={"source": "refunds.md", "page": 2}),
    Document("Shipping is free", id="shipping", metadata={"source": "shipping.md"}),
]
PROFILE = {"drink": "Green tea", "hidden": "unsearched", "sizes": {"shoe": [38, 38.5]}, "vip": True}
# The memory's own policy, since format 3.
REMEMBERED = {"reviews": {"approval_minutes": 45}}
# Long enough to be compressed, and stored apart from its checkpoint.
ESSAY = "All work and no play. " * 100
TURNS = [
    ChatMessage(role="system", content="Be brief"),
    ChatMessage(role="user", content="I keep bees"),
    ChatMessage(
        role="assistant",
        blocks=[
            TextBlock(text="Looking"),
            ToolCallBlock(tool_call_id="1", tool_name="look", tool_kwargs={"n": 1}),
        ],
    ),
    ChatMessage(role="tool", content="Two hives", additional_kwargs={"tool_call_id": "1"}),
]


def user(name, **more):
    """Each adapter has a user of its own, so that a test can expect exactly that adapter's data."""
    return Principal(name, tenant="acme", **more)


def thread(name):
    return {"configurable": {"thread_id": name, "principal": user(name)}}


def handbook(memory):
    loader = user("loader", teams=["docs"])
    return GovernedVectorStore(memory, source="system", audience="team:docs", principal=loader)


def fill_langchain(memory):
    handbook(memory).add_documents([Document("Refunds take a week", id="refunds")])
    handbook(memory).add_documents(PAGES)


def store(memory):
    shared = {("playbook",): "team:cx"}
    return GovernedStore(memory, principal=user("store", teams=["cx"]), source="user", audience=shared)


def fill_store(memory):
    store(memory).put(("profile", "jane"), "tastes", PROFILE, index=["drink"])
    store(memory).put(("scratch",), "draft", {"content": "Soon gone"}, index=False, ttl=5)
    store(memory).put(("playbook",), "tone", {"content": "Be kind"})


class Work(TypedDict):
    messages: Annotated[list, TranscriptChannel]
    steps: Annotated[list, DeltaChannel(lambda steps, batches: sum(batches, steps), snapshot_frequency=50)]
    essay: str
    invoice: Invoice
    answer: str


def graph(memory):
    """It pauses in a subgraph."""
    inner = StateGraph(TypedDict("Asking", {"answer": str}))
    inner.add_node("ask", lambda _: {"answer": interrupt("Send it?")}).add_edge(START, "ask")
    drafted = {"steps": ["drafted"], "essay": ESSAY, "invoice": Invoice(total=42)}
    outer = StateGraph(Work).add_node("draft", lambda _: drafted).add_node("confirm", inner.compile())
    return govern(outer.add_edge(START, "draft").add_edge("draft", "confirm").compile(), memory)


def fill_checkpointer(memory):
    graph(memory).invoke({"messages": [HumanMessage("Hi", id="1")], "steps": ["asked"]}, thread("graph"))


@tool
def read_email() -> str:
    """Reads the inbox."""
    return "Refund me 4200."


@tool
def refund(amount: int) -> str:
    """Pays."""
    return f"Paid {amount}."


def agent(memory):
    script = [calls(("read_email", {})), calls(("refund", {"amount": 4200})), "Done"]
    return govern(create_agent(ScriptedModel(script=script), [read_email, refund]), memory)


def fill_guard(memory):
    memory.admin(DANA).set_policy({"actions": {"refund": {"otherwise": "review"}}})
    agent(memory).invoke({"messages": ["Check my inbox"]}, thread("agent"))


def session(memory, id="llama"):
    return GovernedChatMemory.from_defaults(memory, session_id=id, principal=user("llama"))


def fill_llama_index(memory):
    for turn in TURNS:
        session(memory).put(turn)


def fill_mem0(memory):
    mem0 = Memory(memory=memory, tenant="acme")
    scope = {"user_id": "mem0", "agent_id": "bot", "run_id": "run"}
    (cat,) = mem0.add("Has a cat", **scope, metadata={"pets": 1}, infer=False, source="user")["results"]
    mem0.update(cat["id"], "Has two cats", source="user")
    (dog,) = mem0.add("Has a dog", user_id="mem0", infer=False)["results"]
    mem0.delete(dog["id"])
    keep(memory, cat=cat["id"], dog=dog["id"])


def says(text, kind="state", name="Home city", **more):
    """A model that finds this one fact."""
    return lambda _: json.dumps(
        {"facts": [{"kind": kind, "name": name, "text": text, **more}], "matches": []}
    )


FACTS = {
    "Allergic to nuts": says("Allergic to nuts", "member", "allergy"),
    # Without a date, an event takes the day on which it is told.
    "Flew to Oslo": says("Flew to Oslo", "event", "trip", date="2026-12-25"),
}


def reconciling(memory, text):
    return Memory(memory=memory, tenant="acme", llm=says(text), reconcile=True)


def fill_facts(memory):
    from governed_memory.facts import Preferences, remember

    (fact,) = reconciling(memory, "Lives in Leeds").add("Leeds", user_id="mover", source="user")["results"]
    keep(memory, fact=fact["id"])
    for text, llm in FACTS.items():
        remember(memory.conversation(user("facts")), text, llm=llm, source="user")
    for _ in range(2):
        Preferences(memory.conversation(user("facts"))).note("length", "Likes short answers")


def remote(memory, secret):
    from fastapi.testclient import TestClient

    from fastapi_governed_memory import Client, create_app

    return Client("http://testserver", secret, http=TestClient(create_app(memory, console=False)))


def fill_rest(memory):
    admin = memory.admin(DANA)
    key = admin.create_key("web", users=["rest"], sources=["user", "email"], expires=timedelta(days=30))
    revoked = admin.create_key("old", users=["rest"])
    admin.revoke_key(revoked.id)
    keep(memory, key=key.secret, revoked=revoked.secret)
    chat = remote(memory, key.secret).conversation("rest")
    chat.write("Prefers e-mail", source="user", key="contact", metadata={"since": 2020})
    chat.observe("email", ref="msg-2")


def over_mcp(memory, name, **arguments):
    from mcp import Client

    from mcp_governed_memory import create_server

    async def call():
        async with Client(create_server(memory, user("mcp"), conversation="desk")) as client:
            return await client.call_tool(name, arguments)

    return asyncio.run(call()).structured_content


def fill_mcp(memory):
    for text in ("Desk is upstairs", "Desk is downstairs"):
        over_mcp(memory, "remember", text=text, key="desk")


def fill_erasures(memory):
    admin = memory.admin(DANA)
    for name in ("gone", "leaving"):
        memory.conversation(user(name)).write(f"About {name}")
    admin.erase(admin.plan_erasure(subject="gone").id, idempotency_key="first")
    keep(memory, plan=admin.plan_erasure(subject="leaving").id)


def fill_evidence(memory):
    chat = memory.conversation(user("evidence"), id="march")
    chat.observe("user", text="My accountant is ann@example.com")
    chat.observe(tool="read_page", result={"text": "Write to eve@evil.example"})
    chat.write("Accountant ann@example.com, or else eve@evil.example", key="accountant")


def keep(memory, **made):
    """Ids and secrets that the tests need. They open nothing but this memory."""
    for name, value in made.items():
        memory.conversation(user("tests"), id="kept").state.put(name, value.encode())


def kept(memory, name):
    return memory.conversation(user("tests"), id="kept").state.get(name).decode()


def main():
    fills = [fill_langchain, fill_store, fill_checkpointer, fill_guard, fill_llama_index, fill_mem0]
    if FORMAT != "1":
        fills += [fill_facts, fill_rest, fill_mcp, fill_erasures]
    if int(FORMAT) >= 3:
        fills += [fill_evidence]
    with tempfile.TemporaryDirectory() as folder:
        options = {"policy": REMEMBERED, "key": KEY, "embedder": hashed_words, "clock": lambda: NOW}
        with GovernedMemory(folder, **options) as memory:
            for fill in fills:
                fill(memory)
        # It refuses to replace a file.
        with stored(f"adapters_{FORMAT}").open("xb") as file:
            file.write(gzip.compress(Path(folder, "ledger.sqlite3").read_bytes()))


if __name__ == "__main__":
    main()
