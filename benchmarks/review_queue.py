"""CPU time of `admin.reviews()` as the queue grows tenfold, and how long it holds the tenant's lock at once.

python benchmarks/review_queue.py [REVIEWS]
"""

import argparse
import logging
import tempfile
import time
import timeit
from collections.abc import Callable

from governed_memory import GovernedMemory, Principal

PER_USER = 20


def cpu_seconds(call: Callable[[], object]) -> float:
    """The least of three."""
    return min(timeit.repeat(call, "gc.enable()", time.process_time, repeat=3, number=1))


def measure(size: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        GovernedMemory(folder, embedder=lambda texts: [[1.0, len(text)] for text in texts]) as memory,
    ):
        for user in range(size // PER_USER):
            items = [{"text": f"Moved to {n} High Street", "key": f"k{n}"} for n in range(PER_USER)]
            memory.conversation(Principal(f"user-{user}")).write_many(items, hold=True, index=False)
        admin = memory.admin(Principal("dana", roles=["admin"]))
        whole = cpu_seconds(admin.reviews)
        return {
            "all": whole,
            # Each audit event is one turn with the lock.
            "one turn with the lock": 3 * whole / len(admin.events(call="reviews")),
            "all, with Python's collector off": min(
                timeit.repeat(admin.reviews, timer=time.process_time, repeat=3, number=1)
            ),
            "the last page of 50": cpu_seconds(lambda: admin.reviews(limit=50, offset=size - 50)),
            "one user's": cpu_seconds(lambda: admin.reviews(user="user-1")),
            "by words": cpu_seconds(lambda: admin.reviews(containing="7 high", limit=50)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reviews", nargs="?", type=int, default=20_000)
    size = parser.parse_args().reviews
    logging.getLogger("governed_memory").setLevel(logging.ERROR)
    small, large = measure(size // 10), measure(size)
    print(f"| Listing, CPU ms | {size // 10:,} open | {size:,} open | Ratio |\n|---|---|---|---|")
    for name in small:
        few, many = small[name] * 1e3, large[name] * 1e3
        print(f"| {name} | {few:,.0f} | {many:,.0f} | {many / few:.1f} |")


if __name__ == "__main__":
    main()
