"""governed-memory for LangGraph."""

try:
    import langchain  # noqa: F401
    import langgraph  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This adapter needs an extra. In a clone of governed-memory, run: pip install ".[langgraph]"'
    ) from error

from langgraph_governed_memory.checkpointer import GovernedCheckpointer
from langgraph_governed_memory.graphs import govern
from langgraph_governed_memory.importers import import_checkpoints, import_store
from langgraph_governed_memory.store import GovernedStore, governed_backend

__all__ = [
    "GovernedCheckpointer",
    "GovernedStore",
    "govern",
    "governed_backend",
    "import_checkpoints",
    "import_store",
]
