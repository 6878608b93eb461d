"""Planning and erasing one person's 100 records, among 100,000 records and among a tenth as many.

python benchmarks/erasure.py [RECORDS] [--cpu]

Everyone has 100 records, a conversation with state, and a held change. The erasing process has searched
everyone's space, as an application's would have, so its cache is full. The goal is a ratio of at most 2.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack

import numpy as np

from governed_memory import GovernedMemory, Principal

EACH = 100
ROUNDS = 9
ADMIN = Principal("dana", roles=["admin"])


def embed(texts: list[str]) -> list[list[float]]:
    return list(np.random.default_rng().standard_normal((len(texts), 384)))


def add_person(memory: GovernedMemory, name: str) -> None:
    chat = memory.conversation(Principal(name, teams=["cx"]))
    chat.write_many((f"Note {number} about {name}" for number in range(EACH - 1)), source="user")
    chat.search("note")
    chat.write(f"An idea of {name}", audience="team:cx")
    chat.state.put("history", b"x" * 2_000)


def time_erasure(memory: GovernedMemory, name: str, *, cpu: bool) -> tuple[float, float]:
    admin, clock = memory.admin(ADMIN), time.process_time if cpu else time.perf_counter
    start = clock()
    plan = admin.plan_erasure(subject=name)
    planned = clock()
    receipt = admin.erase(plan.id, idempotency_key=plan.id)
    end = clock()
    if not receipt.complete or len(receipt.records) != EACH:
        raise SystemExit(f"The erasure was not of {EACH} records, or not complete: {receipt.steps}")
    return (planned - start) * 1000, (end - planned) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("records", nargs="?", type=int, default=100_000)
    parser.add_argument("--cpu", action="store_true", help="Count this process's time, for a busy machine.")
    options = parser.parse_args()
    if options.records < 10 * EACH:
        parser.error(f"records must be {10 * EACH:,} or more")
    with ExitStack() as stack:
        memories = {}
        for size in (options.records // 10, options.records):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            memories[size] = stack.enter_context(GovernedMemory(folder, embedder=embed, scanners=[]))
            for number in range(size // EACH):
                add_person(memories[size], f"user-{number}")
        samples: dict[int, list[tuple[float, float]]] = {size: [] for size in memories}
        # They take turns, so that the machine's drift hits both alike. Whoever is erased is replaced.
        for turn in range(ROUNDS):
            for size, memory in memories.items():
                name = f"user-{turn * (size // EACH) // ROUNDS}"
                samples[size].append(time_erasure(memory, name, cpu=options.cpu))
                add_person(memory, name)
    totals = [statistics.median(map(sum, times)) for times in samples.values()]
    for (size, times), total in zip(samples.items(), totals, strict=True):
        plan, erase = map(statistics.median, zip(*times, strict=True))
        print(f"{size:>9,} records  plan {plan:6.1f} ms  erase {erase:6.1f} ms  both {total:6.1f} ms")
    print(f"Ten times the records took {totals[1] / totals[0]:.2f} times as long (medians of {ROUNDS}).")


if __name__ == "__main__":
    main()
