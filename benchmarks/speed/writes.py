"""Single writes and a bulk import, into empty stores on disk."""

import tempfile
from pathlib import Path

from benchmarks.harness import race
from benchmarks.speed import corpus, stores
from benchmarks.speed.rows import compared
from governed_memory import GovernedMemory, Principal
from mem0_governed_memory import Memory

BATCHES, SINGLES = 10, 100


def build(root, scale, vectors):
    """Filling them is what is timed."""


def run(root, scale, vectors):
    size = scale // 10 // BATCHES
    batches = [[corpus.text(first + n) for n in range(size)] for first in range(0, size * BATCHES, size)]
    singles = [corpus.text(10**8 + number) for number in range(2 * SINGLES)]
    with (
        tempfile.TemporaryDirectory(dir=root) as folder,
        GovernedMemory(Path(folder, "ours"), embedder=vectors) as memory,
    ):
        chat, shim = memory.conversation(Principal("jane")), Memory(memory=memory)
        collection, mem0 = (
            stores.bare_collection(Path(folder, "chroma")),
            stores.open_mem0(Path(folder, "mem0"), vectors),
        )

        def add(texts):
            collection.add(texts, vectors.embed_documents(texts), [{"user": "jane"}] * len(texts), texts)

        bulk = race(
            {
                "Chroma": lambda n: add(batches[n]),
                "write_many": lambda n: chat.write_many(batches[n], source="user"),
            },
            BATCHES,
            block=1,
        )
        contenders = {
            "Chroma": lambda n: add([singles[n]]),
            "chat.write": lambda n: chat.write(singles[n], source="user"),
            "Mem0 on Chroma": lambda n: mem0.add(singles[n], user_id="bob", infer=False),
            "Mem0 shim": lambda n: shim.add(singles[n], user_id="bob", infer=False),
        }
        single = race(contenders, SINGLES)
        del singles[:SINGLES]
        vectors.with_model = True
        vectors.embed_query("Loads the model")
        embedded = race({name: contenders[name] for name in ("Chroma", "chat.write")}, SINGLES)
        vectors.with_model = False
    return [
        compared("Single write", single, "chat.write", "Chroma", 3),
        compared("Single write", single, "Mem0 shim", "Mem0 on Chroma"),
        compared("The same, with embedding", embedded, "chat.write", "Chroma"),
        compared(f"Bulk import, {size:,} at a time", bulk, "write_many", "Chroma", 1),
    ]
