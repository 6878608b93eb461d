"""What the checkpointer puts on disk, and what it will rebuild from there."""

import pickle
import random
import sqlite3
import string
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypedDict

import ormsgpack
import psycopg
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from governed_memory import FormatError, GovernedMemory, TamperedError
from governed_memory.ledger.session import Session
from integrations_tests.support import JANE, KEY, hashed_words
from langgraph_governed_memory import GovernedCheckpointer

THREAD = {"configurable": {"thread_id": "t", "principal": JANE}}


class Size(Enum):
    LARGE = "large"


class Item(BaseModel):
    name: str


@dataclass
class Order:
    items: Sequence[Item]
    size: Size | None = None


@dataclass
class Unlisted:
    note: str


class Shop(TypedDict, total=False):
    order: Order
    anything: Any


def one_node(schema, node, saver=None):
    return StateGraph(schema).add_node("node", node).add_edge(START, "node").compile(saver)


def chatting(saver, reply=lambda: "noted"):
    return one_node(MessagesState, lambda _: {"messages": [AIMessage(reply())]}, saver)


def database(location):
    if location.startswith("postgresql"):
        return psycopg.connect(location, autocommit=True)
    return closing(sqlite3.connect(Path(location) / "ledger.sqlite3", isolation_level=None))


def tables(connection):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    return [name for (name,) in connection.execute(query).fetchall()]


def stored_bytes(location):
    if not location.startswith("postgresql"):
        return b"".join(path.read_bytes() for path in Path(location).iterdir() if path.is_file())
    with database(location) as connection:
        rows = [row for name in tables(connection) for row in connection.execute(f"SELECT * FROM {name}")]
    return b"".join(cell if isinstance(cell, bytes) else str(cell).encode() for row in rows for cell in row)


def test_declared_types_come_back_and_others_do_not(open_memory):
    order = Order([Item(name="tea")], Size.LARGE)
    saver = GovernedCheckpointer(open_memory())
    one_node(Shop, lambda _: {"order": order, "anything": Unlisted("x")}, saver).invoke({}, THREAD)

    saver = GovernedCheckpointer(open_memory())
    graph = one_node(Shop, lambda _: {}, saver)
    assert graph.get_state(THREAD).values == {"order": order, "anything": {"note": "x"}}
    assert isinstance(saver.get(THREAD)["channel_values"]["order"], dict)
    assert saver.for_graph(graph).get(THREAD)["channel_values"]["order"] == order

    listing = saver.with_allowlist([(Unlisted.__module__, "Unlisted")])
    attached = one_node(Shop, lambda _: {}).copy({"checkpointer": listing})
    assert attached.get_state(THREAD).values == {"order": order, "anything": Unlisted("x")}


def test_a_subgraph_called_by_a_node_gets_its_own_types_back(memory):
    def confirm(state):
        return {"anything": [interrupt("sure?"), type(state["order"]).__name__]}

    inner = one_node(Shop, confirm)
    graph = one_node(
        MessagesState,
        lambda _: {"messages": inner.invoke({"order": Order([])})["anything"]},
        GovernedCheckpointer(memory),
    )
    graph.invoke({"messages": []}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD)["messages"][-1].content == "Order"


def test_other_savers_are_left_as_they_are(memory):
    GovernedCheckpointer(memory)
    strict = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    graph = one_node(Shop, lambda _: {"order": Order([])}, strict)
    graph.invoke({}, THREAD)
    assert isinstance(graph.get_state(THREAD).values["order"], dict)


def test_pickle_is_neither_written_nor_read(memory):
    class Pickling:
        def dumps_typed(self, value):
            return "pickle", pickle.dumps(value)

        def loads_typed(self, value):
            return pickle.loads(value[1])

    saver = GovernedCheckpointer(memory)
    with pytest.raises(TypeError, match="serializable"):
        saver.serde.dumps_typed(object())
    chatting(GovernedCheckpointer(memory, serde=Pickling())).invoke({"messages": ["hello"]}, THREAD)
    with pytest.raises(NotImplementedError, match="pickle"):
        saver.get_tuple(THREAD)


@pytest.mark.parametrize(
    "forged", ["'plain text in place of a sealed value'", "name", "(SELECT value FROM gm_state LIMIT 1)"]
)
def test_a_plaintext_or_moved_row_is_rejected(memory, location, forged):
    saver = GovernedCheckpointer(memory)
    chatting(saver).invoke({"messages": ["hello"]}, THREAD)
    binary = "bytea" if location.startswith("postgresql") else "blob"
    with database(location) as connection:
        connection.execute(f"UPDATE gm_state SET value = CAST({forged} AS {binary})")
    with pytest.raises(TamperedError):
        saver.get_tuple(THREAD)


