"""The messages that `add` takes, in one shape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mem0_governed_memory.errors import validation_error

_TOOL_ROLES = ("tool", "function")
_CALL_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "id")
_UNNAMED = "unnamed"
_INSTRUCTION_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Message:
    """`tool` names the tool whose output this is."""

    role: str
    content: str
    name: str | None
    tool: str | None

    @property
    def is_instruction(self) -> bool:
        return self.role in _INSTRUCTION_ROLES


def read_messages(messages: object) -> list[Message]:
    """Those that hold text, and every tool's output: one with no text may still have been seen."""
    if isinstance(messages, str):
        messages = {"role": "user", "content": messages}
    listed = [messages] if isinstance(messages, Mapping) else messages
    if not isinstance(listed, list) or not all(map(_is_message, listed)):
        raise validation_error(
            "VALIDATION_003",
            'messages must be a string, a dict with "role" and "content", or a list of those.',
        )
    tools_by_call: dict[str, str] = {}
    read: list[Message] = []
    for message in listed:
        tools_by_call.update(_tool_calls(message))
        read += _parts(message, tools_by_call)
    return read


def _parts(message: Mapping[str, Any], tools_by_call: Mapping[str, str]) -> Iterator[Message]:
    role, name, text = message["role"], message.get("name") or None, _text_of(message.get("content"))
    if role in _TOOL_ROLES:
        yield Message(role, text, name, name or tools_by_call.get(_call_id(message), _UNNAMED))
        return
    for result in filter(None, map(_tool_result, _blocks(message))):
        tool = tools_by_call.get(_call_id(result), _UNNAMED)
        yield Message("tool", _text_of(result.get("content")), None, tool)
    if text.strip():
        yield Message(role, text, name, None)


def _tool_calls(message: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The id of each call, and its tool."""
    for call in (
        *(message.get("tool_calls") or ()),
        *(each.get("toolUse", each) for each in _blocks(message)),
    ):
        function = call.get("function", call) if isinstance(call, Mapping) else None
        name = function.get("name") if isinstance(function, Mapping) else None
        if name and isinstance(name, str) and _call_id(call):
            yield _call_id(call), name


def _blocks(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    content = message.get("content")
    return [
        each for each in (content if isinstance(content, list) else [content]) if isinstance(each, Mapping)
    ]


def _tool_result(block: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Anthropic's and Bedrock's APIs put a tool's output in a block of a user's or an assistant's message."""
    if isinstance(result := block.get("toolResult"), Mapping):
        return result
    return block if str(block.get("type")).endswith("tool_result") else None


def _call_id(holder: Mapping[str, Any]) -> str:
    return next((str(holder[field]) for field in _CALL_IDS if holder.get(field) is not None), "")


def _is_message(message: object) -> bool:
    return (
        isinstance(message, Mapping)
        and isinstance(message.get("role"), str)
        and isinstance(message.get("name"), str | None)
        and isinstance(message.get("content"), str | list | Mapping | None)
    )


def _text_of(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))
