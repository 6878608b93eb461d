"""All that this adapter uses of LlamaIndex's private parts.

Importing fails on a release that lacks one, since the adapter would otherwise miss text and say nothing.
"""

from collections.abc import Callable
from importlib.metadata import version
from inspect import unwrap
from typing import Any

from llama_index.core.agent.workflow import BaseWorkflowAgent, ToolCallResult
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine

_ENGINE_MEMORY = "_memory"
_AGENT_MEMORY = "memory"
_AGENT_RESULTS = "current_tool_calls"


def _unsupported(missing: str) -> ImportError:
    return ImportError(
        f"llama-index-core {version('llama-index-core')} has no {missing!r}, which governed-memory needs. "
        "Upgrade governed-memory, or install an earlier release of LlamaIndex."
    )


def _require(name: str, user: Callable[..., object]) -> None:
    """Check that `user` still has an attribute or a key of that name in its code."""
    code = unwrap(user).__code__
    if name not in (*code.co_names, *code.co_consts):
        raise _unsupported(name)


try:
    from workflows.runtime.types.results import WaitingForEvent as WaitingForEvent
except ImportError as error:
    raise _unsupported("WaitingForEvent") from error

_require(_ENGINE_MEMORY, SimpleChatEngine.__init__)
_require(_AGENT_MEMORY, BaseWorkflowAgent.aggregate_tool_results)
_require(_AGENT_RESULTS, BaseWorkflowAgent.aggregate_tool_results)


def memory_of_engine(engine: BaseChatEngine) -> object:
    return getattr(engine, _ENGINE_MEMORY, None)


async def memory_of_agent(store: Any) -> Any:
    return await store.get(_AGENT_MEMORY, default=None)


async def results_so_far(store: Any) -> tuple[ToolCallResult, ...]:
    """The results of the running turn's tool calls, also those from before a Context was restored."""
    return tuple(await store.get(_AGENT_RESULTS, default=()))


def is_the_agents_own(result: ToolCallResult) -> bool:
    """Whether it is a hand-off, or the answer to a call of a missing tool. Neither holds outside text."""
    missing = f"Tool {result.tool_name} not found. Please select a tool that is available."
    return result.tool_name == "handoff" or result.tool_output.content == missing
