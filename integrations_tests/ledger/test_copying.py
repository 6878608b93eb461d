import shutil
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest

from governed_memory import (
    Conflict,
    GovernedMemory,
    InvalidInput,
    MasterKeyError,
    Principal,
    StorageError,
    TamperedError,
)
from governed_memory.ledger import backups, schema
from integrations_tests.support import BOB, DANA, JANE, KEY, hashed_words, texts

OLGA = Principal("olga", tenant="other", roles=["admin"])
in_a_folder = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture
def filled(memory, chat, clock, monkeypatch):
    monkeypatch.setattr(backups, "_BATCH", 2)
    chat.write("Prefers e-mail", key="contact", ref="msg-1", subjects=["jane"])
    chat.purge(chat.write("purged").id)
    chat.search("e-mail")
    chat.write("From the web", key="contact", source="web")
    memory.conversation(OLGA).write("theirs")
    memory.conversation(BOB).write("erased")
    erase(memory, "bob")
    with memory._core.ledger.transaction("acme") as transaction:
        assert transaction.tenant.trim(clock.now + timedelta(days=1), 2) == 2
    return memory


def erase(memory, subject):
    admin = memory.admin(DANA)
    admin.erase(admin.plan_erasure(subject=subject).id, idempotency_key="request-1")


def opened(location):
    return GovernedMemory(location, key=KEY, embedder=hashed_words)


def rows_of(memory):
    with memory._core.ledger.database.read_transaction() as connection:
        rows = {
            name: set(connection.execute(table.select())) for name, table in schema.metadata.tables.items()
        }
    # Each location has its own copy of the erasure log.
    rows["gm_settings"] = {row for row in rows["gm_settings"] if not row.name.startswith("erasure-log/")}
    return rows


def assert_same_and_usable(location, rows):
    with opened(location) as copy:
        assert rows_of(copy) == rows
        assert texts(copy.conversation(JANE).search("e-mail")) == ["Prefers e-mail"]
        copy.conversation(OLGA).write("more")
        assert all(copy.admin(who).verify().ok for who in (DANA, OLGA))


def tables_at(url):
    with psycopg.connect(url) as connection:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return [name for (name,) in connection.execute(query)]


def test_a_backup_is_restored_by_copying_it(filled, tmp_path):
    rows = rows_of(filled)
    copy = filled.backup(tmp_path / "backup")
    assert (copy.location, copy.tenants, copy.events) == (str(tmp_path / "backup"), 2, len(rows["gm_events"]))
    assert [file.name for file in (tmp_path / "backup").iterdir()] == ["ledger.sqlite3"]
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o700
    assert_same_and_usable(shutil.copytree(tmp_path / "backup", tmp_path / "restored"), rows)


def test_a_backup_is_restored_to_postgres_by_moving_it(filled, tmp_path, new_postgres_url):
    filled.backup(tmp_path / "backup")
    with opened(tmp_path / "backup") as backup:
        backup.move(url := new_postgres_url())
    assert_same_and_usable(url, rows_of(filled))


@in_a_folder
def test_a_backup_opens_only_with_its_own_key_and_without_what_was_erased_since(
    open_memory, location, tmp_path
):
    memory = open_memory(key=None)
    chat = memory.conversation(JANE)
    chat.write("secret")
    old = Path(location, "master.key").read_text()
    memory.backup(backup := tmp_path / "backup")
    assert old.strip().encode() not in (backup / "ledger.sqlite3").read_bytes()
    erase(memory, "jane")
    memory.rotate_key()
    for key in (None, Path(location, "master.key").read_text()):
        with pytest.raises(MasterKeyError):
            GovernedMemory(backup, key=key)
    with GovernedMemory(backup, key=old) as restored:
        assert texts(restored.conversation(JANE).list()) == []


def test_a_backup_is_of_one_moment(filled, open_memory, tmp_path, monkeypatch):
    rows, writer, insert = rows_of(filled), open_memory().conversation(JANE), backups.insert
    written = []

    def write_between_batches(table):
        written.append(writer.write(f"during {len(written)}"))
        return insert(table)

    monkeypatch.setattr(backups, "insert", write_between_batches)
    filled.backup(tmp_path / "backup")
    assert len(written) > 10
    assert_same_and_usable(tmp_path / "backup", rows)


