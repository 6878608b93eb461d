"""The ledger on PostgreSQL and the index on `chroma run`, together."""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from chromadb.api.models.Collection import Collection

from governed_memory.index import chroma
from integrations_tests.faults.support import on_postgres, together, written
from integrations_tests.support import DANA, JANE, texts

pytestmark = [pytest.mark.slow, on_postgres]
VECTORS = np.random.default_rng(0).standard_normal((400, 64))


class Server:
    def __init__(self, folder, port):
        self.data, self._port, self.url = folder / "chroma", port, f"http://127.0.0.1:{port}"

    def start(self):
        options = ["--host", "127.0.0.1", "--port", str(self._port), "--path", self.data]
        command = [Path(sys.executable).with_name("chroma"), "run", *options]
        self._process = subprocess.Popen(command, cwd=self.data.parent, stdout=subprocess.DEVNULL)
        with httpx.Client(trust_env=False) as client:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    return client.get(f"{self.url}/api/v2/heartbeat")
                time.sleep(0.1)
        pytest.fail("The Chroma server did not start.")

    def stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def server(tmp_path, free_port):
    server = Server(tmp_path, free_port())
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def answers(monkeypatch):
    """The collection behind each query that Chroma answered."""
    answered, query = [], Collection.query
    monkeypatch.setattr(
        Collection, "query", lambda self, **asked: (query(self, **asked), answered.append(self))[0]
    )
    monkeypatch.setattr(chroma, "_RETRY_SECONDS", 0)
    return answered


def write(memory, numbers, keys=None):
    pairs = zip(numbers, keys or numbers, strict=True)
    items = [{"text": f"{n}", "key": f"{key}", "vector": VECTORS[n]} for n, key in pairs]
    return memory.conversation(JANE).write_many(items)


def finds(memory, number):
    return texts(memory.conversation(JANE).search(vector=VECTORS[number], k=1)) == [f"{number}"]


def catches_up(memory, answers, number):
    """By searching alone, and with the right answer all the while."""
    for _ in range(3):
        answers.clear()
        assert finds(memory, number)
        memory._core.index._mirror.wait()
    return bool(answers)


def test_two_processes_share_the_ledger_and_the_index(open_memory, server, answers):
    memory = open_memory(chroma=server.url, exact_below=0)
    write(memory, range(100))
    assert catches_up(memory, answers, 7)

    def work(number, step):
        # One goes on with what it inherited, and one opens its own.
        mine = open_memory(chroma=server.url, exact_below=0) if number else memory
        own, other = (100, 200) if number else (200, 100)
        step()
        for start in range(own, own + 100, 25):
            records = write(mine, range(start, start + 25))
            assert finds(mine, start)
        step()
        assert catches_up(mine, answers, other + 99)
        step()
        mine.admin(DANA).quarantine(records[-1].id)
        step()
        assert not finds(mine, other + 99)
        return answers[-1].count()

    assert together(2, work) == [300, 300]
    assert len(written(memory)) == 300


def test_a_server_that_is_stopped_stale_or_emptied(open_memory, server, answers, tmp_path):
    searcher, writer = (open_memory(chroma=server.url, exact_below=0) for _ in range(2))
    write(writer, range(200))
    assert catches_up(searcher, answers, 7)
    server.stop()
    assert not catches_up(searcher, answers, 7)
    older = shutil.copytree(server.data, tmp_path / "older")

    def restart(data):
        server.stop()
        shutil.rmtree(server.data)
        if data:
            shutil.copytree(data, server.data)
        server.start()

    # New versions of old keys, so that the older copy has as many vectors as it should.
    server.start()
    write(writer, range(200, 250), keys=range(50))
    assert catches_up(writer, answers, 210) and catches_up(searcher, answers, 210)

    restart(older)
    assert catches_up(searcher, answers, 210)

    # A write comes first this time, and must not make the copy look current.
    restart(older)
    write(writer, [250])
    writer.warm(JANE)
    assert catches_up(writer, answers, 210) and catches_up(searcher, answers, 220)

    restart(None)
    assert catches_up(searcher, answers, 230)
    assert answers[-1].count() == 201
