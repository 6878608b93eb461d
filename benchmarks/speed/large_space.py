"""One large space, beside a bare, unfiltered Chroma query."""

import statistics
from functools import partial

from benchmarks.harness import race
from benchmarks.speed import corpus, stores
from benchmarks.speed.processes import in_new_process
from benchmarks.speed.rows import Figure, Row, compared
from governed_memory import GovernedMemory

K, ROUNDS = 10, 200
QUERIES = [corpus.query(number) for number in range(ROUNDS)]


def build(root, scale, vectors):
    return {
        size: (stores.large_memory(root, size, vectors), stores.chroma_folder(root, size, vectors))
        for size in (scale // 10, scale)
    }


def run(root, scale, vectors):
    folders = build(root, scale, vectors)
    for size, (ours, peer) in folders.items():
        yield from _searching(f"one space of {size:,}", ours, stores.bare_collection(peer), vectors)
    ours, peer = folders[scale]
    restarted, bare = in_new_process("large_space", ours), in_new_process("bare_chroma", peer)
    seconds = [[1000 * each["first_answer"]] for each in (restarted, bare)]
    yield Row(
        f"First answer after a restart, one space of {scale:,}",
        "chat.search",
        seconds[0],
        "Chroma",
        seconds[1],
        1 / 2,
    )
    yield Figure(
        f"Peak memory, one space of {scale:,}, with Chroma loaded, in GB", restarted["peak_gb"], at_most=1.5
    )


def _searching(where, folder, collection, vectors):
    with (
        GovernedMemory(folder, embedder=vectors) as memory,
        GovernedMemory(folder, embedder=vectors, exact_below=10**9) as exact,
    ):
        memory.warm(stores.SEES_ALL)
        everything, most = (memory.conversation(who) for who in (stores.SEES_ALL, stores.SEES_MOST))
        contenders = {
            "Chroma": lambda n: collection.query(vectors.embed_documents([QUERIES[n]]), n_results=K),
            "chat.search": lambda n: everything.search(QUERIES[n], K),
            "a tenth withheld": lambda n: most.search(QUERIES[n], K),
            "after a write": lambda n: everything.search(QUERIES[n], K),
        }
        writer, written = memory.conversation(stores.SEES_ALL), []

        def write(number):
            written.append(writer.write(corpus.text(10**8 + number), source="user").id)

        race(contenders, 20)
        times = race(contenders, ROUNDS, before={"after a write": write})
        writer.delete_many(written)
        yield compared(f"Search, {where}", times, "chat.search", "Chroma", 1 / 3)
        yield compared(f"Search, {where}", times, "a tenth withheld", "Chroma", 1 / 3)
        yield compared(f"Search, {where}", times, "after a write", "chat.search", 1 / 2)
        recall = partial(_recall, memory, exact)
        yield Figure(f"Recall@10 against exact, {where}", recall(stores.SEES_ALL), at_least=0.98)
        yield Figure("The same, with a tenth withheld by topic", recall(stores.SEES_MOST), at_least=0.98)


def _recall(memory, exact, principal):
    def found(opened, query):
        return {hit.record.id for hit in opened.conversation(principal).search(query, K)}

    return statistics.mean(len(found(memory, query) & found(exact, query)) / K for query in QUERIES)
