from weakref import WeakValueDictionary

import pytest
from sqlalchemy import Engine, event

from governed_memory import GovernedMemory, Principal
from governed_memory.ledger.records import StoredRecord
from integrations_tests.erasure.support import erase, on_sqlite
from integrations_tests.support import hashed_words


@pytest.fixture
def instructions():
    """Grows by one for every ten that SQLite runs."""
    counted = []

    def count(connection, _):
        connection.set_progress_handler(lambda: counted.append(None), 10)

    event.listen(Engine, "connect", count)
    yield counted
    event.remove(Engine, "connect", count)


def test_the_databases_work_does_not_grow_with_the_tenant(instructions):
    def cost_among(people):
        with GovernedMemory(":memory:", embedder=hashed_words, scanners=[]) as memory:
            admin = memory.admin(Principal("dana", roles=["admin"]))
            for number in range(people):
                chat = memory.conversation(Principal(f"user-{number}", teams=["cx"]))
                chat.write_many(["one", "two"], subjects=[f"user-{number}"])
                chat.list()
                assert chat.write(f"idea {number}", audience="team:cx").status == "held"
                with chat.state.transaction() as state:
                    state.put_across({("directory",): {"k": b"v"}}, subject=f"user-{number}")
            instructions.clear()
            assert len(erase(admin, subject="user-1").records) == 3
            return len(instructions)

    assert 0 < cost_among(60) < 1.1 * cost_among(3)


@on_sqlite
def test_long_work_keeps_few_records_open(chat, admin, monkeypatch):
    """Python's collector would stop every thread to go through them."""
    chat.write_many([f"Fact {number}" for number in range(200)], index=False)
    alive, counts, make = WeakValueDictionary(), [], StoredRecord.__init__

    def counted(record, *arguments, **options):
        make(record, *arguments, **options)
        alive[id(record)] = record
        counts.append(len(alive))

    monkeypatch.setattr(StoredRecord, "__init__", counted)
    assert len(admin.export("jane")["records"]) == 200 and admin.verify().ok
    assert len(erase(admin, subject="jane").records) == 200
    assert max(counts) < 5
