"""One tenant on a PostgreSQL that is 2 ms away in each direction, beside LangGraph's own store and saver.

    python -m benchmarks.remote postgresql://USER@127.0.0.1:PORT/EMPTY_DATABASE

A proxy on loopback adds the delay and counts round trips. Each caller is a thread with a user of its own. The
stock classes get a pool as large as ours. Nothing is embedded, since the stock store would need pgvector.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from sqlalchemy import make_url

from governed_memory import GovernedMemory, Principal
from langgraph_governed_memory import GovernedCheckpointer, GovernedStore

DELAY, CALLERS, POOL = 0.002, (1, 4, 16), 15


def proxy(host, port, listening_on, trips):
    """A round trip is counted when the server answers after the client has spoken."""

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection(host, port)
        loop, is_asked = asyncio.get_running_loop(), False

        async def carry(reader, writer):
            nonlocal is_asked
            while data := await reader.read(2**16):
                trips.value += is_asked and reader is from_server
                is_asked = reader is from_client
                loop.call_later(DELAY, writer.write, data)
            loop.call_later(DELAY, writer.close)

        await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))

    async def listen():
        server = await asyncio.start_server(serve, "127.0.0.1")
        listening_on.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(listen())


def calls_on(store, saver):
    """Each takes a user and a number."""

    def thread(user):
        return {"configurable": {"thread_id": user, "checkpoint_ns": ""}}

    def put_checkpoint(user, number):
        values = {"channel_values": {"notes": [number]}, "channel_versions": {"notes": f"{number:032}"}}
        saver.put(thread(user), empty_checkpoint() | values, {}, values["channel_versions"])

    return {
        "store.put": lambda user, number: store.put(("notes", user), str(number % 20), {"number": number}),
        "store.get": lambda user, number: store.get(("notes", user), "0"),
        "store.search": lambda user, number: store.search(("notes", user), limit=5),
        "saver.put": put_checkpoint,
        "saver.get_tuple": lambda user, number: saver.get_tuple(thread(user)),
    }


def rate(calls, chats, seconds, numbers):
    """Calls a second, and the calls made, when each conversation goes round the calls."""

    def caller(chat):
        made = 0
        with chat:
            while time.perf_counter() < start + seconds:
                for call in calls:
                    call(chat.id, next(numbers))
                    made += 1
        return made

    with ThreadPoolExecutor(len(chats)) as pool:
        start = time.perf_counter()
        made = sum(pool.map(caller, chats))
    return made / (time.perf_counter() - start), made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    url, port, trips = make_url(options.url), multiprocessing.Queue(), multiprocessing.RawValue("q", 0)
    multiprocessing.Process(target=proxy, args=(url.host, url.port, port, trips), daemon=True).start()
    far = url.set(host="127.0.0.1", port=port.get()).render_as_string(hide_password=False)
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    with (
        ConnectionPool(far, min_size=POOL, kwargs=settings) as pool,
        GovernedMemory(far, key=secrets.token_urlsafe(32), pool_size=POOL) as memory,
    ):
        store, saver, numbers = PostgresStore(pool), PostgresSaver(pool), itertools.count()
        store.setup()
        saver.setup()
        sides = [
            calls_on(GovernedStore(memory, index=False), GovernedCheckpointer(memory)),
            calls_on(store, saver),
        ]
        chats = [memory.conversation(Principal(f"user{n}"), id=f"user{n}") for n in range(max(CALLERS))]
        for calls, chat in itertools.product(sides, chats):
            with chat:
                for number, call in itertools.product(range(8), calls.values()):
                    call(chat.id, number)
        print("| Round trips | Ours | Stock |\n|---|---|---|")
        for name in sides[0]:
            counts = []
            for calls in sides:
                before, (_, made) = trips.value, rate([calls[name]], chats[:1], options.seconds / 5, numbers)
                counts.append((trips.value - before) / made)
            print(f"| `{name}` | {counts[0]:.1f} | {counts[1]:.1f} |")
        print("\n| Callers | Ours, calls a second | Stock |\n|---|---|---|")
        for callers in CALLERS:
            ours, stock = (
                rate(each.values(), chats[:callers], options.seconds, numbers)[0] for each in sides
            )
            print(f"| {callers} | {ours:.0f} | {stock:.0f} |")


if __name__ == "__main__":
    main()
