import pytest

from integrations_tests.support import JANE
from llama_index_governed_memory import GovernedChatMemory


@pytest.fixture
def location(tmp_path):
    """The adapter does not know which database is behind the memory."""
    return str(tmp_path / "memory")


@pytest.fixture
def session(memory):
    def open_(session_id="ticket-1", principal=JANE, **options):
        return GovernedChatMemory.from_defaults(
            memory=memory, session_id=session_id, principal=principal, **options
        )

    return open_
