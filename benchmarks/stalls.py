"""Long work in one tenant of a SQLite memory, and the longest that another tenant's search waits meanwhile.

    python -m benchmarks.stalls

One user has read their 20,000 records in one conversation. Another has a LangGraph thread of 300 turns.
"""

import argparse
import resource
import tempfile
import threading
import time
from functools import partial

import numpy as np
from langgraph.graph import START, MessagesState, StateGraph

from governed_memory import GovernedMemory, Principal
from langgraph_governed_memory import GovernedCheckpointer

ADA, ADMIN = Principal("ada", tenant="busy"), Principal("root", tenant="busy", roles=["admin"])
EVE = Principal("eve", tenant="busy")
RANDOM = np.random.default_rng(0)


def embed(texts):
    return RANDOM.standard_normal((len(texts), 384))


def prose(words):
    return " ".join(f"w{number}" for number in RANDOM.integers(5_000, size=words))


def fill(memory, records, turns):
    writer, reader = memory.conversation(ADA), memory.conversation(ADA, id="reader")
    for start in range(0, records, 1_000):
        written = writer.write_many([f"Fact {start + n}" for n in range(1_000)], source="user")
        reader.get_many(record.id for record in written)
    graph = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", prose(200))]})
    graph = graph.add_edge(START, "reply").compile(checkpointer=GovernedCheckpointer(memory))
    for _ in range(turns):
        graph.invoke(
            {"messages": [("user", prose(50))]}, {"configurable": {"thread_id": "long", "principal": EVE}}
        )
    return reader


def measure(name, work, search):
    waits, done = [], threading.Event()

    def neighbour():
        while not done.is_set():
            start = time.perf_counter()
            search()
            waits.append(time.perf_counter() - start)
            time.sleep(0.02)

    (thread := threading.Thread(target=neighbour)).start()
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    work()
    took, grown = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    done.set()
    thread.join()
    print(f"| {name} | {took * 1000:,.0f} | {max(waits) * 1000:,.0f} | {grown / 1024:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=20_000)
    parser.add_argument("--turns", type=int, default=300)
    options, policy = parser.parse_args(), {"actions": {"pay": {"current": True}}}
    with (
        tempfile.TemporaryDirectory() as folder,
        GovernedMemory(f"{folder}/memory", embedder=embed, policy=policy) as memory,
    ):
        reader, admin = fill(memory, options.records, options.turns), memory.admin(ADMIN)
        other = memory.conversation(Principal("bob", tenant="quiet"))
        other.write_many([f"Note {number}" for number in range(100)])
        other.search("Note")  # The first one loads the space.
        works = {
            "`export_to`, the long thread": partial(admin.export_to, f"{folder}/eve.json", "eve"),
            "`export_to`, the 20,000 records": partial(admin.export_to, f"{folder}/ada.json", "ada"),
            "The first `authorize` with `current = true`": partial(reader.authorize, "pay"),
            "The next": partial(reader.authorize, "pay"),
            "`verify`": admin.verify,
            "`backup`": partial(memory.backup, f"{folder}/backup"),
            "`sweep`": admin.sweep,
            "Planning and erasing the 20,000": lambda: admin.erase(
                admin.plan_erasure(subject="ada").id, idempotency_key="once"
            ),
        }
        print("| Work | ms | Longest wait of a search, ms | Growth of peak memory, MB |\n|---|---|---|---|")
        for name, work in works.items():
            measure(name, work, partial(other.search, "Note"))


if __name__ == "__main__":
    main()
