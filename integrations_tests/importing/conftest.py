from pathlib import Path

import pytest

from governed_memory import GovernedMemory
from integrations_tests.cli.conftest import run, run_json  # noqa: F401
from integrations_tests.support import hashed_words


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """Gives the command line a cheap embedder, and the test a way into the memory that it fills."""
    memories = []

    def open_(location=tmp_path / "memory", **options):
        memories.append(GovernedMemory(location, **options | {"embedder": hashed_words}))
        return memories[-1]

    monkeypatch.setattr("governed_memory.cli.options._TemporaryPolicyMemory", open_)
    yield open_
    for memory in memories:
        memory.close()


@pytest.fixture
def contents():
    return lambda folder: {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
