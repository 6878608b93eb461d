"""Marked text goes in through every adapter. After the erasure, the master key recovers none of it."""

import gzip
import json
import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from llama_index.core.llms import ChatMessage

from integrations_tests.erasure import probe
from integrations_tests.erasure.support import erase, on_sqlite, outcomes, visible
from integrations_tests.formats.test_format_1 import LEDGER, THREAD, graph_on
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.support import BOB, DANA, JANE, KEY, hashed_words, texts
from langchain_governed_memory import GovernedRetriever, GovernedVectorStore
from langgraph_governed_memory import GovernedStore, govern
from llama_index_governed_memory import GovernedChatMemory
from mem0_governed_memory import Memory

HER = replace(JANE, user="marguerite-okonkwo")
OTHERS = [replace(JANE, user=f"customer-{number}") for number in range(4)]
MARK = "xylophone"
PLACES = ["vector", "revised", "store", "said", "argument", "llama", "mem0", "updated", "held", "note"]
# A unit vector already, so that it is stored byte for byte.
VECTOR = np.random.default_rng(1).choice([-0.125, 0.125], 64).astype("<f4")
POLICY = {
    "actions": {"refund": {"otherwise": "review"}},
    "tools": {"read_email": "email", "refund": "system"},
}


def embed(batch):
    return [
        VECTOR if MARK in text else vector for text, vector in zip(batch, hashed_words(batch), strict=True)
    ]


class Customer:
    """One user of an application that has all four frameworks."""

    def __init__(self, memory, who):
        self.memory, self.who, self.word = memory, who, MARK if who == HER else who.user
        self.vectors = GovernedVectorStore(memory, principal=who, source="user")
        self.store = GovernedStore(memory, principal=who)
        self.mem0 = Memory(memory=memory, principal=who)
        self.session = GovernedChatMemory.from_defaults(memory, session_id=f"{who.user}/chat", principal=who)
        self.thread = {"configurable": {"thread_id": f"{who.user}/thread", "principal": who}}
        tools = [
            tool("read_email", description="Read.")(lambda: "Pay up"),
            tool("refund", description="Pay.")(lambda note: "paid"),
        ]
        script = [calls(("read_email", {})), calls(("refund", {"note": self.text("argument")})), "Done."]
        self.agent = govern(create_agent(ScriptedModel(script=script), tools), memory)

    def text(self, place):
        return f"{self.word} {place}"

    def steps(self):
        self.vectors.add_texts([self.text("vector"), self.text("dropped")], ids=["a", "b"])
        yield
        self.store.put(("profile",), "k", {"content": self.text("store")})
        yield
        self.agent.invoke({"messages": [self.text("said")]}, self.thread)
        yield
        self.session.put(ChatMessage(content=self.text("forgotten")))
        self.session.reset()
        yield
        (added,) = self.mem0.add(self.text("mem0"), user_id=self.who.user, run_id="r", infer=False)["results"]
        yield
        self.vectors.add_texts([self.text("revised") * 200], ids=["a"])
        self.vectors.delete(["b"])
        yield
        self.session.put(ChatMessage(content=self.text("llama")))
        yield
        self.mem0.update(added["id"], self.text("updated"))
        yield
        chat = self.memory.conversation(self.who)
        chat.purge(chat.write_many(self.text(number) for number in range(12))[0].id)
        chat.list()
        assert chat.write(self.text("held"), audience="team:cx").status == "held"

    def sees(self):
        retriever = GovernedRetriever(memory=self.memory, principal=self.who, k=50)
        with self.memory.conversation(self.who):
            messages = self.session.get_all()
        return {
            "langchain": sorted(document.page_content for document in retriever.invoke(self.word)),
            "store": [item.value for item in self.store.search(("profile",))],
            "checkpoints": [state.values for state in self.agent.get_state_history(self.thread)],
            "llama_index": [message.content for message in messages],
            "mem0": [
                self.mem0.get(item["id"]) for item in self.mem0.get_all(user_id=self.who.user)["results"]
            ],
        }


