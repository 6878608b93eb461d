"""What the middleware and the callback both do: put one tool call, or one model reply, to the gates."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from governed_memory import Decision, GovernedMemory, ParallelCalls, PrincipalSource, Verdict
from langchain_governed_memory.guard.approvals import await_review
from langchain_governed_memory.runs import marker_of, site_of

ADAPTER = "guard"
_PROVIDER_SUFFIXES = ("_tool_result", "_call")
_CLIENT_CALLS = frozenset(
    {"function_call", "tool_call", "invalid_tool_call", "custom_tool_call", "computer_call"}
)


@dataclass(frozen=True)
class ToolGuard:
    memory: GovernedMemory
    principal: PrincipalSource | None

    def decide(
        self, config: RunnableConfig, name: str, arguments: Mapping[str, Any], *, parallel: bool
    ) -> Decision:
        """A hold pauses the graph if it can be resumed. `parallel`: the call was chosen before this step."""
        conversation = partial(
            self.memory.current_conversation, self.principal, site=site_of(config), adapter=ADAPTER
        )
        step = _step_of(config) if parallel else None
        among = marker_of(config).notes.setdefault((self.memory, step), ParallelCalls()) if step else None
        authorize = partial(conversation().authorize_tool, name, arguments, among=among)
        decision = authorize()
        if decision.verdict is Verdict.HOLD:
            return await_review(self.memory, config, conversation, authorize, decision, name, arguments)
        return decision

    def observe_provider_tools(self, config: RunnableConfig, tools: Iterable[str]) -> None:
        chat = self.memory.current_conversation(self.principal, site=site_of(config), adapter=ADAPTER)
        for tool in tools:
            chat.observe(tool=tool)


def _step_of(config: RunnableConfig) -> tuple[str, ...] | None:
    """The checkpoints that a node runs from, which it shares with exactly the nodes that run beside it."""
    # The functional API's tasks share one too, but run one after another. Their paths end in True.
    if config.get("metadata", {}).get("langgraph_path", (True,))[-1] is True:
        return None
    return tuple(config.get("configurable", {}).get("checkpoint_map", {}).values())


def provider_tools(messages: Iterable[object]) -> list[str]:
    """The tools that the model's provider ran itself, whose results the reply has already drawn on."""
    replies = (message for message in messages if isinstance(message, AIMessage))
    return list(dict.fromkeys(tool for reply in replies for tool in _provider_tools(reply)))


def _provider_tools(reply: AIMessage) -> Iterator[str]:
    if reply.additional_kwargs.get("citations") or reply.response_metadata.get("grounding_metadata"):
        yield "web_search"
    if isinstance(reply.content, str) and not reply.additional_kwargs:
        return
    blocks: list[Any] = [block.get("value", block) for block in reply.content_blocks]
    kinds = [(str(block.get("type")), block) for block in blocks if isinstance(block, Mapping)]
    calls = {
        block.get("id"): block.get("name") or "provider_tool"
        for kind, block in kinds
        if kind in ("server_tool_call", "server_tool_call_chunk", "server_tool_use", "mcp_tool_use")
    }
    yield from calls.values()
    for kind, block in kinds:
        has_call = (
            kind.startswith("server_tool_call")
            or (block.get("tool_call_id") or block.get("tool_use_id")) in calls
        )
        if kind.endswith(_PROVIDER_SUFFIXES) and kind not in _CLIENT_CALLS and not has_call:
            name = kind.removesuffix("_tool_result").removesuffix("_call")
            yield "provider_tool" if name == "server" else name
