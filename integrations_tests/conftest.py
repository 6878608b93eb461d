import asyncio
import gc
import inspect
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from hypothesis import settings
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from governed_memory import GovernedMemory
from governed_memory.index.embedders import Embedder
from governed_memory.ledger.database import Database
from integrations_tests.support import DANA, JANE, KEY, Clock, hashed_words

os.environ.update(
    ANONYMIZED_TELEMETRY="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    MEM0_TELEMETRY="False",
)
# Importing mem0 writes a file there.
_mem0_home = tempfile.TemporaryDirectory()
os.environ["MEM0_DIR"] = _mem0_home.name
# Backups and rotations keep keys there.
_data_home = tempfile.TemporaryDirectory()
os.environ["XDG_DATA_HOME"] = _data_home.name
for name in [name for name in os.environ if name.startswith("VAULT_")]:
    del os.environ[name]
for name in ("KEY", "VAULT_KEY", "POLICY", "ERASURE_LOG", "HEAD_FILE"):
    os.environ.pop(f"GOVERNED_MEMORY_{name}", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The frameworks leave a million objects, which every full collection would otherwise walk.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def program():
    """Finds a program on PATH. Without it the test skips, or fails in CI, where `.ci/run` installs it."""
    return lambda name: shutil.which(name) or _missing(f"{name} is not on PATH")


@contextmanager
def _postgres(port):
    """A throwaway PostgreSQL on loopback: its `url`, and `stop` and `start`. Stopping is a crash."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    if not initdb:
        _missing("PostgreSQL's server is not installed (on Debian: apt-get install postgresql)")
    programs = Path(initdb).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        options = f"-c listen_addresses=127.0.0.1 -p {port} -k {folder} -c fsync=off"
        server = SimpleNamespace(
            url=f"postgresql://postgres@127.0.0.1:{port}/postgres",
            start=partial(run, "pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, "start"),
            stop=partial(run, "pg_ctl", "-w", "-m", "immediate", "stop"),
        )
        server.start()
        yield server
        if Path(folder, "data/postmaster.pid").exists():
            server.stop()


@pytest.fixture(scope="session")
def postgres_server(free_port):
    with _postgres(free_port()) as server:
        yield server.url


@pytest.fixture
def own_postgres(free_port):
    """For a test that stops it."""
    with _postgres(free_port()) as server:
        yield server


@pytest.fixture
def blocked_loops(monkeypatch):
    """Fails a test in which a library's coroutine reaches the ledger or the embedder on the loop."""
    culprits = []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            frame = inspect.currentframe() if asyncio._get_running_loop() else None
            while frame and not frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
                frame = frame.f_back
            # A test's own coroutine may make sync calls.
            if frame and "integrations_tests" not in frame.f_code.co_filename:
                culprits.append(f"{frame.f_code.co_filename}:{frame.f_lineno} {frame.f_code.co_qualname}")
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, watched)

    watch(Database, "calling")
    watch(Embedder, "_call")
    yield culprits
    assert not culprits, f"The event loop was blocked by {sorted(set(culprits))}"


@pytest.fixture
def new_postgres_url(postgres_server):
    """Each call gives an empty schema, which is much quicker to make than a database."""

    def create():
        schema = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_server, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{postgres_server}?options=-csearch_path%3D{schema}"

    return create


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("new_postgres_url")()
    return str(tmp_path / "memory")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def spans():
    exporter = InMemorySpanExporter()
    exporter.provider = TracerProvider(shutdown_on_exit=False)
    exporter.provider.add_span_processor(SimpleSpanProcessor(exporter))
    return exporter


@pytest.fixture
def open_memory(location, clock):
    """Opens the same memory on each call, as another process or a restart would."""
    opened = []

    def open_(policy=None, **options):
        defaults = {"embedder": hashed_words, "key": KEY, "clock": clock}
        opened.append(GovernedMemory(location, policy=policy, **defaults | options))
        return opened[-1]

    yield open_
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def chat(memory):
    return memory.conversation(JANE, id="ticket-1")


@pytest.fixture
def admin(memory):
    return memory.admin(DANA)
