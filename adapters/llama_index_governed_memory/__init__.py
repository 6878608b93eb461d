"""governed-memory for LlamaIndex."""

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This adapter needs an extra. In a clone of governed-memory, run: pip install ".[llama-index]"'
    ) from error

from llama_index_governed_memory.chat_memory import GovernedChatMemory
from llama_index_governed_memory.retrievers import GovernedRetriever, guard_retriever
from llama_index_governed_memory.tools import guard_tools
from llama_index_governed_memory.vector_store import GovernedVectorStore

__all__ = ["GovernedChatMemory", "GovernedRetriever", "GovernedVectorStore", "guard_retriever", "guard_tools"]
