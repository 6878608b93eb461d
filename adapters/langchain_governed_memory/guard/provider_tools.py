"""Finding, in a model's reply, the tools that its provider ran."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage

_PROVIDER_SUFFIXES = ("_tool_result", "_call")
_CLIENT_CALLS = frozenset(
    {"function_call", "tool_call", "invalid_tool_call", "custom_tool_call", "computer_call"}
)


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
