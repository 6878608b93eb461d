"""Tool calls, and finding them and their results in a graph's state."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: Mapping[str, Any]


def pending_calls(inputs: object) -> list[ToolCall]:
    """From the forms of input that `ToolNode` takes."""
    is_one_call = isinstance(inputs, Mapping) and "tool_call" in inputs
    items = [inputs["tool_call"]] if isinstance(inputs, Mapping) and is_one_call else _messages(inputs)
    calls = items[-1].tool_calls if items and isinstance(items[-1], AIMessage) else items
    return [
        ToolCall(call["id"], call["name"], call["args"])
        for call in calls
        if isinstance(call, Mapping)
        and call.get("type") == "tool_call"
        and call.keys() >= {"id", "name", "args"}
    ]


def answered_tools(state: object, known: Collection[str]) -> list[str]:
    """The known tools whose results are in the history, which a client or a cache may have supplied."""
    messages = _messages(state)
    names = {
        call["id"]: call["name"]
        for each in messages
        if isinstance(each, AIMessage)
        for call in each.tool_calls
    }
    results = (each for each in messages if isinstance(each, ToolMessage) and each.status != "error")
    return sorted(
        {name for each in results if (name := each.name or names.get(each.tool_call_id)) and name in known}
    )


def _messages(state: object) -> list[Any]:
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return found if isinstance(found, list) else []
