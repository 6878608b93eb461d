from pathlib import Path

import psycopg
import pytest

from governed_memory import GovernedMemory
from integrations_tests.support import JANE, KEY, hashed_words, texts


@pytest.fixture
def folder(run):
    with GovernedMemory("memory", embedder=hashed_words) as memory:
        memory.conversation(JANE).write("kept")
    return Path("memory")


def held(location, key=None):
    with GovernedMemory(location, key=key) as memory:
        return texts(memory.conversation(JANE).list())


def test_rotate_key_replaces_the_key_file(run, run_json, folder):
    old = (folder / "master.key").read_text()
    rotation = run_json("rotate-key")
    assert Path(rotation.pop("old_key_file")).read_text() == old
    assert rotation == {"keys": 5, "purged": True}
    output = run("rotate-key").output
    assert "5 keys rewrapped" in output
    assert (folder / "master.key").read_text().strip() not in output + old
    assert held(folder) == ["kept"]


@pytest.mark.parametrize("saved", [KEY, f"\ufeff{KEY}\r\n", f"\n {KEY}\n\n"])
def test_a_new_key_file_as_people_save_it(run, folder, saved):
    Path("new").write_bytes(saved.encode())
    run("rotate-key --new-key-file new")
    assert "already" in run("rotate-key --new-key-file new").stdout
    assert held(folder, KEY) == ["kept"]


@pytest.mark.parametrize(
    ("options", "saved", "message"),
    [
        (f"--new-key-env '{KEY}'", b"", "is not set"),
        (f"--new-key-file '{KEY}'", b"", "cannot be read"),
        ("--new-key-file new", b"", "at least 32"),
        ("--new-key-file new", KEY.encode("utf-16"), "not UTF-8"),
        ("--new-key-file new", f"# the key\n{KEY}".encode(), "one line"),
        ("--new-key-file new", b"x" * 5_000, "only the key"),
    ],
    ids=["variable", "path", "empty", "utf-16", "two lines", "long"],
)
def test_a_bad_new_key_is_refused_and_not_shown(run, folder, options, saved, message):
    Path("new").write_bytes(saved)
    error = run(f"rotate-key {options}", exit_code=1).stderr
    assert message in error
    assert KEY not in error
    assert held(folder) == ["kept"]


def test_backup(run, run_json, folder):
    copy = run_json("backup copy")
    assert Path(copy.pop("key_file")).read_text() == (folder / "master.key").read_text()
    assert copy == {"location": str(Path("copy").absolute()), "tenants": 1, "events": 1}
    assert "replaces nothing" in run("backup copy", exit_code=1).stderr
    assert "1 tenant and 1 event backed up" in run("backup second").stdout
    assert held("copy", (folder / "master.key").read_text()) == ["kept"]


def test_move_to_postgres(run, folder, new_postgres_url):
    url = new_postgres_url().replace("postgres@", "postgres:hunter2@")
    outputs = [
        run(f"move {url.replace('hunter2', 'x@hunter2')}", exit_code=1).output,
        run(f"move {url.replace('/postgres?', '/missing?')}", exit_code=1).output,
        run("move 'password=hunter2 dbname=x'", exit_code=1).output,
        run(f"move {url}").output,
        run(f"move {url}", exit_code=1).output,
    ]
    assert "1 tenant and 1 event moved" in outputs[3]
    assert "hunter2" not in "".join(outputs)
    assert held(url, (folder / "master.key").read_text()) == ["kept"]


@pytest.mark.parametrize("command", ["audit verify", "search x --user jane", "rotate-key", "backup copy"])
def test_an_empty_postgres_database_is_no_memory(run, new_postgres_url, command):
    url = new_postgres_url().replace("postgres@", "postgres:hunter2@")
    error = run(f"{command} --memory {url}", exit_code=1, env={"GOVERNED_MEMORY_KEY": KEY}).stderr
    assert "There is no memory at postgresql://postgres@127.0.0.1" in error
    with psycopg.connect(url) as connection:
        assert (
            connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = current_schema()").fetchall() == []
        )
