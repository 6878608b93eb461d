"""A restart, a connection lost during a commit, and a full disk."""

import select
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from governed_memory import GovernedMemory, StorageError
from integrations_tests.faults.support import python, written
from integrations_tests.support import JANE, KEY, hashed_words, texts

pytestmark = pytest.mark.slow


def test_postgres_restarts(own_postgres):
    with GovernedMemory(own_postgres.url, key=KEY, embedder=hashed_words) as memory:
        chat = memory.conversation(JANE, id="ticket")
        before = chat.write("Drinks tea")
        assert texts(chat.search("tea")) == ["Drinks tea"]
        chat.observe("email")
        with pytest.raises(StorageError, match="database failed"), chat.state.transaction() as state:
            state.put("half", b"written")
            own_postgres.stop()
        # Not even a cached search or an unprivileged action is answered without its event.
        for call in (chat.write, chat.search, chat.authorize, chat.observe):
            with pytest.raises(StorageError, match="database failed: connection"):
                call("tea")
        own_postgres.start()
        assert chat.state.get("half") is None
        assert chat.authorize("refund").rule == "action.tainted"

        # While the pool is idle, a restart costs no call.
        own_postgres.stop(), own_postgres.start()
        after = chat.write("Drinks coffee")
        assert written(memory) == [before.id, after.id]


@pytest.fixture
def relay(new_postgres_url):
    """Stands before the test's PostgreSQL. With `cut` set, it drops the connection at the next COMMIT."""
    url = new_postgres_url()
    port, listener = urlsplit(url).port, socket.create_server(("127.0.0.1", 0))
    relay = SimpleNamespace(cut=None, url=url.replace(f":{port}/", f":{listener.getsockname()[1]}/"))

    def carry(client):
        is_asked = False
        with client, socket.create_connection(("127.0.0.1", port)) as server, suppress(ConnectionError):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65_536)):
                    return
                is_asked |= source is client and bool(relay.cut) and b"COMMIT\0" in data
                # The server's answer names the command too.
                if is_asked and b"COMMIT\0" in data and (source is client) == (relay.cut == "the request"):
                    relay.cut = None
                    return
                (server if source is client else client).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        yield relay


@pytest.mark.parametrize(("lost", "stored"), [("the request", []), ("the answer", ["In doubt"])])
def test_a_connection_that_dies_during_commit_leaves_the_outcome_unknown(relay, caplog, lost, stored):
    with GovernedMemory(relay.url, key=KEY, embedder=hashed_words) as memory:
        chat = memory.conversation(JANE)
        relay.cut = lost
        with pytest.raises(StorageError, match="outcome is unknown"):
            chat.write("In doubt")
        assert (texts(chat.list()), len(written(memory))) == (stored, len(stored))
        assert not caplog.text


FULL_DISK = """
import os, resource, sys
from pathlib import Path
import pytest
from governed_memory import GovernedMemory, StorageError
from integrations_tests.faults.support import written
from integrations_tests.support import JANE, hashed_words, texts

folder, is_real = Path(sys.argv[1]), sys.argv[2] == "tmpfs"
memory = GovernedMemory(folder / "memory", embedder=hashed_words)
chat = memory.conversation(JANE)
kept = [chat.write("Drinks tea", key="drink")]
chat.search("tea")
log_size = (folder / "memory/ledger.sqlite3-wal").stat().st_size
if is_real:
    room = os.statvfs(folder)
    (folder / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 20_000))
else:
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log_size + 20_000, limits[1]))

with pytest.raises(StorageError) as failure:
    chat.write_many([{"text": "Drinks rum", "key": "drink"}, *(f"Note {n}" for n in range(100))])
print(failure.value)
# Small calls use up what room is left, and then none is answered without its event.
for call in (chat.search, chat.authorize):
    with pytest.raises(StorageError):
        for _ in range(10):
            call("refund")

(folder / "filler").unlink() if is_real else resource.setrlimit(resource.RLIMIT_FSIZE, limits)
kept.append(chat.write("Has a cat"))
assert written(memory) == [record.id for record in kept]
print(texts(chat.list()))
"""


@pytest.mark.parametrize(("how", "cause"), [("tmpfs", "disk is full"), ("file size limit", "disk I/O error")])
def test_a_full_disk(tmp_path, how, cause):
    under = []
    if how == "tmpfs":
        # Only this one process sees the mount, and it goes with it.
        mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
        under = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(tmp_path)]
        if not shutil.which("unshare") or subprocess.run([*under, "true"], capture_output=True).returncode:
            pytest.skip("This system does not allow a private mount.")
    message, kept = python(FULL_DISK, tmp_path, how, under=under)
    assert cause in message and "unknown" not in message
    assert kept == "['Drinks tea', 'Has a cat']"
