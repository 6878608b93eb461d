"""200 agent runs at once on one event loop, governed and on LangGraph's async SQLite store and saver.

    python -m benchmarks.async_runs

Each run recalls, saves and answers, and the model sleeps a second before each of its three replies. A run's
overhead is its time less those three seconds.
"""

import argparse
import asyncio
import tempfile
import time
import uuid

import numpy as np
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from benchmarks.harness import switch_off_telemetry
from benchmarks.speed.agent_turn import NAMESPACE, RecallsThenSaves
from benchmarks.speed.corpus import DIMENSIONS, Vectors
from governed_memory import GovernedMemory, Principal
from langgraph_governed_memory import govern

REPLIES = 3


class Sleeps(RecallsThenSaves):
    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        await asyncio.sleep(1)
        return self._generate(messages)


async def overhead(agent, user):
    config = {"configurable": {"thread_id": uuid.uuid4().hex, "user_id": user, "principal": Principal(user)}}
    start = time.perf_counter()
    *_, saved, _ = (await agent.ainvoke({"messages": [("user", "Hello")]}, config))["messages"]
    assert saved.status == "success"
    return time.perf_counter() - start - REPLIES


async def compare(runs, folder):
    tools, vectors = [create_search_memory_tool(NAMESPACE), create_manage_memory_tool(NAMESPACE)], Vectors()
    index = {"dims": DIMENSIONS, "embed": vectors}
    async with (
        AsyncSqliteSaver.from_conn_string(f"{folder}/saver.db") as saver,
        AsyncSqliteStore.from_conn_string(f"{folder}/store.db", index=index) as store,
    ):
        await store.setup()
        with GovernedMemory(f"{folder}/ours", embedder=vectors) as memory:
            agents = {
                "govern()": govern(create_agent(Sleeps(), tools), memory),
                "stock": create_agent(Sleeps(), tools, store=store, checkpointer=saver),
            }
            for name, agent in agents.items():
                await overhead(agent, "first")
                times = await asyncio.gather(*(overhead(agent, f"user{number}") for number in range(runs)))
                print("{}: overhead p50 {:.2f} s, p99 {:.2f} s".format(name, *np.percentile(times, [50, 99])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    switch_off_telemetry()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(compare(parser.parse_args().runs, folder))


if __name__ == "__main__":
    main()
