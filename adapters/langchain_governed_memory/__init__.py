"""governed-memory for LangChain."""

try:
    import langchain  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This adapter needs an extra. In a clone of governed-memory, run: pip install ".[langchain]"'
    ) from error

from langchain_governed_memory.byte_store import GovernedByteStore
from langchain_governed_memory.callback import GuardCallback
from langchain_governed_memory.chat_history import GovernedChatHistory
from langchain_governed_memory.middleware import GuardMiddleware
from langchain_governed_memory.principals import principal_from
from langchain_governed_memory.retrievers import GovernedRetriever, guard_retriever
from langchain_governed_memory.vector_store import GovernedVectorStore, import_chroma

__all__ = [
    "GovernedByteStore",
    "GovernedChatHistory",
    "GovernedRetriever",
    "GovernedVectorStore",
    "GuardCallback",
    "GuardMiddleware",
    "guard_retriever",
    "import_chroma",
    "principal_from",
]
