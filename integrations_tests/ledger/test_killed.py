"""kill -9 before and after each thing that creating, rotating and copying do to a file or a table."""

import itertools
import multiprocessing
import os
import secrets
import signal
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy.engine.default import DefaultDialect

from governed_memory import GovernedMemory, MasterKeyError
from governed_memory.cli import main
from governed_memory.ledger import maintenance
from governed_memory.ledger.database import Database
from governed_memory.ledger.sql import Sql
from integrations_tests.support import DANA, JANE, KEY, hashed_words, texts

pytestmark = pytest.mark.slow
STEPS = [
    (os, "fsync"),
    (Path, "replace"),
    (Path, "rename"),
    (Path, "unlink"),
    (Sql, "run"),
    (DefaultDialect, "do_commit"),
    (Database, "checkpoint"),
]


def was_killed(work, step):
    """Runs `work` in a child process that dies at that step. False if it has fewer steps."""
    steps = itertools.count()

    def die_if_due():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def deadly(function):
        def call(*arguments, **options):
            die_if_due()
            result = function(*arguments, **options)
            die_if_due()
            return result

        return call

    def child():
        for owner, name in STEPS:
            setattr(owner, name, deadly(getattr(owner, name)))
        work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def command(*arguments, **environment):
    def run():
        result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return run


def fill(location, key):
    with GovernedMemory(location, key=key, embedder=hashed_words) as memory:
        memory.conversation(JANE).write_many(["one", "two", "three"])


def rotations_in_whole(location, key):
    with GovernedMemory(location, key=key) as memory:
        assert sorted(texts(memory.conversation(JANE, id="check").list())) == ["one", "three", "two"]
        assert memory.admin(DANA).verify().ok
        return sum(event.operation == "rotate_key" for event in memory.admin(DANA).events())


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(maintenance, "_KEYS", maintenance._KEYS.limit(4))


def key_files(folder):
    return sorted(path.name for path in folder.glob("master*"))


@pytest.mark.parametrize("look_first", [True, False], ids=["opened between", "retried at once"])
def test_rotating_the_key_file(tmp_path, look_first):
    fill(tmp_path, None)
    rotate, file = command("rotate-key", "--memory", tmp_path), tmp_path / "master.key"
    for step in itertools.count():
        old = file.read_text()
        if not was_killed(rotate, step):
            break
        if look_first:
            rotations_in_whole(tmp_path, None)
        rotate()
        assert key_files(tmp_path) == ["master.key"]
        rotations_in_whole(tmp_path, file.read_text())
        with pytest.raises(MasterKeyError, match="was rotated"):
            GovernedMemory(tmp_path, key=old)
    assert step > 20


def test_a_live_process_that_rotates_next_keeps_the_waiting_key(tmp_path, monkeypatch):
    fill(tmp_path, None)
    with GovernedMemory(tmp_path) as live, GovernedMemory(tmp_path) as first, monkeypatch.context() as patch:
        patch.setattr(maintenance, "_tidy_key_file", lambda _: None)
        first.rotate_key()
        patch.setattr(DefaultDialect, "do_commit", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            live.rotate_key()
    assert rotations_in_whole(tmp_path, None) == 1


def test_rotating_a_stated_key(location):
    fill(location, old := KEY)
    for step in itertools.count():
        new = secrets.token_urlsafe(32)
        rotate = command(
            "rotate-key", "--memory", location, "--new-key-env", "NEW", GOVERNED_MEMORY_KEY=old, NEW=new
        )
        if not was_killed(rotate, step):
            break
        assert rotations_in_whole(location, [new, old].copy) in (step, step + 1)
        rotate()
        assert rotations_in_whole(location, new) == step + 1
        old = new
    assert step > 10


def test_rotating_from_the_key_file_to_a_stated_key(tmp_path):
    for step in itertools.count():
        fill(folder := tmp_path / str(step), None)
        rotate = command("rotate-key", "--memory", folder, "--new-key-env", "NEW", NEW=KEY)
        if not was_killed(rotate, step):
            break
        rotate()
        assert (rotations_in_whole(folder, KEY), key_files(folder)) == (1, [])
    assert step > 10


def test_creating_a_memory(tmp_path):
    for step in itertools.count():
        folder = tmp_path / str(step)
        if not was_killed(lambda folder=folder: GovernedMemory(folder), step):
            break
        fill(folder, None)
        assert (rotations_in_whole(folder, None), key_files(folder)) == (0, ["master.key"])
    assert step > 10


def test_backing_up(tmp_path):
    fill(tmp_path / "memory", KEY)
    whole = set()
    for step in itertools.count():
        copy = tmp_path / str(step)
        if not was_killed(
            command("backup", copy, "--memory", tmp_path / "memory", GOVERNED_MEMORY_KEY=KEY), step
        ):
            break
        whole.add(copy.exists())
        if copy.exists():
            rotations_in_whole(copy, KEY)
    assert whole == {False, True}
