"""One agent turn (a recall, a save and an answer), governed and on the stock SQLite store and saver.

The model is scripted and vectors are looked up, so what is timed is the framework and its storage. Each user
has 100 memories, and each turn is a new thread. Two more contenders show where the governed turn's time goes.
"""

import sqlite3
import sys
import tempfile
import uuid
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from benchmarks.harness import race
from benchmarks.speed.corpus import DIMENSIONS
from benchmarks.speed.rows import compared
from governed_memory import GovernedMemory, Principal
from langgraph_governed_memory import govern

USERS, MEMORIES_EACH, ROUNDS = 20, 100, 100
# The thread's start, the user's words, two tool calls, their results, a search, a look-up and a write.
AUDITED_CALLS = 9
STOCK, UNGUARDED, FLOOR = "SqliteStore and SqliteSaver", "our store and saver, no guard", "the floor"
NAMESPACE = ("memories", "{user_id}")


class RecallsThenSaves(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        id = uuid.uuid4().hex
        steps = [
            ("search_memory", {"query": "what tea", "limit": 5}),
            ("manage_memory", {"content": f"Likes {id}"}),
        ]
        calls = [{"name": name, "args": args, "id": id} for name, args in steps[len(messages) // 2 :][:1]]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else "Noted.", tool_calls=calls))]
        )


def turns_on(agent):
    def turn(number):
        user = f"user{number % USERS}"
        config = {
            "configurable": {"thread_id": uuid.uuid4().hex, "user_id": user, "principal": Principal(user)}
        }
        _, _, recalled, _, saved, _ = agent.invoke({"messages": [("user", "Hello")]}, config)["messages"]
        assert "Likes" in recalled.content and saved.status == "success"

    return turn


def with_empty_calls(turn, memory):
    """An ungoverned turn, and then as many audited calls as a governed one makes, each doing nothing."""

    def floor(number):
        turn(number)
        chat = memory.conversation(Principal(f"user{number % USERS}"))
        for _ in range(AUDITED_CALLS):
            chat.observe("user")

    return floor


def build(root, scale, vectors):
    """Its stores are small, and made for each run."""


def run(root, scale, vectors):
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        print(
            "No agent turn: the stock store needs a Python whose sqlite3 loads extensions.", file=sys.stderr
        )
        return []
    tools = [create_search_memory_tool(NAMESPACE), create_manage_memory_tool(NAMESPACE)]
    with (
        tempfile.TemporaryDirectory(dir=root) as folder,
        SqliteSaver.from_conn_string(f"{folder}/saver.db") as saver,
        SqliteStore.from_conn_string(
            f"{folder}/store.db", index={"dims": DIMENSIONS, "embed": vectors}
        ) as store,
        GovernedMemory(Path(folder, "ours"), embedder=vectors) as memory,
    ):
        store.setup()
        stock = create_agent(RecallsThenSaves(), tools, store=store, checkpointer=saver)
        governed = govern(create_agent(RecallsThenSaves(), tools), memory)
        for user in (f"user{number}" for number in range(USERS)):
            with memory.conversation(Principal(user)):
                for number in range(MEMORIES_EACH):
                    for each in (store, governed.store):
                        each.put(("memories", user), str(number), {"content": f"Likes tea number {number}"})
        unguarded = create_agent(
            RecallsThenSaves(), tools, store=governed.store, checkpointer=governed.checkpointer
        )
        unsaved = create_agent(RecallsThenSaves(), tools, store=store, checkpointer=InMemorySaver())
        contenders = {
            STOCK: turns_on(stock),
            "govern()": turns_on(governed),
            UNGUARDED: turns_on(unguarded),
            FLOOR: with_empty_calls(turns_on(unsaved), memory),
        }
        race(contenders, USERS)
        times = race(contenders, ROUNDS)
    parts = [compared("The same, in part", times, name, STOCK) for name in (UNGUARDED, FLOOR)]
    return [compared("An agent's turn", times, "govern()", STOCK, 1 / 1.2), *parts]
