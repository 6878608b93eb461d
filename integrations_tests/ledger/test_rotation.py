import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from governed_memory import MasterKeyError, Principal, TamperedError
from governed_memory.ledger import maintenance
from governed_memory.ledger.crypto import DESTROYED, MasterKey
from governed_memory.ledger.database import Database
from governed_memory.ledger.sql import Sql
from integrations_tests.support import BOB, DANA, JANE, KEY, texts

NEW, NEWER = "the new master key, only for these tests", "a newer master key, only for these tests"
OTHER = Principal("olga", tenant="other", roles=["admin"])
in_a_folder = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture
def wrapped(sql):
    return lambda: {owner: bytes(key) for owner, key in sql("SELECT owner, wrapped FROM gm_keys")}


def all_under(secret, keys):
    return all(MasterKey(secret.encode()).wrapped(key) for key in keys.values() if key != DESTROYED)


def test_live_keys_are_rewrapped_and_all_else_stays(open_memory, memory, chat, wrapped, monkeypatch):
    monkeypatch.setattr(maintenance, "_KEYS", maintenance._KEYS.limit(2))
    chat.write("kept")
    gone = chat.write("purged")
    chat.purge(gone.id)
    memory.conversation(OTHER).write("theirs")
    before, events = wrapped(), memory.admin(DANA).events()
    public_key = memory.admin(DANA).public_key()
    assert memory.rotate_key(NEW).keys == len(before) - 1
    after = wrapped()
    assert after[gone.id] == DESTROYED
    assert all_under(NEW, after)
    assert {owner: len(key) for owner, key in after.items()} == dict.fromkeys(before, len(DESTROYED))
    chat.write("later")
    reopened = open_memory(key=NEW)
    assert sorted(texts(reopened.conversation(JANE).list())) == ["kept", "later"]
    assert reopened.admin(DANA).events()[: len(events)] == events
    assert reopened.admin(DANA).public_key() == public_key
    for admin in map(reopened.admin, (DANA, OTHER)):
        [event] = [event for event in admin.events() if event.operation == "rotate_key"]
        assert event.actor == "operator"
        assert "rotate_key" in admin.explain(event.seq).summary
        assert admin.verify().ok
    with pytest.raises(MasterKeyError, match="was rotated, and this is an old one"):
        open_memory(key=KEY)


@in_a_folder
def test_nothing_wrapped_by_the_old_key_stays_in_the_files(memory, chat, wrapped, location):
    for batch in range(6):
        records = chat.write_many([{"text": f"{batch} {n}", "index": False} for n in range(100)])
    old = set(wrapped().values())
    chat.purge(records[0].id)

    def left():
        files = b"".join(file.read_bytes() for file in Path(location).iterdir())
        return {key for key in old if key in files}

    assert len(left()) == len(old) - 1
    assert memory.rotate_key(NEW).purged
    assert left() == set()


