"""Searching one user's 100 records among many users'."""

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from benchmarks.harness import race
from benchmarks.speed import corpus, stores
from benchmarks.speed.rows import Row, compared
from governed_memory import GovernedMemory, Principal
from langchain_governed_memory import GovernedRetriever
from langgraph_governed_memory import GovernedStore
from mem0_governed_memory import Memory

K, ROUNDS = 10, 100
QUERIES = [corpus.query(number) for number in range(ROUNDS)]


def build(root, scale, vectors):
    users = scale // stores.EACH
    return (
        stores.users_memory(root, users, vectors),
        stores.shim_memory(root, users, vectors),
        stores.chroma_folder(root, scale, vectors),
        stores.mem0_folder(root, scale, vectors),
    )


def run(root, scale, vectors):
    ours, shimmed, chroma, mem0 = build(root, scale, vectors)
    users = scale // stores.EACH
    peers = {
        "langchain-chroma": _filtered(stores.open_chroma(chroma, vectors)),
        "Mem0 on Chroma": _mem0_search(stores.open_mem0(mem0, vectors)),
        "InMemoryStore": _store_search(_in_memory_store(users, vectors)),
    }
    with GovernedMemory(ours, embedder=vectors) as memory, GovernedMemory(shimmed, embedder=vectors) as other:
        retriever, store = (
            GovernedRetriever(memory=memory, k=K),
            GovernedStore(memory, unfiled_under=("memories",)),
        )
        chats = {name: memory.conversation(Principal(name)) for name in map(stores.user, range(users))}

        def in_store(name, query):
            with chats[name]:
                return store.search(("memories",), query=query, limit=K)

        governed = {
            "chat.search": lambda name, query: chats[name].search(query, K),
            "GovernedRetriever": lambda name, query: retriever.invoke(
                query, {"configurable": {"principal": Principal(name), "thread_id": name}}
            ),
            "Mem0 shim": _mem0_search(Memory(memory=other)),
            "GovernedStore": in_store,
            "the floor": _empty_retriever(chats, vectors),
        }
        contenders = {name: _asking(search, users) for name, search in (peers | governed).items()}
        rounds = min(ROUNDS, users)
        first = race({name: contenders[name] for name in ("langchain-chroma", "chat.search")}, rounds)
        race(contenders, rounds)
        warm = race(contenders, rounds)
        vectors.with_model = True
        vectors.embed_query("Loads the model")
        embedded = race({name: contenders[name] for name in ("langchain-chroma", "chat.search")}, rounds)
        vectors.with_model = False
    work = f"Search, {users:,} users of {stores.EACH}"
    return [
        compared(work, warm, "chat.search", "langchain-chroma", 50),
        compared(work, warm, "GovernedRetriever", "langchain-chroma", 50),
        compared(work, warm, "chat.search", "Mem0 on Chroma", 50),
        compared(work, warm, "Mem0 shim", "Mem0 on Chroma", 50),
        compared(work, warm, "chat.search", "InMemoryStore", 1),
        compared(work, warm, "GovernedRetriever", "InMemoryStore", 1),
        compared(work, warm, "GovernedStore", "InMemoryStore", 1),
        compared("The same, in part", warm, "the floor", "InMemoryStore"),
        compared("The same, with embedding", embedded, "chat.search", "langchain-chroma"),
        Row(
            "A user's first search",
            "chat.search",
            first["chat.search"],
            "langchain-chroma, warm",
            warm["langchain-chroma"],
            5,
        ),
    ]


def _asking(search, users):
    def ask(number):
        assert len(search(stores.user(number * max(users // ROUNDS, 1)), QUERIES[number])) == K

    return ask


def _empty_retriever(chats, vectors):
    """A retriever that embeds the query and makes one audited call, but searches nothing."""

    class Empty(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager, user):
            vectors.embed_query(query)
            chats[user].observe("user")
            return [Document(query) for _ in range(K)]

    retriever = Empty()
    return lambda name, query: retriever.invoke(query, user=name)


def _filtered(store):
    return lambda name, query: store.similarity_search(query, K, {"user": name})


def _mem0_search(client):
    return lambda name, query: client.search(query, filters={"user_id": name}, top_k=K, threshold=0)[
        "results"
    ]


def _store_search(store):
    return lambda name, query: store.search(("memories", name), query=query, limit=K)


def _in_memory_store(users, vectors):
    store = InMemoryStore(index={"dims": corpus.DIMENSIONS, "embed": vectors, "fields": ["content"]})
    for number in range(users):
        namespace, texts = ("memories", stores.user(number)), stores.texts_of(number)
        store.batch([PutOp(namespace, str(key), {"content": text}) for key, text in enumerate(texts)])
    return store