def interleave(customers):
    running, order = [customer.steps() for customer in customers], random.Random(0)
    while running:
        if next(steps := order.choice(running), "done") == "done":
            running.remove(steps)


@pytest.fixture
def raw(location, dump):
    """Every byte of every file; of PostgreSQL, whose files an erasure does not vouch for, the live rows."""
    return lambda: probe.as_bytes(dump()) if "://" in location else probe.files_in(Path(location))


def links_to(user, keys, found_in):
    """Which kinds of keyed hash of the name are there, for someone who guesses it."""
    kinds = {"person": ("person", user), "space": ("space", "user", user), "subject": ("subject", user)}
    hashes = {kind: probe.keyed_hashes(keys, "acme", *parts) for kind, parts in kinds.items()}
    return {kind for kind, each in hashes.items() if any(hash.encode() in found_in for hash in each)}


def test_nothing_of_hers_is_recovered_and_everyone_else_is_whole(open_memory, raw, dump):
    memory = open_memory(POLICY, embedder=embed)
    admin, (her, *others) = memory.admin(DANA), [Customer(memory, who) for who in (HER, *OTHERS)]
    interleave([her, *others])
    memory.conversation(BOB).write(her.text("note"), subjects=[HER.user], source="user")
    admin.plan_erasure(subject=HER.user, source="nothing")
    admin.plan_erasure(metadata={"customer": HER.user})
    assert {(review.user, review.kind) for review in admin.reviews()} >= {(HER.user, "action")}
    theirs = [other.sees() for other in others]
    assert all(her.sees().values()) and all(all(seen.values()) for seen in theirs)

    secrets = [*(her.text(place).encode() for place in PLACES), MARK.encode(), HER.user.encode()]
    secrets.append(VECTOR.tobytes())
    keys, noted = probe.keys_in(raw(), KEY), probe.ciphertexts(dump())
    before = probe.recovered(keys, noted, secrets)
    assert before.keys() == set(secrets)
    assert links_to(HER.user, keys, probe.as_bytes(dump())) == {"person", "space", "subject"}

    receipt = erase(admin, subject=HER.user)
    assert receipt.complete

    files, tables = raw(), dump()
    left = probe.keys_in(files, KEY)
    assert left.isdisjoint(set.union(*before.values()))
    control = others[0].text("said").encode()
    assert probe.recovered(left, {*noted, *probe.ciphertexts(tables)}, [*secrets, control]).keys() == {
        control
    }
    assert not [secret for secret in secrets if secret in files]
    assert links_to(HER.user, left, probe.as_bytes(tables)) == set()

    assert [other.sees() for other in others] == theirs
    assert sorted(review.user for review in admin.reviews()) == sorted(who.user for who in OTHERS * 2)
    assert not any(Customer(memory, HER).sees().values())
    assert admin.verify().ok


@pytest.mark.slow
@on_sqlite
def test_no_erased_key_survives_in_a_file_of_many_pages(memory, admin, raw, dump):
    users, order = [replace(JANE, user=f"user-{number}") for number in range(20)], random.Random(0)
    for turn in range(100):
        batch = [{"text": "x" * order.randrange(1, 900), "key": f"{order.randrange(30)}"} for _ in range(15)]
        memory.conversation(users[turn % len(users)]).write_many(batch, index=False)
    before = probe.keys_in(raw(), KEY)
    for who in users[::2]:
        assert erase(admin, subject=who.user).complete
    live = probe.keys_in(probe.as_bytes(dump()), KEY)
    assert len(before - live) > 750
    assert probe.keys_in(raw(), KEY) == live


@on_sqlite
def test_the_list_of_work_does_not_stay_in_the_file(chat, admin, raw):
    chat.write("Prefers e-mail")
    erase(admin, subject="jane")
    files = raw()
    assert links_to("jane", probe.keys_in(files, KEY), files) == set()