def test_the_stored_layout_is_the_documented_one(memory):
    saver, versions = GovernedCheckpointer(memory), {"big": 1, "small": 1}
    checkpoint = {"id": "c", "channel_values": {"big": b"xy", "small": None}, "channel_versions": versions}
    saver.put_writes(saver.put(THREAD, checkpoint, {}, versions), [("big", b"z")], "task", "path")
    with memory.conversation(JANE, id="t").state.transaction() as state:
        rows = {namespace: state.items(namespace=namespace) for namespace in state.namespaces()}

    def row(content):
        return b"\x01" + ormsgpack.packb(content)

    assert rows == {
        ("langgraph",): {'["latest",""]': row("c"), '["value","","big","1"]': row(["bytes", b"xy"])},
        ("langgraph", '["","c"]'): {
            "checkpoint": row(
                {
                    "parent": None,
                    "run": None,
                    "rest": ["msgpack", ormsgpack.packb({"id": "c"})],
                    "metadata": ["msgpack", ormsgpack.packb({})],
                    "versions": versions,
                    "inline": {"small": ["null", b""]},
                    "apart": ["big"],
                    "pointers": {},
                    "folded": {},
                }
            ),
            '["task",1]': row([["path", "task", 0, "big", ["bytes", b"z"]]]),
        },
    }


def test_a_row_from_a_newer_release_is_refused(memory):
    memory.conversation(JANE, id="t").state.put('["latest",""]', b"\x09", namespace="langgraph")
    with pytest.raises(FormatError):
        GovernedCheckpointer(memory).get_tuple(THREAD)


def test_nothing_is_on_disk_in_clear_and_the_principal_is_not_kept(memory, location):
    saver = GovernedCheckpointer(memory)
    configurable = {"thread_id": "canary-thread", "principal": JANE, "api_key": "canary-key"}
    config = {"configurable": configurable, "metadata": {"canary-name": "canary-note"}}
    chatting(saver).invoke({"messages": ["canary-text"]}, config)
    saved = saver.get_tuple(config)
    assert saved.metadata["canary-name"] == "canary-note"
    assert "jane" not in repr((saved.checkpoint, saved.metadata, saved.pending_writes))
    assert b"canary" not in stored_bytes(location)


def test_nul_round_trips_and_callers_cannot_mutate_what_is_stored(memory):
    graph = chatting(GovernedCheckpointer(memory))
    graph.invoke({"messages": ["a\0b"]}, THREAD)["messages"][0].content = "changed"
    graph.get_state(THREAD).values["messages"].clear()
    assert graph.get_state(THREAD).values["messages"][0].content == "a\0b"


def test_a_turn_adds_no_event_and_as_many_reads_however_long_the_thread(memory, admin, monkeypatch):
    graph, reads, send = chatting(GovernedCheckpointer(memory)), [], Session.send
    monkeypatch.setattr(Session, "send", lambda self, *queries: reads.extend(queries) or send(self, *queries))

    def cost_of_a_turn():
        events, before = len(admin.events()), len(reads)
        graph.invoke({"messages": ["hello"]}, THREAD, durability="sync")
        return sum("gm_state" in sql for sql, _ in reads[before:]), len(admin.events()) - events

    reads_made, events = zip(*(cost_of_a_turn() for _ in range(40)), strict=True)
    assert 0 < max(reads_made[25:]) <= max(reads_made[:25])
    assert sum(events) == events[0] == 1


def test_a_long_thread_takes_no_more_room_than_with_the_stock_postgres_saver(new_postgres_url):
    def growth(url, saver):
        chance = random.Random(0)
        words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(2000)]
        graph = chatting(saver, lambda: " ".join(chance.choices(words, k=60)))
        with database(url) as connection:

            def size():
                query = "SELECT pg_total_relation_size(%s)"
                return sum(connection.execute(query, [name]).fetchone()[0] for name in tables(connection))

            sizes = [size()]
            for _ in range(2):
                for _ in range(50):
                    graph.invoke({"messages": [" ".join(chance.choices(words, k=15))]}, THREAD)
                sizes.append(size())
        return sizes[1] - sizes[0], sizes[2] - sizes[1]

    with PostgresSaver.from_conn_string(url := new_postgres_url()) as saver:
        saver.setup()
        stock = growth(url, saver)
    with GovernedMemory(url := new_postgres_url(), embedder=hashed_words, key=KEY) as memory:
        governed = growth(url, GovernedCheckpointer(memory))
    print(f"Bytes added by turns 1-50 and 51-100: stock {stock}, governed {governed}")
    assert sum(governed) <= sum(stock)
    assert governed[1] <= stock[1]
