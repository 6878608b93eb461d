"""Back up, erase, restore: what was destroyed stays gone."""

import json
import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from governed_memory import Conflict, GovernedMemory, InvalidInput, StorageError, TamperedError, restore
from governed_memory.importing import IncomingConversation, IncomingRecord, import_items
from governed_memory.ledger.erasure_files import LogCopy
from integrations_tests.cli.conftest import run, run_json  # noqa: F401
from integrations_tests.support import BOB, DANA, JANE, KEY, hashed_words, texts

only_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_ERASURE_LOG", str(tmp_path / "logs"))
    return tmp_path / "logs"


@pytest.fixture
def backup(memory, tmp_path):
    memory.conversation(JANE, id="ticket-1").write("Allergic to peanuts", source="user")
    memory.conversation(BOB).write("Prefers the phone", key="contact", source="user")
    return Path(memory.backup(tmp_path / "backup").location)


@pytest.fixture
def target(location, tmp_path, request):
    return request.getfixturevalue("new_postgres_url")() if "://" in location else tmp_path / "restored"


def erase(memory, user="jane"):
    admin = memory.admin(DANA)
    plan = admin.plan_erasure(subject=user)
    return admin.erase(plan.id, idempotency_key=plan.id)


def held(location, key=KEY):
    with GovernedMemory(location, key=key, embedder=hashed_words) as memory:
        assert memory.admin(DANA).verify().ok
        return [text for who in (JANE, BOB) for text in texts(memory.conversation(who).list())]


def test_an_erased_person_is_still_gone(memory, backup, target):
    assert erase(memory).complete
    done = restore(backup, target, key=KEY)
    assert (done.tenants, done.people, done.records, done.conversations, done.gaps) == (1, 1, 1, 1, ())
    with GovernedMemory(target, key=KEY) as restored:
        admin = restored.admin(DANA)
        assert admin.export("jane")["nothing_found"]
        assert [event.body["erasure_log"] for event in admin.events() if event.operation == "restore"] == [
            "replayed"
        ]
    assert held(target) == ["Prefers the phone"]


def test_so_are_a_purged_record_and_a_cleared_conversation(memory, chat, backup, target, tmp_path):
    with chat.state.transaction() as state:
        state.put_many({"note": b"peanuts"})
    memory.backup(tmp_path / "later")
    memory.conversation(BOB).purge(key="contact", source="user")
    chat.state.clear()
    restore(tmp_path / "later", target, key=KEY)
    assert held(target) == ["Allergic to peanuts"]
    with (
        GovernedMemory(target, key=KEY) as restored,
        restored.conversation(JANE, id="ticket-1").state.transaction() as state,
    ):
        assert not state.get_many(["note"])


def test_someone_who_came_back_keeps_what_they_stored_since(memory, backup, target, tmp_path):
    erase(memory)
    memory.conversation(JANE).write("Likes tea", source="user")
    restore(memory.backup(tmp_path / "later").location, target, key=KEY)
    assert held(target) == ["Likes tea", "Prefers the phone"]


@only_sqlite
def test_a_second_restore_knows_the_erasures_of_both_lives(memory, backup, target, tmp_path):
    erase(memory)
    restore(backup, target, key=KEY)
    with GovernedMemory(target, key=KEY) as restored:
        erase(restored, "bob")
    assert restore(backup, tmp_path / "again", key=KEY).people == 2
    assert held(tmp_path / "again") == []


@only_sqlite
def test_the_log_holds_no_name_or_text(memory, backup, logs):
    erase(memory)
    files = list(logs.rglob("*.json*"))
    written = "".join(file.read_text() for file in files).lower()
    assert len(files) == 3 and not any(file.stat().st_mode & 0o077 for file in files)
    assert not any(word in written for word in ('jane"', "peanuts", '"acme', "ticket-1"))


def remove(copy):
    shutil.rmtree(copy)


def cut_short(copy):
    os.truncate(copy / "entries.jsonl", 10)


def change_a_line(copy):
    (copy / "entries.jsonl").write_text((copy / "entries.jsonl").read_text().replace("p_", "q_"))


def forget_the_people(copy):
    (copy / "people.json").unlink()


def empty_the_head(copy):
    head = json.loads((copy / "head.json").read_text())
    (copy / "head.json").write_text(json.dumps(head | {"entries": 0, "size": 0, "hash": ""}))


