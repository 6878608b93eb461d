"""governed-memory for the OpenAI Agents SDK."""

try:
    import agents  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This adapter needs an extra. In a clone of governed-memory, run: pip install ".[openai-agents]"'
    ) from error

from openai_agents_governed_memory.hooks import GuardHooks
from openai_agents_governed_memory.session import GovernedSession
from openai_agents_governed_memory.tools import guard_tools

__all__ = ["GovernedSession", "GuardHooks", "guard_tools"]