@in_a_folder
def test_a_reader_that_keeps_the_old_pages_is_reported(memory, chat, location, monkeypatch):
    monkeypatch.setattr("governed_memory.ledger.database._BRIEF_WAIT_MS", 1)
    chat.write("kept")
    with closing(sqlite3.connect(Path(location, "ledger.sqlite3"), isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM gm_keys").fetchall()
        assert not memory.rotate_key(NEW).purged
    assert memory.rotate_key(NEW) == maintenance.Rotation(keys=0, purged=True)


@in_a_folder
def test_the_key_file_is_replaced_and_others_follow_it(open_memory, location):
    first, second = open_memory(key=None), open_memory(key=None)
    first.conversation(JANE).write("kept")
    file = Path(location, "master.key")
    old = file.read_text()
    first.rotate_key()
    assert file.read_text() != old
    assert file.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in Path(location).glob("master*")] == ["master.key"]
    assert texts(second.conversation(JANE).search("kept")) == ["kept"]
    second.rotate_key(NEW)
    assert list(Path(location).glob("master*")) == []
    with pytest.raises(MasterKeyError, match="was rotated while"):
        first.conversation(JANE).list()


@in_a_folder
@pytest.mark.parametrize(
    ("key", "message"),
    [(None, "nowhere to go"), ("short", "at least 32"), (KEY, "rotated away"), (list, "returned nothing")],
)
def test_a_bad_new_key_changes_nothing(memory, chat, dump, key, message):
    chat.write("kept")
    memory.rotate_key(NEW)
    before = dump()
    with pytest.raises(MasterKeyError, match=message):
        memory.rotate_key(key)
    assert dump() == before


@pytest.mark.parametrize(
    "edit", ["UPDATE gm_tenants SET seq = seq - 1", "UPDATE gm_keys SET wrapped = :key WHERE owner = :id"]
)
def test_tampering_is_not_laundered(memory, chat, sql, dump, edit):
    record = chat.write("kept")
    sql(edit, key=b"x" * len(DESTROYED), id=record.id)
    before = dump()
    with pytest.raises(TamperedError):
        memory.rotate_key(NEW)
    assert dump() == before
    with pytest.raises(TamperedError):
        chat.get(record.id)


def test_a_process_with_only_the_old_key_is_told_and_writes_nothing(open_memory, chat, memory, dump):
    record = chat.write("kept")
    open_memory().rotate_key(NEW)
    before = dump()
    for call in (
        lambda: chat.get(record.id),
        lambda: chat.search("kept"),
        # It reads no key first, and so meets no sign of the rotation.
        lambda: memory.conversation(Principal("new", tenant="new")).write("lost"),
        lambda: memory.rotate_key(NEWER),
    ):
        with pytest.raises(MasterKeyError, match="was rotated while"):
            call()
    assert dump() == before


@pytest.mark.parametrize("who", [BOB, OTHER], ids=["old tenant", "new tenant"])
def test_a_rotation_waits_for_a_transaction_in_flight(open_memory, chat, memory, wrapped, monkeypatch, who):
    chat.write("kept")
    rotating, flush_keys = open_memory(), Sql.flush_keys
    with ThreadPoolExecutor(1) as pool:
        started = []

        def start_rotating(self):
            if self.new_keys and not started:
                started.append(pool.submit(rotating.rotate_key, NEW))
                # Only a rotation that wrongly goes ahead ends this wait early.
                with pytest.raises(TimeoutError):
                    started[0].result(timeout=0.5)
            flush_keys(self)

        monkeypatch.setattr(Sql, "flush_keys", start_rotating)
        memory.conversation(who).write("in flight")
        started[0].result()
    assert all_under(NEW, wrapped())
    assert texts(rotating.conversation(who).list()) == ["in flight"]


def test_a_read_that_straddles_rotations_reports_no_tampering(open_memory, chat, monkeypatch):
    chat.write_many(["one", "two"])
    secret = [KEY]
    reader, rotating, key_of = open_memory(key=lambda: secret), open_memory(), Sql.key_of
    coming = [NEWER, NEW]

    def rotate_after_fetching(self, row):
        if coming:
            secret[0] = coming.pop()
            rotating.rotate_key(secret[0])
        return key_of(self, row)

    rotating.rotate_key("one more master key, only for these tests")
    monkeypatch.setattr(Sql, "key_of", rotate_after_fetching)
    with pytest.raises(MasterKeyError, match="was rotated"):
        reader.warm(JANE)
    monkeypatch.undo()
    assert sorted(texts(reader.conversation(JANE).list())) == ["one", "two"]


@in_a_folder
def test_other_threads_carry_on_straight_after_the_commit(memory, chat, monkeypatch):
    chat.write("kept")
    seen, admin_transaction = [], Database.admin_transaction

    class ThenRead:
        def __init__(self, database):
            self.inner = admin_transaction(database)

        def __enter__(self):
            return self.inner.__enter__()

        def __exit__(self, *error):
            self.inner.__exit__(*error)
            reader = threading.Thread(target=lambda: seen.append(texts(chat.list())))
            reader.start()
            reader.join()

    monkeypatch.setattr(Database, "admin_transaction", lambda database: ThenRead(database))
    memory.rotate_key(NEW)
    assert seen == [["kept"], ["kept"]]


@pytest.mark.slow
@in_a_folder
def test_memory_does_not_grow_with_the_keys(memory):
    def peak_after_adding(keys, new):
        with memory._core.ledger.transaction("acme") as transaction:
            for n in range(keys):
                transaction._sql.new_key(f"{keys}_{n}")
        tracemalloc.start()
        memory.rotate_key(new)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    few = peak_after_adding(2_000, NEW)
    assert peak_after_adding(8_000, NEWER) < 1.5 * few
