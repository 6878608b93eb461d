"""Child processes, forked so that each costs milliseconds."""

import multiprocessing
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

from integrations_tests.support import DANA, JANE

FORKING = multiprocessing.get_context("fork")
# Only a failing test waits this long.
PATIENCE = 60
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("location", ["postgres"], indirect=True)


class Child:
    def __init__(self, work, *arguments):
        self._answers, answer = FORKING.Pipe(duplex=False)

        def run():
            try:
                answer.send((work(*arguments), None))
            except BaseException:  # noqa: BLE001  The parent fails with it.
                answer.send((None, traceback.format_exc()))

        self._process = FORKING.Process(target=run, daemon=True)
        self._process.start()
        answer.close()

    def result(self):
        try:
            assert self._answers.poll(2 * PATIENCE), "The child hangs."
            result, failure = self._answers.recv()
        finally:
            self._process.kill()
            self._process.join()
        assert failure is None, failure
        return result


def together(count, work):
    """`work(number, step)` in each process. `step()` returns when all have called it."""
    barrier = FORKING.Barrier(count, timeout=PATIENCE)

    def run(number):
        try:
            return work(number, barrier.wait)
        except threading.BrokenBarrierError:
            return None  # The process that broke it says why.
        except BaseException:
            barrier.abort()
            raise

    results = [child.result() for child in [Child(run, number) for number in range(count)]]
    assert not barrier.broken
    return results


@contextmanager
def holding_the_lock(memory, principal=JANE):
    """Another thread has the tenant's lock, and commits `held` in the conversation "holder" at the end."""
    holds, done = threading.Event(), threading.Event()

    def hold():
        with memory.conversation(principal, id="holder").state.transaction() as state:
            state.put("held", b"yes")
            holds.set()
            done.wait(2 * PATIENCE)

    holder = threading.Thread(target=hold)
    holder.start()
    try:
        assert holds.wait(PATIENCE)
        yield done.set
    finally:
        done.set()
        holder.join()


def written(memory):
    """The ids that the chain says were written, once it has verified."""
    admin = memory.admin(DANA)
    assert admin.verify().ok
    return [event.body["records"][0] for event in admin.events() if event.operation == "write"]


def python(script, *arguments, under=()):
    """The lines that a new interpreter prints before it exits cleanly."""
    command = [*under, sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
