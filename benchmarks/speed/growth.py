"""Ten times as many users: the same calls, at both sizes."""

import secrets

from benchmarks.harness import race
from benchmarks.speed import corpus, stores
from benchmarks.speed.processes import in_new_process
from benchmarks.speed.rows import Figure, compared
from governed_memory import GovernedMemory, Principal

ROUNDS = 200
QUERIES = [corpus.query(number) for number in range(ROUNDS)]


def build(root, scale, vectors):
    return {size: stores.users_memory(root, size // stores.EACH, vectors) for size in (10 * scale, scale)}


def run(root, scale, vectors):
    folders, rounds = build(root, scale, vectors), min(ROUNDS, scale // stores.EACH)
    memories = {size: GovernedMemory(folder, embedder=vectors) for size, folder in folders.items()}
    chats = {
        f"at {size:,}": [
            memory.conversation(Principal(stores.user(n * (size // stores.EACH // rounds))))
            for n in range(rounds)
        ]
        for size, memory in memories.items()
    }

    def timed(call):
        return race({name: lambda n, own=own: call(own[n], n) for name, own in chats.items()}, rounds)

    new = [corpus.text(10**8 + secrets.randbelow(10**8)) for _ in range(rounds)]
    yield compared(
        "A user's first search", timed(lambda chat, n: chat.search(QUERIES[n], 10)), *chats, 1 / 1.5
    )
    yield compared("Search", timed(lambda chat, n: chat.search(QUERIES[n], 10)), *chats, 1 / 1.5)
    yield compared("Single write", timed(lambda chat, n: chat.write(new[n], source="user")), *chats, 1 / 1.5)
    for memory in memories.values():
        memory.close()
    # A third of the users is twice what the cache holds.
    peak = in_new_process("many_users", folders[10 * scale], 10 * scale // stores.EACH // 3)["peak_gb"]
    yield Figure(f"Peak memory at {10 * scale:,}, with the cache full, in GB", peak, at_most=1)
