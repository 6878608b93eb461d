import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import inspect

from governed_memory import FormatError, GovernedMemory, MasterKeyError
from governed_memory.ledger import schema
from governed_memory.ledger.migrations import runner
from integrations_tests.support import DANA, JANE, KEY, texts

in_a_folder = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("x" * 32, "not the one this memory was created with.*key="),
        ("x" * 31, "at least 32.*Make one with"),
        (None, "(no|needs a) master key.*GOVERNED_MEMORY_KEY"),
    ],
    ids=["wrong", "short", "absent"],
)
def test_a_bad_key_is_refused_and_changes_nothing(open_memory, chat, dump, location, key, message):
    chat.write("kept")
    before = dump()
    with pytest.raises(MasterKeyError, match=message):
        open_memory(key=key)
    assert dump() == before
    assert not Path(location, "master.key").exists()


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_postgres_without_a_key_creates_nothing(open_memory, dump):
    with pytest.raises(MasterKeyError, match="PostgreSQL needs a master key: pass key="):
        open_memory(key=None)
    assert dump() == {}


@in_a_folder
def test_a_folder_makes_a_private_key_file_and_never_a_second(open_memory, location):
    open_memory(key=None).conversation(JANE).write("kept")
    file = Path(location, "master.key")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    secret = file.read_text()
    file.unlink()
    with pytest.raises(MasterKeyError, match=r"no master key\. Restore .*master\.key"):
        open_memory(key=None)
    file.mkdir()
    with pytest.raises(MasterKeyError, match=r"master\.key cannot be used: .*pass key="):
        open_memory(key=None)
    assert texts(open_memory(key=secret).conversation(JANE).list()) == ["kept"]


@in_a_folder
def test_a_key_that_an_editor_saved_with_a_bom_and_crlf(open_memory, location):
    open_memory(key=None).conversation(JANE).write("kept")
    file = Path(location, "master.key")
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    for key in (None, file.read_text(encoding="utf-8")):
        assert texts(open_memory(key=key).conversation(JANE).list()) == ["kept"]


def test_the_environment_gives_the_key_unless_an_argument_does(open_memory, location, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_KEY", KEY)
    open_memory(key=None).conversation(JANE).write("kept")
    assert not Path(location, "master.key").exists()
    monkeypatch.setenv("GOVERNED_MEMORY_KEY", "x" * 32)
    assert texts(open_memory(key=KEY.encode()).conversation(JANE).list()) == ["kept"]


def test_a_newer_format_is_refused_and_left_alone(open_memory, memory, sql, dump):
    sql("UPDATE gm_format SET version_num = '99'")
    before = dump()
    with pytest.raises(FormatError, match=r"format '99', from a newer release.*Upgrade"):
        open_memory()
    assert dump() == before


def test_a_migrated_ledger_has_the_schema_of_a_new_one(engine):
    def described(create):
        with engine.connect() as connection:
            connection.exec_driver_sql("SAVEPOINT empty")
            create(connection)
            found = inspect(connection)
            tables = {
                name: (
                    {(each["name"], str(each["type"]), each["nullable"]) for each in found.get_columns(name)},
                    found.get_pk_constraint(name),
                    {
                        (
                            each["name"],
                            *each["column_names"],
                            each["unique"],
                            *each.get("dialect_options", ()),
                        )
                        for each in found.get_indexes(name)
                    },
                    engine.name == "sqlite" and found.get_table_options(name),
                )
                for name in found.get_table_names()
            }
            format = runner.stored_format(connection)
            connection.exec_driver_sql("ROLLBACK TO empty")
            return format, tables

    def migrate_from_format_1(connection):
        runner.create_tables(connection, "1")
        runner.migrate(connection, None)

    if engine.name == "sqlite":
        Path(engine.url.database).parent.mkdir()
    new = described(runner.create_tables)
    assert described(migrate_from_format_1) == new
    assert (new[0], new[1].keys()) == (schema.FORMAT, {*schema.metadata.tables, schema.VERSION_TABLE})


def test_threads_may_create_different_memories_at_once():
    def create(_):
        with GovernedMemory(":memory:") as memory:
            return memory.conversation(JANE).write("kept", index=False).text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(create, range(12))) == ["kept"] * 12


@pytest.mark.slow
def test_processes_and_threads_that_start_together_keep_one_chain(open_memory, location):
    key = KEY if "://" in location else None
    script = f"""
import os
from concurrent.futures import ThreadPoolExecutor
from governed_memory import GovernedMemory
from integrations_tests.support import JANE, hashed_words
print(flush=True), input()
with GovernedMemory({location!r}, key={key!r}, embedder=hashed_words) as memory:
    def work(n):
        chat = memory.conversation(JANE, id="shared")
        chat.write(f"{{os.getpid()}} {{n}}", key="contested")
        chat.search("anything")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
"""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    workers = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda worker: worker.communicate(b"\n", timeout=120), workers))
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    memory = open_memory(key=key)
    operations = [event.operation for event in memory.admin(DANA).events()]
    assert (operations.count("write"), operations.count("search")) == (36, 36)
    assert memory.admin(DANA).verify().ok
    versions = memory.conversation(JANE).history(key="contested")
    assert [record.version for record in versions] == list(range(1, 37))