@only_sqlite
@pytest.mark.parametrize(
    ("damage", "people"),
    [(remove, 0), (cut_short, 0), (change_a_line, 0), (forget_the_people, 1), (empty_the_head, 1)],
)
def test_it_refuses_without_a_sound_log_unless_that_is_lost(memory, backup, target, logs, damage, people):
    erase(memory)
    memory.close()
    damage(next(logs.iterdir()))
    with pytest.raises((StorageError, TamperedError), match="--erasure-log-lost"):
        restore(backup, target, key=KEY)
    assert not (target / "ledger.sqlite3").exists()
    done = restore(backup, target, key=KEY, erasure_log_lost=True)
    assert done.gaps and done.people == people


@only_sqlite
def test_a_log_from_before_the_backup_is_refused(memory, backup, target, logs, tmp_path):
    shutil.copytree(logs, tmp_path / "old")
    erase(memory)
    with pytest.raises(StorageError, match="old copy"):
        restore(memory.backup(tmp_path / "later").location, target, key=KEY, erasure_logs=tmp_path / "old")


@only_sqlite
def test_a_log_saved_with_other_line_ends_is_the_same_log(memory, backup, target, logs):
    erase(memory)
    for file in logs.rglob("*.json*"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert restore(backup, target, key=KEY).people == 1


def test_the_copy_of_every_host_is_needed(memory, open_memory, target, logs, tmp_path, monkeypatch):
    memory.conversation(JANE).write("Allergic to peanuts", source="user")
    monkeypatch.setenv("GOVERNED_MEMORY_ERASURE_LOG", str(tmp_path / "elsewhere"))
    other = open_memory()
    backup = memory.backup(tmp_path / "backup").location
    erase(other)
    with pytest.raises(StorageError, match="elsewhere, is missing"):
        restore(backup, target, key=KEY, erasure_logs=logs)
    assert restore(backup, target, key=KEY, erasure_logs=[logs, tmp_path / "elsewhere"]).people == 1


@only_sqlite
def test_a_backup_that_is_opened_by_hand_replays_the_log_or_refuses(memory, backup, logs, tmp_path):
    erase(memory)
    assert held(shutil.copytree(backup, tmp_path / "copied")) == ["Prefers the phone"]
    shutil.rmtree(logs)
    with pytest.raises(StorageError, match="no erasure log"):
        held(backup)


@only_sqlite
def test_a_snapshot_that_is_put_back_is_caught_up_as_it_opens(
    memory, open_memory, backup, location, tmp_path
):
    memory.close()
    shutil.copytree(location, tmp_path / "snapshot")
    with open_memory() as later:
        erase(later)
    shutil.rmtree(location)
    shutil.copytree(tmp_path / "snapshot", location)
    assert held(location) == ["Prefers the phone"]


@only_sqlite
def test_a_snapshot_somewhere_else_is_caught_up_by_a_restore_with_no_backup(
    memory, open_memory, backup, location, target
):
    memory.close()
    shutil.copytree(location, target)
    erase(open_memory())
    assert restore(None, target, key=KEY).people == 1
    assert held(target) == ["Prefers the phone"]


def test_a_failure_after_the_copy_was_written_loses_and_repeats_nothing(
    memory, backup, target, logs, monkeypatch
):
    append = LogCopy.append

    def fail_afterwards(*arguments):
        append(*arguments)
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as failing:
        failing.setattr(LogCopy, "append", fail_afterwards)
        memory.conversation(BOB).purge(key="contact", source="user")
    assert erase(memory).complete
    lines = next(logs.rglob("entries.jsonl")).read_text().splitlines()
    assert len(lines) == len(set(lines)) == 2
    restore(backup, target, key=KEY)
    assert held(target) == []


@only_sqlite
def test_an_erasure_is_incomplete_until_the_log_has_it(memory, admin, backup, logs):
    shutil.rmtree(logs)
    logs.touch()
    receipt = erase(memory)
    assert not receipt.complete and "GOVERNED_MEMORY_ERASURE_LOG" in receipt.steps[0].detail
    logs.unlink()
    assert admin.erase(receipt.plan, idempotency_key=receipt.plan).complete


def test_purges_side_by_side_all_reach_the_log(memory, open_memory, target, tmp_path, caplog):
    people = [replace(JANE, tenant=tenant) for tenant in "abcd"]
    for who in people:
        for key in "123":
            memory.conversation(who).write("Likes tea", key=key, source="user")
    backup = memory.backup(tmp_path / "backup").location

    def purge_all(process, who):
        return all(process.conversation(who).purge(key=key, source="user") for key in "123")

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(purge_all, [memory, open_memory()] * 2, people))
    assert restore(backup, target, key=KEY).records == 12 and not caplog.records


