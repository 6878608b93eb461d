"""With no settings, a memory's files stay private, its backups restorable and its returned writes stored."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

from governed_memory import GovernedMemory, MasterKeyError, StorageError
from governed_memory.cli import main
from integrations_tests.formats.support import stored, unpack
from integrations_tests.support import DANA, JANE, KEY, hashed_words, texts

COMMAND = f"{sys.executable} -m governed_memory.cli"


@pytest.fixture(autouse=True)
def a_users_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(sys.modules["governed_memory"].__file__).parents[1]))
    before = os.umask(0o022)
    yield
    os.umask(before)


def opened(location="memory", **options):
    return GovernedMemory(location, embedder=hashed_words, **options)


def fill(location="memory", **options):
    with opened(location, **options) as memory:
        memory.conversation(JANE).write("kept", key="note")


def held(location, **options):
    with opened(location, **options) as memory:
        return texts(memory.conversation(JANE).list())


def run(*arguments, **environment):
    result = CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def exposed(*files):
    return [file.name for file in files if file.name != ".gitignore" and file.stat().st_mode & 0o077]


def kept_keys():
    return list(Path("home").rglob("*.key"))


def restored(backup, key_file):
    shutil.copytree(backup, "restored")
    shutil.copy(key_file, "restored/master.key")
    return held("restored")


@pytest.mark.parametrize("folder", ["memory", "."])
def test_git_stages_none_of_a_memorys_files(folder):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("*.log")
    Path("app.py").touch()
    Path("app.log").touch()
    with opened(folder) as memory:
        memory.conversation(JANE).write("kept")
        subprocess.run(["git", "add", "."], check=True)
    staged = subprocess.check_output(["git", "ls-files"], text=True).split()
    assert [name for name in staged if not name.endswith(".gitignore")] == ["app.py"]


def test_files_in_a_folder_that_existed_are_private():
    Path("memory").mkdir(0o755)
    with opened() as memory:
        memory.conversation(JANE).write("kept")
        assert Path("memory/ledger.sqlite3-wal").exists()
        assert exposed(*Path("memory").iterdir()) == []


def test_files_of_an_earlier_release_become_private():
    fill()
    with closing(sqlite3.connect("memory/ledger.sqlite3")) as earlier:
        earlier.execute("SELECT * FROM gm_keys").fetchall()
        for file in Path("memory").iterdir():
            file.chmod(0o644)
        assert held("memory") == ["kept"]
        assert exposed(*Path("memory").iterdir()) == []


def test_a_group_that_was_given_the_ledger_keeps_it():
    fill()
    Path("memory/ledger.sqlite3").chmod(0o664)
    held("memory")
    assert Path("memory/ledger.sqlite3").stat().st_mode & 0o777 == 0o660


def test_backups_exports_and_attestations_are_private():
    fill()
    run("backup", "backup")
    run("audit", "export", "chain.jsonl", "--tenant", "acme")
    attest = f"{COMMAND} attest note --user jane --tenant acme --purpose support > note.json"
    subprocess.run(attest, shell=True, check=True)
    assert exposed(Path("backup/ledger.sqlite3"), Path("chain.jsonl"), Path("note.json")) == []


@pytest.mark.parametrize("by", ["library", "command"])
def test_a_backup_outlives_its_folder_and_does_not_open_by_itself(by):
    fill()
    with opened() as memory:
        memory.backup("backup") if by == "library" else run("backup", "backup")
    shutil.rmtree("memory")
    [key_file] = kept_keys()
    assert exposed(key_file, key_file.parent) == []
    with pytest.raises(MasterKeyError, match=f"{key_file.name[:8]}.*{key_file.parent.name}"):
        opened(shutil.copytree("backup", "stolen"))
    assert restored("backup", key_file) == ["kept"]


@pytest.mark.parametrize("new_key", [None, KEY], ids=["made", "stated"])
def test_any_earlier_copy_outlives_a_rotation(new_key):
    fill()
    Path("backup").mkdir()
    shutil.copy("memory/ledger.sqlite3", "backup")
    with opened() as memory:
        memory.rotate_key(new_key)
    [key_file] = kept_keys()
    assert restored("backup", key_file) == ["kept"]


def test_a_key_is_kept_once_and_a_stated_one_never():
    with opened("stated", key=KEY) as memory:
        assert memory.backup("first").key_file is memory.rotate_key(KEY[::-1]).old_key_file is None
    assert kept_keys() == []
    with opened() as memory:
        assert memory.backup("second").key_file == memory.rotate_key().old_key_file
    assert len(kept_keys()) == 1


@pytest.mark.parametrize("data_home", ["a file", "memory"])
def test_with_nowhere_to_keep_the_key_rotation_refuses_and_backup_keeps_it_nearby(data_home, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_ERASURE_LOG", "log")
    fill()
    Path("a file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", data_home)
    key = Path("memory/master.key").read_text()
    with opened() as memory:
        with pytest.raises(MasterKeyError, match="XDG_DATA_HOME"):
            memory.rotate_key()
        key_file = memory.backup("backup").key_file
    assert held("memory", key=key) == ["kept"]
    shutil.rmtree("memory")
    assert restored("backup", key_file) == ["kept"]


def test_the_backup_command_upgrades_neither_the_memory_nor_the_copy():
    Path("memory").mkdir()
    unpack(stored("format_1"), Path("memory"))
    run("backup", "backup", GOVERNED_MEMORY_KEY=KEY)
    dumps = []
    for folder in ("memory", "backup"):
        with closing(sqlite3.connect(f"{folder}/ledger.sqlite3")) as connection:
            assert connection.execute("SELECT * FROM gm_format").fetchall() == [("1",)]
            dumps.append({line for line in connection.iterdump() if line.startswith("INSERT")})
    assert dumps[0] == dumps[1]


@pytest.mark.parametrize("key", [None, KEY], ids=["own key", "stated key"])
@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_bytes(b"")], ids=["gone", "emptied"])
def test_a_lost_ledger_is_not_a_new_memory(key, lose):
    fill(key=key)
    lose(Path("memory/ledger.sqlite3"))
    with pytest.raises(StorageError, match="missing or empty"):
        opened(key=key)


def replace_the_ledger():
    Path(shutil.copy("memory/ledger.sqlite3", "other")).replace("memory/ledger.sqlite3")


@pytest.mark.parametrize(
    "lose",
    [lambda: shutil.rmtree("memory"), replace_the_ledger, Path("memory/ledger.sqlite3-wal").unlink],
    ids=["folder", "ledger", "log"],
)
def test_no_write_returns_once_its_file_is_gone(lose):
    with opened() as memory:
        memory.conversation(JANE).write("first")
        lose()
        with pytest.raises(StorageError, match="removed or replaced"):
            memory.conversation(JANE).write("lost")


def test_a_folder_removed_during_a_transaction_fails_it():
    with (
        opened() as memory,
        pytest.raises(StorageError, match="removed or replaced"),
        memory.conversation(JANE, id="chat").state.transaction(),
    ):
        shutil.rmtree("memory")


@pytest.mark.parametrize(
    "fault",
    ["cat /dev/zero > disk/filler 2> /dev/null", "mount -o remount,ro disk"],
    ids=["full", "read-only"],
)
def test_on_a_failing_disk_the_doctor_says_so_and_a_backup_is_whole(fault):
    Path("disk").mkdir()
    mount = "mount -t tmpfs -o size=4m tmpfs disk"
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", *mount.split()]).returncode:
        pytest.skip("It needs a mount namespace, for a small disk of its own")
    with opened() as memory:
        memory.conversation(JANE).write("only in the log")
        # As a process that was killed leaves it.
        shutil.copytree("memory", "crashed", ignore=shutil.ignore_patterns("*-shm"))
    script = f"""{mount}; cp -r crashed disk/memory; {fault}
        {COMMAND} doctor --memory disk/memory > doctor.txt
        HOME=$PWD/disk {COMMAND} backup backup --memory disk/memory --json > backup.json"""
    result = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    advice = Path("doctor.txt").read_text()
    assert "Restore" not in advice
    assert "full or read-only" in advice
    assert result.returncode == 0, result.stderr
    assert restored("backup", json.loads(Path("backup.json").read_text())["key_file"]) == ["only in the log"]


def remembered_mode():
    with opened() as memory:
        return memory.policy.mode


@pytest.mark.parametrize(
    "command", ["report", "review list", "policy check", "sweep --dry-run", "sweep", "keys create --any-user"]
)
def test_a_one_off_command_leaves_the_remembered_policy(command):
    fill(policy={"sources": {"trusted": ["crm"]}})
    Path("draft.toml").write_text('mode = "monitor"')
    run(*command.split(), "--tenant", "acme", "--policy", "draft.toml")
    run("audit", "list", "--tenant", "acme", GOVERNED_MEMORY_POLICY="draft.toml")
    policy = json.loads(run("policy", "check", "--tenant", "acme", "--json").stdout)["policy"]
    assert (policy["mode"], policy["sources"]["trusted"]) == ("enforce", ["crm"])


@pytest.mark.parametrize("command", ["sweep", "import notes.md --source system --audience tenant"])
def test_a_first_policy_is_remembered_once_the_command_succeeds(command, monkeypatch):
    monkeypatch.setattr("governed_memory.cli.options.load_embedder", lambda _: hashed_words)
    fill()
    Path("first.toml").write_text('mode = "monitor"')
    arguments = [*command.split(), "--policy", "first.toml", "--tenant"]
    # The tenant is mistyped, or the file is missing.
    assert CliRunner().invoke(main, [*arguments, "typo"]).exit_code == 1
    Path("notes.md").write_text("Refunds take five days.")
    run(*arguments, "acme", "--dry-run")
    assert remembered_mode() == "enforce"
    assert "now remembers first.toml" in run(*arguments, "acme").stderr
    assert remembered_mode() == "monitor"


def test_a_server_replaces_the_remembered_policy_and_says_so(monkeypatch):
    monkeypatch.setattr("governed_memory.cli.servers.serve_until_stopped", lambda *_, **__: None)
    fill(policy={"sources": {"trusted": ["crm"]}})
    Path("next.toml").write_text('mode = "monitor"')
    serve = ("serve", "--port", "0", "--policy", "next.toml")
    assert "now remembers next.toml" in run(*serve).stderr
    assert "now remembers" not in run(*serve).stderr
    assert remembered_mode() == "monitor"


def test_the_doctor_finds_a_clock_that_ran_ahead_and_a_command_sets_it_back():
    def status():
        checks = json.loads(run("doctor", "--json").stdout)["checks"]
        return next(each["status"] for each in checks if each["check"] == "ledger.clock")

    fill(clock=lambda: datetime.now(UTC) + timedelta(days=1))
    assert status() == "warning"
    run("accept-clock", "--tenant", "acme", "--json")
    assert status() == "ok"


def test_searching_as_a_user_in_another_case_stores_no_second_person():
    fill()
    result = CliRunner().invoke(main, ["search", "kept", "--tenant", "acme", "--user", "Jane"])
    assert "Did you mean jane?" in result.stderr
    assert json.loads(run("stats", "--tenant", "acme", "--json").stdout)["people"] == 1


def wrapped_keys():
    with closing(sqlite3.connect("memory/ledger.sqlite3")) as connection:
        return {key for (key,) in connection.execute("SELECT wrapped FROM gm_keys")}


def in_the_files(keys):
    # In another process, since closing a file here would drop SQLite's locks.
    files = subprocess.check_output(["cat", *Path("memory").iterdir()])
    return {key for key in keys if key in files}


@pytest.mark.parametrize("destroy", [lambda chat: chat.purge(key="note"), lambda chat: chat.state.clear()])
def test_a_destroyed_key_leaves_sqlites_files(destroy):
    with opened() as memory:
        chat = memory.conversation(JANE, id="chat")
        chat.write("secret", key="note")
        before = wrapped_keys()
        destroy(chat)
        destroyed = before - wrapped_keys()
        assert destroyed
        assert in_the_files(destroyed) == set()


def test_a_destroyed_key_that_a_reader_holds_leaves_with_the_next_call(monkeypatch):
    monkeypatch.setattr("governed_memory.ledger.database._BRIEF_WAIT_MS", 1)
    with opened() as memory, closing(sqlite3.connect("memory/ledger.sqlite3")) as reader:
        chat = memory.conversation(JANE)
        chat.write("secret", key="note")
        before = wrapped_keys()
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM gm_keys").fetchall()
        chat.purge(key="note")
        destroyed = before - wrapped_keys()
        assert in_the_files(destroyed)
        reader.rollback()
        chat.list()
        assert in_the_files(destroyed) == set()


@pytest.mark.parametrize(
    ("given", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")]
)
def test_postgres_commits_are_durable(new_postgres_url, given, used):
    url = f"{new_postgres_url()}%20-csynchronous_commit%3D{given}"
    with opened(url, key=KEY) as memory:
        with memory._core.ledger.database.admin_transaction() as connection:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used
        with memory._core.ledger.transaction("acme") as transaction:
            assert transaction.sql._session.send(("SHOW synchronous_commit", {})) == [[(used,)]]


def test_postgres_passes_over_a_host_that_takes_no_writes(own_postgres, postgres_server, new_postgres_url):
    with psycopg.connect(own_postgres.url, autocommit=True) as standby:
        standby.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
    ports = [psycopg.conninfo.conninfo_to_dict(url)["port"] for url in (own_postgres.url, postgres_server)]
    primary = new_postgres_url()
    hosts = f"host=127.0.0.1,127.0.0.1&port={','.join(ports)}"
    fill(f"postgresql://postgres@/postgres?{hosts}&{primary.partition('?')[2]}", key=KEY)
    assert held(primary, key=KEY) == ["kept"]


def test_a_folder_that_moved_to_postgres_takes_no_more_writes(new_postgres_url):
    fill(key=KEY)
    with opened(key=KEY) as memory:
        memory.move(url := new_postgres_url())
        with pytest.raises(StorageError, match="closed"):
            memory.conversation(JANE).write("left behind")
    with pytest.raises(StorageError, match="was moved to postgresql://"):
        opened(key=KEY)
    with opened(url, key=KEY) as moved:
        assert moved.admin(DANA).verify().ok
