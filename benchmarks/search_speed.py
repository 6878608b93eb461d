"""A warm search of one user's 100 records among 10,000, beside langchain-chroma with a user filter.

Both are on disk. Ours gates, decrypts and commits an audit event, and is called directly and as a retriever.
Vectors are looked up, so embedding is left out.
"""

import tempfile
from pathlib import Path

import numpy as np
from harness import AsEmbeddings, race, switch_off_telemetry
from langchain_chroma import Chroma

from governed_memory import GovernedMemory, Principal
from langchain_governed_memory import GovernedRetriever

USERS, RECORDS_EACH, ROUNDS, K = 100, 100, 500, 5


def main():
    switch_off_telemetry()
    random = np.random.default_rng(0)

    def sentence(words):
        return " ".join(f"word{rank}" for rank in random.zipf(1.3, words) % 5_000)

    texts = {
        f"user{user}": [f"{sentence(20)} note{user}x{number}" for number in range(RECORDS_EACH)]
        for user in range(USERS)
    }
    queries = [sentence(6) for _ in range(ROUNDS)]
    every_text = [*queries, *(text for own in texts.values() for text in own)]
    raw = random.standard_normal((len(every_text), 384))
    vectors = dict(zip(every_text, (raw / np.linalg.norm(raw, axis=1, keepdims=True)).tolist(), strict=True))
    embeddings = AsEmbeddings(lambda batch: [vectors[text] for text in batch])

    with (
        tempfile.TemporaryDirectory() as folder,
        GovernedMemory(Path(folder, "ours"), embedder=embeddings) as memory,
    ):
        chroma = Chroma("peer", embeddings, str(Path(folder, "peer")))
        for user, own in texts.items():
            memory.conversation(Principal(user)).write_many(own, source="user")
            chroma.add_texts(own, [{"user": user}] * len(own))
        ours = GovernedRetriever(memory=memory, k=K)
        chats = [memory.conversation(Principal(user)) for user in texts]

        def governed(number, **more):
            config = {"configurable": {"principal": Principal(f"user{number % USERS}"), **more}}
            assert len(ours.invoke(queries[number], config)) == K

        def direct(number):
            assert len(chats[number % USERS].search(queries[number], K)) == K

        def filtered(number):
            assert len(chroma.similarity_search(queries[number], K, {"user": f"user{number % USERS}"})) == K

        contenders = {
            "langchain-chroma": filtered,
            "chat.search": direct,
            "GovernedRetriever, a new conversation": governed,
            "GovernedRetriever, in a thread": lambda number: governed(number, thread_id=f"t{number % USERS}"),
        }
        for run in contenders.values():
            for number in range(USERS):
                run(number)
        medians = race(contenders, ROUNDS)
    stock = medians.pop("langchain-chroma")
    for name, median in medians.items():
        print(f"{name}: {stock / median:.1f} times as fast")


if __name__ == "__main__":
    main()
