"""One agent turn (a recall, a save and an answer), governed and on the stock SQLite store and saver.

The model is scripted and vectors are looked up, so what is timed is the framework and its storage. Each user
has 100 memories, and each turn is a new thread.
"""

import tempfile
import uuid
import zlib
from pathlib import Path

import numpy as np
from harness import AsEmbeddings, race, switch_off_telemetry
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from governed_memory import GovernedMemory, Principal
from langgraph_governed_memory import govern

USERS, MEMORIES_EACH, ROUNDS, DIMENSIONS = 20, 100, 200, 384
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


def main():
    switch_off_telemetry()
    pool = np.random.default_rng(0).standard_normal((4_096, DIMENSIONS)).tolist()
    embeddings = AsEmbeddings(lambda texts: [pool[zlib.crc32(text.encode()) % len(pool)] for text in texts])
    tools = [create_search_memory_tool(NAMESPACE), create_manage_memory_tool(NAMESPACE)]
    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteSaver.from_conn_string(f"{folder}/saver.db") as saver,
        SqliteStore.from_conn_string(
            f"{folder}/store.db", index={"dims": DIMENSIONS, "embed": embeddings}
        ) as store,
        GovernedMemory(Path(folder, "ours"), embedder=embeddings) as memory,
    ):
        store.setup()
        stock = create_agent(RecallsThenSaves(), tools, store=store, checkpointer=saver)
        governed = govern(create_agent(RecallsThenSaves(), tools), memory)
        for user in (f"user{number}" for number in range(USERS)):
            with memory.conversation(Principal(user)):
                for number in range(MEMORIES_EACH):
                    for each in (store, governed.store):
                        each.put(("memories", user), str(number), {"content": f"Likes tea number {number}"})
        contenders = {"Stock SQLite store and saver": turns_on(stock), "govern()": turns_on(governed)}
        for run in contenders.values():
            for number in range(USERS):
                run(number)
        baseline, ours = race(contenders, ROUNDS).values()
    print(f"A governed turn takes {ours / baseline:.2f} times as long")


if __name__ == "__main__":
    main()