@on_sqlite
def test_a_reader_that_holds_the_log_open_fails_the_step_until_it_leaves(chat, admin, location, raw, dump):
    chat.write(MARK)
    noted, secrets = probe.ciphertexts(dump()), [MARK.encode()]
    with closing(sqlite3.connect(f"{location}/ledger.sqlite3")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM gm_keys").fetchall()
        receipt = erase(admin, subject="jane")
        assert (receipt.complete, outcomes(receipt)["files"]) == (False, "failed")
        assert probe.recovered(probe.keys_in(raw(), KEY), noted, secrets)
    assert admin.receipts() == [receipt]
    assert admin.erase(receipt.plan, idempotency_key=receipt.plan).complete
    assert not probe.recovered(probe.keys_in(raw(), KEY), noted, secrets)


@on_sqlite
class TestFormat1:
    @pytest.fixture(autouse=True)
    def old_ledger(self, location):
        Path(location).mkdir()
        Path(location, "ledger.sqlite3").write_bytes(gzip.decompress(LEDGER.read_bytes()))

    def test_nothing_of_hers_is_recovered(self, open_memory, raw, dump):
        secrets = [b"Gold plan", b"Free plan", b"Green tea", b"Has a cat", b"amount", b'"user_id": "jane"']
        secrets.append(b'"user":"jane"')
        keys, noted = probe.keys_in(raw(), KEY), probe.ciphertexts(dump())
        before = probe.recovered(keys, noted, secrets)
        assert before.keys() == set(secrets)

        memory = open_memory()
        admin, mem0 = memory.admin(DANA), Memory(memory=memory, tenant="acme")
        (bobs,) = mem0.add("Has a dog", user_id="bob", infer=False)["results"]
        (hers,) = mem0.get_all(user_id="jane")["results"]
        noted += probe.ciphertexts(dump())
        assert erase(admin, subject="jane").complete

        left = probe.keys_in(raw(), KEY)
        assert left.isdisjoint(set.union(*before.values()))
        assert probe.recovered(left, noted, [*secrets, b"Has a dog"]).keys() == {b"Has a dog"}
        assert links_to("jane", left, probe.as_bytes(dump())) == set()
        assert (mem0.get(hers["id"]), mem0.get(bobs["id"])["memory"]) == (None, "Has a dog")
        assert graph_on(memory).get_state(THREAD).values == {}
        assert admin.verify().ok

    def test_what_she_shared_is_listed_and_exported(self, open_memory):
        memory = open_memory()
        admin, shared = memory.admin(DANA), "北京 visit\0"
        assert texts(admin.plan_erasure(subject="jane").related_records) == [shared]
        document = admin.export("jane")
        assert shared in [record["text"] for record in document["records"]]
        assert {json.loads(entry["text"])["scope"]["user_id"] for entry in document["entries"]} == {"jane"}
        assert visible(memory, BOB) == [shared]
        erase(admin, subject="jane", include_lineage=True)
        assert visible(memory, BOB) == []

    def test_rows_that_were_tampered_with_do_not_stop_the_migration(self, open_memory, sql, raw, dump):
        sql("UPDATE gm_state SET value = name")
        ((edited,),) = sql("UPDATE gm_records SET content = state WHERE position = 1 RETURNING id")
        admin = open_memory().admin(DANA)
        assert admin.verify().records == (edited,)
        assert erase(admin, subject="jane").complete
        assert not probe.recovered(probe.keys_in(raw(), KEY), probe.ciphertexts(dump()), [b'"jane"'])


@on_sqlite
def test_an_export_shows_the_words_of_a_compressed_checkpoint(memory, admin):
    said = "Allergic to peanuts. " * 50
    graph_on(memory).invoke({"messages": [said]}, THREAD)
    (thread,) = admin.export("jane")["conversations"]
    assert any(said in entry["text"] for entry in thread["state"])
