"""A search over loopback HTTP, with the server in a process of its own, beside the same search in process."""

import multiprocessing
import socket

import uvicorn

from benchmarks.harness import race
from benchmarks.speed import corpus, stores
from benchmarks.speed.rows import compared
from fastapi_governed_memory import Client, create_app
from governed_memory import GovernedMemory, Principal

K, ROUNDS = 10, 300
QUERIES = [corpus.query(number) for number in range(ROUNDS)]


def build(root, scale, vectors):
    return stores.users_memory(root, scale // stores.EACH, vectors)


def run(root, scale, vectors):
    folder, users = build(root, scale, vectors), scale // stores.EACH
    names = [stores.user(number) for number in range(min(users, 100))]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        GovernedMemory(folder, embedder=vectors) as memory,
    ):
        # As `governed-memory serve` does.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        key = memory.admin(Principal("operator", roles=["admin"])).create_key(any_user=True)
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(folder, listener))
        server.start()
        try:
            with Client(url, key.secret) as client:
                contenders = {
                    "chat.search": _asking([memory.conversation(Principal(name)) for name in names]),
                    "HTTP client": _asking([client.conversation(user=name) for name in names]),
                }
                race(contenders, len(names))
                warm = race(contenders, ROUNDS)
        finally:
            server.terminate()
            server.join()
    work = f"Search over HTTP, {users:,} users of {stores.EACH}"
    return [compared(work, warm, "HTTP client", "chat.search", 1 / 3)]


def _serve(folder, listener):
    with GovernedMemory(folder, embedder=corpus.Vectors()) as memory:
        config = uvicorn.Config(create_app(memory), access_log=False, log_level="warning")
        uvicorn.Server(config).run([listener])


def _asking(chats):
    def ask(number):
        assert len(chats[number % len(chats)].search(QUERIES[number], K)) == K

    return ask
