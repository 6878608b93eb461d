"""One long thread with plain `add_messages`: its size on disk and a late turn's CPU, beside `SqliteSaver`.

Run from the repository's root: python -m benchmarks.long_thread
"""

import argparse
import sqlite3
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from benchmarks.harness import switch_off_telemetry
from benchmarks.speed.agent_turn import NAMESPACE, RecallsThenSaves
from benchmarks.speed.corpus import DIMENSIONS, Vectors
from governed_memory import GovernedMemory, Principal
from langgraph_governed_memory import govern

CONFIG = {"configurable": {"thread_id": "long", "user_id": "jane", "principal": Principal("jane")}}
TURNS_AVERAGED = 10


class EachTurn(RecallsThenSaves):
    """Recalls, saves and answers, in every turn of a thread."""

    def _generate(self, messages, stop=None, run_manager=None, **options):
        id = uuid.uuid4().hex
        step = {
            None: ("search_memory", {"query": "what tea", "limit": 5}),
            "search_memory": ("manage_memory", {"content": f"Likes {id}"}),
        }.get(messages[-1].name)
        calls = [{"name": step[0], "args": step[1], "id": id}] if step else []
        reply = AIMessage("" if calls else "Noted.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def tools():
    return [create_search_memory_tool(NAMESPACE), create_manage_memory_tool(NAMESPACE)]


def turn(agent):
    """The CPU time of one turn, in ms."""
    start = time.process_time()
    agent.invoke({"messages": [("user", "Hello")]}, CONFIG)
    return (time.process_time() - start) * 1000


def megabytes(*databases):
    """Their size, with the write-ahead log folded in."""
    total = 0
    for path in databases:
        with closing(sqlite3.connect(path)) as connection:
            pages, size = (
                connection.execute(f"PRAGMA page_{each}").fetchone()[0] for each in ("count", "size")
            )
        total += pages * size
    return total / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=300)
    turns = parser.parse_args().turns
    switch_off_telemetry()
    vectors = Vectors()
    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteSaver.from_conn_string(f"{folder}/saver.db") as saver,
        SqliteStore.from_conn_string(
            f"{folder}/store.db", index={"dims": DIMENSIONS, "embed": vectors}
        ) as store,
        GovernedMemory(Path(folder, "ours"), embedder=vectors) as memory,
    ):
        store.setup()
        stock = create_agent(EachTurn(), tools(), store=store, checkpointer=saver)
        governed = govern(create_agent(EachTurn(), tools()), memory)
        print("| Turn | Ours, MB | Stock, MB | Ours, ms of CPU | Stock, ms of CPU |\n|---|---|---|---|---|")
        times = []
        for number in range(1, turns + 1):
            times.append((turn(governed), turn(stock)))
            if number % (turns // 3) == 0:
                ours, theirs = map(statistics.median, zip(*times[-TURNS_AVERAGED:], strict=True))
                our_size = megabytes(f"{folder}/ours/ledger.sqlite3")
                their_size = megabytes(f"{folder}/saver.db", f"{folder}/store.db")
                print(
                    f"| {number} | {our_size:.1f} | {their_size:.0f} | {ours:.0f} | {theirs:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