def test_what_a_crash_left_uncopied_goes_with_the_next_open(memory, open_memory, backup, target, monkeypatch):
    with monkeypatch.context() as dying, pytest.raises(SystemExit):
        dying.setattr(LogCopy, "append", lambda *_: sys.exit())
        memory.conversation(BOB).purge(key="contact", source="user")
    open_memory()
    assert restore(backup, target, key=KEY).records == 1


@only_sqlite
def test_a_backup_that_does_not_verify_is_not_put_in_place(backup, target):
    with closing(sqlite3.connect(backup / "ledger.sqlite3")) as ledger, ledger:
        ledger.execute("DELETE FROM gm_events WHERE seq = 2")
    with pytest.raises(TamperedError, match="does not verify"):
        restore(backup, target, key=KEY)
    assert not (target / "ledger.sqlite3").exists()


def test_a_restore_replaces_nothing(memory, backup, location, tmp_path):
    with pytest.raises(Conflict, match="not empty"):
        restore(backup, location, key=KEY)
    with pytest.raises(InvalidInput, match="no ledger"):
        restore(tmp_path / "misspelt", tmp_path / "new", key=KEY)


def test_the_commands_survive_the_loss_of_the_folder_and_its_key(run, run_json, logs):  # noqa: F811
    with GovernedMemory("memory", embedder=hashed_words) as memory:
        for who in (JANE, BOB):
            memory.conversation(who).write(f"Of {who.user}", source="user")
        run("backup monday")
        erase(memory)
    shutil.rmtree("memory")
    logs.rename("kept")
    assert "--erasure-log-lost" in run("restore monday", exit_code=1).stderr
    assert "destroyed 1 user, 1 record" in run("restore monday --erasure-log kept").stdout
    assert held("memory", key=None) == ["Of bob"]


def test_the_doctor_finds_a_damaged_or_missing_log_before_it_is_needed(run_json, logs):  # noqa: F811
    def status(**expected):
        return {each["check"]: each["status"] for each in run_json("doctor", **expected)["checks"]}[
            "ledger.log"
        ]

    with GovernedMemory("memory") as memory:
        memory.conversation(JANE, id="ticket-1")
        erase(memory)
    assert status() == "ok"
    change_a_line(next(logs.iterdir()))
    assert status(exit_code=1) == "failed"
    remove(logs)
    assert status() == "warning"


def rows(namespace):
    people = [("jane", []), ("bob", ["jane"]), ("bob", [])]
    for n, (user, subjects) in enumerate(people):
        write = {"text": f"Row {n}", "namespace": [namespace], "subjects": subjects}
        yield IncomingRecord(where=str(n), user=user, write=write, origin="dump")
    yield IncomingConversation(
        where="3",
        user="jane",
        id=namespace,
        fingerprint="1",
        outline="1",
        read_outline=lambda state: "1" if state.get_many(["a"]) else None,
        store=lambda state: state.put_many({"a": b"text"}),
    )


def test_an_erased_persons_rows_stay_out_of_any_import_also_after_a_restore(memory, backup, target):
    options = {"source": "user", "tenant": "acme"}
    erase(memory)
    restore(backup, target, key=KEY)
    with GovernedMemory(target, key=KEY, embedder=hashed_words) as restored:
        for namespace in ("old", "new"):
            result = import_items(rows(namespace), restored, **options)
            assert (result.erased, result.stored, result.total) == (3, 1, 4)
        assert restored.admin(DANA).export("jane")["nothing_found"]
        assert import_items(rows("new"), restored, source="user", tenant="globex").stored == 4
        assert import_items(rows("new"), restored, restore=True, **options).stored == 3


@only_sqlite
def test_erasing_some_of_a_persons_records_stops_no_import(memory, admin, backup):
    admin.erase(admin.plan_erasure(subject="jane", query="peanuts").id, idempotency_key="1")
    assert import_items(rows("new"), memory, source="user", tenant="acme").stored == 4


@only_sqlite
def test_someone_who_came_and_was_erased_after_the_backup_stays_out_too(memory, target, tmp_path):
    backup = memory.backup(tmp_path / "backup").location
    memory.conversation(JANE).write("Likes tea", source="user")
    erase(memory)
    restore(backup, target, key=KEY)
    with GovernedMemory(target, key=KEY, embedder=hashed_words) as restored:
        assert import_items(rows("new"), restored, source="user", tenant="acme").erased == 3
