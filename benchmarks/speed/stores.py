"""Opening each contender, and filling it unless an earlier run has."""

import os
import shutil
import uuid

from benchmarks.speed import corpus
from governed_memory import GovernedMemory, Principal

EACH = 100
BATCH = 5_000
# In one large space, a tenth of the topics serve only this reader's purpose.
SEES_ALL, SEES_MOST = Principal("large", purpose="billing"), Principal("large")


def user(number):
    return f"user{number}"


def texts_of(number):
    return [corpus.text(each) for each in range(number * EACH, (number + 1) * EACH)]


def is_withheld(number):
    return corpus.topic_of(number) % 10 == 0


def built(folder, fill):
    """A folder that was left half filled is begun again."""
    if not (done := folder.with_suffix(".done")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        fill(folder)
        done.touch()
    return folder


def users_memory(root, users, vectors):
    def fill(folder):
        with GovernedMemory(folder, embedder=vectors) as memory:
            for number in range(users):
                memory.conversation(Principal(user(number))).write_many(texts_of(number), source="user")

    return built(root / f"ours-{users}-users", fill)


def shim_memory(root, users, vectors):
    from mem0_governed_memory import Memory

    def fill(folder):
        with GovernedMemory(folder, embedder=vectors) as memory:
            shim = Memory(memory=memory)
            for number in range(users):
                messages = [{"role": "user", "content": text} for text in texts_of(number)]
                shim.add(messages, user_id=user(number), infer=False)

    return built(root / f"shim-{users}-users", fill)


def large_memory(root, size, vectors):
    def fill(folder):
        with GovernedMemory(folder, embedder=vectors) as memory:
            for numbers in _batches(size):
                items = [
                    {"text": corpus.text(n), "purposes": "billing" if is_withheld(n) else "*"}
                    for n in numbers
                ]
                memory.conversation(SEES_ALL).write_many(items, source="user")

    return built(root / f"ours-{size}-records", fill)


def chroma_folder(root, size, vectors):
    """One collection, with each record's user in its metadata."""

    def fill(folder):
        store = open_chroma(folder, vectors)
        for numbers in _batches(size):
            store.add_texts([corpus.text(n) for n in numbers], [{"user": user(n // EACH)} for n in numbers])

    return built(root / f"chroma-{size}", fill)


def mem0_folder(root, size, vectors):
    def fill(folder):
        store = open_mem0(folder, vectors).vector_store
        # In bulk, since Mem0's own add would take an hour.
        for numbers in _batches(size):
            payloads = [{"data": corpus.text(n), "user_id": user(n // EACH), "role": "user"} for n in numbers]
            embedded = vectors.embed_documents([payload["data"] for payload in payloads])
            store.insert(embedded, payloads, [str(uuid.uuid4()) for _ in numbers])

    return built(root / f"mem0-{size}", fill)


def open_chroma(folder, vectors):
    from langchain_chroma import Chroma

    return Chroma("peer", vectors, str(folder))


def bare_collection(folder):
    import chromadb

    return chromadb.PersistentClient(str(folder)).get_or_create_collection("peer", embedding_function=None)


def open_mem0(folder, vectors):
    # Mem0 reads this when it is imported.
    os.environ["MEM0_DIR"] = str(folder)
    import mem0

    return mem0.Memory.from_config(
        {
            "vector_store": {"provider": "chroma", "config": {"path": str(folder / "chroma")}},
            "embedder": {"provider": "langchain", "config": {"model": vectors}},
            "llm": {"provider": "openai", "config": {"api_key": "never used"}},
            "history_db_path": str(folder / "history.db"),
        }
    )


def _batches(size):
    return (range(start, min(start + BATCH, size)) for start in range(0, size, BATCH))
