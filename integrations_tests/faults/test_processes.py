import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine

from benchmarks import kills
from governed_memory.ledger import database, ledger, schema
from governed_memory.ledger.database import Database
from governed_memory.ledger.migrations import runner
from integrations_tests.faults.support import FORKING, PATIENCE, Child, on_sqlite, together, written
from integrations_tests.formats.support import stored, unpack
from integrations_tests.support import DANA, JANE, KEY, texts

pytestmark = pytest.mark.slow


def test_four_processes_write_and_search_one_memory(open_memory):
    done = FORKING.Array("i", 4)

    def work(number, step):
        chat, acknowledged = open_memory().conversation(JANE), []
        step()
        # Nobody rests until the slowest has had its share.
        for turn in range(300):
            acknowledged.append(chat.write(f"note p{number}t{turn}").id)
            acknowledged.append(chat.write(f"value {number} {turn}", key=f"key {turn % 3}").id)
            assert texts(chat.search(f"note p{number}t{turn}", k=1)) == [f"note p{number}t{turn}"]
            done[number] += 1
            if min(done) >= 15:
                return acknowledged
        raise AssertionError("A process is starved.")

    acknowledged = [id for ids in together(4, work) for id in ids]
    memory = open_memory()
    chat = memory.conversation(JANE)
    current, histories = chat.list(), [chat.history(key=f"key {key}") for key in range(3)]
    assert Counter(written(memory)) == Counter(acknowledged)
    assert {record.id for records in (current, *histories) for record in records} == set(acknowledged)
    assert sorted(record.id for record in current if record.key) == sorted(each[-1].id for each in histories)
    for versions in histories:
        assert [record.version for record in versions] == list(range(1, len(versions) + 1))


@on_sqlite
def test_a_process_cannot_write_twice_while_another_is_next(memory, chat):
    may_start, is_waiting = FORKING.Event(), FORKING.Event()

    def wait_in_line():
        # However late it looks again, its place is kept.
        database.time = SimpleNamespace(
            monotonic=time.monotonic, sleep=lambda _: (is_waiting.set(), time.sleep(0.3))
        )
        may_start.wait(PATIENCE)
        return chat.write("waited").id

    chat.write("loads the scanners")
    child = Child(wait_in_line)
    with chat.state.transaction():
        may_start.set()
        assert is_waiting.wait(PATIENCE)
    again = chat.write("again").id
    assert written(memory)[1:] == [child.result(), again]


def test_what_one_process_decides_holds_at_once_in_the_others(open_memory):
    def work(number, step):
        memory = open_memory({"actions": {"refund": {"otherwise": "review"}}})
        admin, shared = memory.admin(DANA), memory.conversation(JANE, id="shared")

        def only(process, act):
            step()
            if number == process:
                act()
            step()

        only(0, lambda: memory.conversation(JANE).write("Drinks tea"))
        reader = memory.conversation(JANE)
        (hit,) = reader.search("tea")
        assert reader.authorize("refund").allowed and shared.authorize("refund").allowed

        only(1, lambda: admin.quarantine(hit.record.id))
        assert memory.conversation(JANE).search("tea").withheld == {"record.quarantined": 1}
        assert reader.authorize("escalate").rule == "action.quarantined"

        only(2, lambda: shared.observe("email"))
        assert shared.write(f"Owed {number}").label.trust == "untrusted"
        spent = []
        for amount in range(5):
            held = shared.authorize("refund", {"amount": amount})
            assert held.verdict == "hold"
            only(3, lambda held=held: admin.approve(held.review_id))
            spent.append((held.review_id, shared.authorize("refund", {"amount": amount}).allowed))
        return spent

    for race in zip(*together(4, work), strict=True):
        reviews, allowed = zip(*race, strict=True)
        assert (len(set(reviews)), sum(allowed)) == (1, 1)
    assert open_memory().admin(DANA).verify().ok


def put_format_1(location, tmp_path):
    folder = tmp_path if "://" in location else Path(location)
    folder.mkdir(exist_ok=True)
    unpack(stored("format_1"), folder)
    if "://" not in location:
        return
    source, tables = create_engine(f"sqlite:///{folder}/ledger.sqlite3"), MetaData()
    with (
        source.connect() as old,
        closing(Database(location)) as target,
        target.admin_transaction() as new,
    ):
        config = Config(attributes={"connection": new, "keyring": None})
        config.set_main_option("script_location", str(Path(runner.__file__).parent))
        command.upgrade(config, "1")
        tables.reflect(new)
        for table in tables.sorted_tables:
            rows = [dict(row) for row in old.execute(table.select()).mappings()]
            if rows and table.name != schema.VERSION_TABLE:
                new.execute(table.insert(), rows)
    source.dispose()


@pytest.mark.parametrize("start", ["empty", "format 1"])
def test_processes_that_open_together_migrate_once(open_memory, location, tmp_path, start):
    if start == "format 1":
        put_format_1(location, tmp_path)

    def work(number, step):
        migrations = []
        ledger.migrate = lambda *arguments: migrations.append(runner.migrate(*arguments))
        ledger.create_tables = lambda *arguments: migrations.append(runner.create_tables(*arguments))
        step()
        memory = open_memory()
        memory.conversation(JANE).write(f"From {number}", key="mine")
        return len(migrations), memory.admin(DANA).public_key()

    migrations, signers = zip(*together(4, work), strict=True)
    assert (sum(migrations), len(set(signers))) == (1, 1)
    memory = open_memory()
    chat = memory.conversation(JANE)
    assert len(chat.history(key="mine")) == 4 and memory.admin(DANA).verify().ok
    assert texts(chat.history(key="plan")) == (["Basic plan", "Gold plan"] if start == "format 1" else [])


def test_kill_9_loses_no_acknowledged_write(location):
    outcome = kills.run(location, KEY, kills=8)
    assert (outcome.faults, outcome.acknowledged >= 16) == ([], True)


@on_sqlite
def test_the_kill_check_notices_what_is_missing(memory):
    memory.conversation(kills.WRITER).write("0.0 part 0")
    faults = kills.check(memory, acknowledged=["0.0", "0.1"]).faults
    assert faults == ["an acknowledged write is missing", "a call is half written"]