@in_a_folder
def test_a_backup_replaces_nothing_and_a_failed_one_leaves_nothing(filled, tmp_path, monkeypatch):
    (place := tmp_path / "backups").mkdir()
    (place / "folder").mkdir()
    (place / "file").write_text("mine")
    (place / "link").symlink_to("nowhere")
    for name in ("folder", "file", "link"):
        with pytest.raises(Conflict, match="replaces nothing"):
            filled.backup(place / name)
    with pytest.raises(StorageError, match="cannot be written"):
        filled.backup(place / "missing" / "backup")
    for path in ("", None, ":memory:", "postgresql://jane:hunter2@127.0.0.1/x"):
        with pytest.raises(InvalidInput, match=r"^A backup goes to a new folder\. Give its path\.$"):
            filled.backup(path)
    monkeypatch.setattr(backups, "insert", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        filled.backup(place / "failed")
    assert sorted(path.name for path in place.iterdir()) == ["file", "folder", "link"]


def test_a_throwaway_key_makes_no_backup(tmp_path):
    with GovernedMemory(":memory:") as memory, pytest.raises(MasterKeyError, match="throwaway"):
        memory.backup(tmp_path / "backup")
    with opened(":memory:") as memory:
        memory.conversation(JANE).write("kept")
        memory.backup(tmp_path / "backup")
    with opened(tmp_path / "backup") as restored:
        assert texts(restored.conversation(JANE).list()) == ["kept"]


@in_a_folder
class TestMovingToPostgres:
    def test_every_row_arrives_and_the_source_is_unchanged(self, filled, new_postgres_url, location):
        rows = rows_of(filled)
        copy = filled.move(url := new_postgres_url().replace("postgres@", "postgres:hunter2@"))
        assert (copy.tenants, copy.events) == (2, len(rows["gm_events"]))
        assert "hunter2" not in copy.location
        assert_same_and_usable(url, rows)
        Path(location, "moved.txt").unlink()
        assert_same_and_usable(location, rows)

    def test_a_target_with_tables_is_refused(self, filled, new_postgres_url):
        with opened(url := new_postgres_url() + "&password=hunter2") as other:
            other.conversation(JANE).write("theirs")
            rows = rows_of(other)
            with pytest.raises(Conflict, match="already has tables") as raised:
                filled.move(url)
            assert "hunter2" not in str(raised.value)
            assert rows_of(other) == rows
            with pytest.raises(InvalidInput, match="on PostgreSQL already"):
                other.move(new_postgres_url())

    @pytest.mark.parametrize(
        "edit",
        [
            "UPDATE gm_events SET body = body || ' ' WHERE tenant = 'other'",
            "DELETE FROM gm_tenants WHERE name = 'other'",
            "UPDATE gm_tenants SET revision = 99 WHERE name = 'other'",
        ],
    )
    def test_a_broken_chain_moves_nothing(self, filled, new_postgres_url, sql, engine, edit):
        sql(edit)
        engine.dispose()
        with pytest.raises(TamperedError, match="tenant 'other' is broken"):
            filled.move(url := new_postgres_url())
        assert tables_at(url) == []

    def test_a_source_that_is_open_elsewhere_is_refused(
        self, filled, location, new_postgres_url, monkeypatch
    ):
        monkeypatch.setattr("governed_memory.ledger.database._BRIEF_WAIT_MS", 1)
        url = new_postgres_url()
        with opened(location) as idle:
            with pytest.raises(Conflict, match="open elsewhere"):
                filled.move(url)
            assert tables_at(url) == []
            idle.conversation(JANE).write("still works")
        assert filled.move(url).tenants == 2

    def test_nobody_writes_during_the_move(self, filled, location, new_postgres_url, monkeypatch):
        monkeypatch.setattr("governed_memory.ledger.database._LOCK_WAIT_SECONDS", 0.01)

        def open_the_source(*_):
            with pytest.raises(StorageError, match="locked"):
                opened(location)
            raise InterruptedError

        monkeypatch.setattr(backups, "_verify", open_the_source)
        with pytest.raises(InterruptedError):
            filled.move(url := new_postgres_url())
        assert tables_at(url) == []
