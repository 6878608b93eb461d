"""`search` and `add(infer=False)` at 10,000 records over 100 users, beside Mem0 on Chroma.

Both are on disk. Ours gates, encrypts and commits audit events. Vectors are looked up, so embedding is left
out. An argument gives another number of users.
"""

import os
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np
from harness import AsEmbeddings, race, switch_off_telemetry

from governed_memory import GovernedMemory
from mem0_governed_memory import Memory

RECORDS_EACH, K = 100, 5


def open_mem0(folder, embeddings):
    # Mem0 reads these when it is imported.
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    import mem0

    return mem0.Memory.from_config(
        {
            "vector_store": {"provider": "chroma", "config": {"path": str(folder / "chroma")}},
            "embedder": {"provider": "langchain", "config": {"model": embeddings}},
            "llm": {"provider": "openai", "config": {"api_key": "never used"}},
            "history_db_path": str(folder / "history.db"),
        }
    )


def main(users=100):
    switch_off_telemetry()
    random, rounds = np.random.default_rng(0), max(10, users * 3)

    def sentence(words):
        return " ".join(f"word{rank}" for rank in random.zipf(1.3, words) % 5_000)

    texts = {
        f"user{user}": [f"{sentence(20)} note{user}x{number}" for number in range(RECORDS_EACH)]
        for user in range(users)
    }
    queries = [sentence(6) for _ in range(rounds + 10)]
    additions = [f"{sentence(20)} new{number}" for number in range(rounds + 10)]
    every_text = [*queries, *additions, *(text for own in texts.values() for text in own)]
    raw = random.standard_normal((len(every_text), 384))
    vectors = dict(zip(every_text, (raw / np.linalg.norm(raw, axis=1, keepdims=True)).tolist(), strict=True))
    embeddings = AsEmbeddings(lambda batch: [vectors[text] for text in batch])

    with (
        tempfile.TemporaryDirectory() as folder,
        GovernedMemory(Path(folder, "ours"), embedder=embeddings) as memory,
    ):
        ours, peer = Memory(memory=memory), open_mem0(Path(folder, "peer"), embeddings)
        for user, own in texts.items():
            ours.add([{"role": "user", "content": text} for text in own], user_id=user, infer=False)
            # In bulk, since Mem0's own add would take minutes.
            payloads = [{"data": text, "user_id": user, "role": "user"} for text in own]
            peer.vector_store.insert(
                [vectors[text] for text in own], payloads, [str(uuid.uuid4()) for _ in own]
            )

        def search(client, number):
            found = client.search(queries[number], filters={"user_id": f"user{number % users}"}, top_k=K)
            assert len(found["results"]) == K

        def add(client, number):
            assert client.add(additions[number], user_id=f"user{number % users}", infer=False)["results"]

        for number in range(users):
            search(ours, number)
            search(peer, number)
        for call in (search, add):
            contenders = {
                f"{call.__name__}, Mem0 on Chroma": lambda number, call=call: call(peer, number),
                f"{call.__name__}, governed": lambda number, call=call: call(ours, number),
            }
            stock, governed = race(contenders, rounds).values()
            print(f"{call.__name__}: {stock / governed:.1f} times as fast")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
