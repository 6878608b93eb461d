import pytest

from governed_memory import GovernedMemory
from integrations_tests.formats.support import NOW, unpack
from integrations_tests.support import KEY, hashed_words


@pytest.fixture
def ledger(request):
    return request.module.LEDGER


@pytest.fixture
def memory(ledger, tmp_path):
    """A copy of the stored memory, as a folder with its key file."""
    unpack(ledger, tmp_path)
    (tmp_path / "master.key").write_text(f"{KEY}\n")
    with GovernedMemory(tmp_path, embedder=hashed_words, clock=lambda: NOW) as opened:
        yield opened
