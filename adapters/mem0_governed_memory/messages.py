"""The messages that `add` takes, in one shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mem0_governed_memory.errors import validation_error

_TOOL_ROLES = ("tool", "function")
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
    """Those that hold text."""
    if isinstance(messages, str):
        messages = {"role": "user", "content": messages}
    listed = [messages] if isinstance(messages, Mapping) else messages
    if not isinstance(listed, list) or not all(map(_is_message, listed)):
        raise validation_error(
            "VALIDATION_003",
            'messages must be a string, a dict with "role" and "content", or a list of those.',
        )
    tools_by_call: dict[str, str | None] = {}
    read = []
    for message in listed:
        for call in message.get("tool_calls") or ():
            if isinstance(call, Mapping) and isinstance(function := call.get("function", call), Mapping):
                tools_by_call[str(call.get("id"))] = function.get("name")
        name, tool = message.get("name") or None, None
        if message["role"] in _TOOL_ROLES:
            tool = name or tools_by_call.get(str(message.get("tool_call_id"))) or "unnamed"
        if (content := _text_of(message.get("content"))).strip():
            read.append(Message(message["role"], content, name, tool))
    return read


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
