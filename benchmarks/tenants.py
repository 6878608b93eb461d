"""Audited calls a second from four processes, all on one tenant and then each on its own.

    python -m benchmarks.tenants [--seconds 5] [postgresql://USER@HOST/EMPTY_DATABASE]

Calls alternate between a write and a search of 100 records. Embedding is left out. The floor is a call that
only takes the lock, signs an event and commits, which any design with one chain for each tenant must do.
"""

import argparse
import itertools
import multiprocessing
import secrets
import tempfile
import time

import numpy as np

from governed_memory import Conversation, GovernedMemory, Principal

PROCESSES = 4
VECTORS = np.random.default_rng(0).standard_normal((100, 384))


def write_and_search(memory: GovernedMemory, chat: Conversation, number: int) -> None:
    at = number % len(VECTORS)
    chat.write(f"change {number}", key=f"{at}", vector=VECTORS[at])
    memory.conversation(chat.principal).search(vector=VECTORS[at])


def floor(memory: GovernedMemory, chat: Conversation, number: int) -> None:
    chat.observe("user")
    chat.observe("user")


def work(memory: GovernedMemory, principal: Principal, two_calls, seconds: float, start, counts) -> None:
    chat = memory.conversation(principal)
    chat.write_many({"text": f"note {n}", "key": f"{n}", "vector": each} for n, each in enumerate(VECTORS))
    chat.search(vector=VECTORS[0])
    start.wait()
    pairs, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        two_calls(memory, chat, pairs)
        pairs += 1
    counts.put(2 * pairs)


def calls_a_second(memory: GovernedMemory, tenants: int, two_calls, seconds: float) -> list[float]:
    """For each process."""
    forking = multiprocessing.get_context("fork")
    start, counts = forking.Barrier(PROCESSES), forking.Queue()
    for number in range(PROCESSES):
        principal = Principal(
            f"user {number}", tenant=f"{two_calls.__name__} {number % tenants} of {tenants}"
        )
        arguments = (memory, principal, two_calls, seconds, start, counts)
        forking.Process(target=work, args=arguments, daemon=True).start()
    return [counts.get(timeout=seconds + 120) / seconds for _ in range(PROCESSES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", help="An empty PostgreSQL database. The default is SQLite.")
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        GovernedMemory(options.url or folder, key=secrets.token_urlsafe(32)) as memory,
    ):
        for two_calls, tenants in itertools.product((write_and_search, floor), (1, PROCESSES)):
            rates = calls_a_second(memory, tenants, two_calls, options.seconds)
            print(
                f"{two_calls.__name__}, {tenants} tenant(s): {sum(rates):,.0f} calls a second; "
                f"slowest process {min(rates):,.0f}"
            )


if __name__ == "__main__":
    main()
