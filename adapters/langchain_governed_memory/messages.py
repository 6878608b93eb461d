"""Reading LangChain's messages: the user's turn, tool calls, and what tools and providers returned."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langgraph.types import Command
from pydantic.alias_generators import to_camel

from governed_memory.adapting import ToolCall, provider_results

_MEDIA = ("image", "image_url", "audio", "video")
# What langgraph-supervisor and langgraph-swarm put in the metadata of a hand-off's tool or message.
_HAND_OFF_KEYS = {"__handoff_destination", "__is_handoff_back"}


def described(call: ToolCall, metadata: Mapping[str, Any] | None, schema: object = None) -> ToolCall:
    """Add what a tool's metadata says of it to a call."""
    metadata = metadata or {}
    # langchain-mcp-adapters puts a tool's annotations at the top, and `langchain.mcp` further down.
    server = metadata.get("mcp")
    found = server.get("tool", {}).get("annotations", {}) if isinstance(server, Mapping) else metadata
    annotations = {
        to_camel(str(key)): value for key, value in found.items() if str(key).lower().endswith("hint")
    }
    hints = {"schema": schema, "annotations": annotations}
    return replace(call, hints=hints, is_hand_off=marks_a_hand_off(metadata))


def marks_a_hand_off(metadata: Mapping[str, Any] | None) -> bool:
    return not _HAND_OFF_KEYS.isdisjoint(metadata or ())


def input_messages(inputs: object) -> list[BaseMessage]:
    """The messages in a run's input, in any of the forms that `add_messages` takes."""
    given = inputs.get("messages") if isinstance(inputs, Mapping) else getattr(inputs, "messages", None)
    if isinstance(inputs, list) and not any(isinstance(each, str) for each in inputs):
        given = inputs
    if given is None:
        return []
    # An application may keep something else under that name.
    with suppress(ValueError, TypeError, NotImplementedError):
        return convert_to_messages(given if isinstance(given, list) else [given])
    return []


def typed_by_the_user(messages: list[BaseMessage]) -> str:
    """The last message of a run's input, if it is in the user's role and is not a summary."""
    last = messages[-1] if messages else None
    if not isinstance(last, HumanMessage) or "lc_source" in last.additional_kwargs:
        return ""
    return "\n".join(block["text"] for block in last.content_blocks if block["type"] == "text")


def results_in(messages: list[Any]) -> Iterator[tuple[tuple[str, str], object]]:
    """((tool, call id), result) for each tool's message in a history, unless it shows that no tool ran."""
    for name, message in _named_results(messages):
        if not _is_the_frameworks_own(name, message):
            yield (name, message.tool_call_id), _content(message)


def _is_the_frameworks_own(name: str, message: ToolMessage) -> bool:
    """A hand-off, a refusal, or the answer to a made-up name or to a structured response.

    No test rests on the text alone, which whoever wrote the tool's result could imitate.
    """
    if message.status == "error":
        is_refusal = isinstance(message.artifact, Mapping) and "review_id" in message.artifact
        answers = (f"Error: {name} is not a valid tool", "User rejected the tool call")
        return is_refusal or message.text.startswith(answers)
    is_a_schema = name[0].isupper() or name.startswith("response_format")
    is_response = is_a_schema and message.text.startswith("Returning structured response:")
    return is_response or marks_a_hand_off(message.response_metadata)


def answered_tools(state: object, known: Collection[str]) -> list[str]:
    """The known tools whose results are in a graph's state, even if no guard saw them arrive."""
    results = _named_results(_messages(state))
    return sorted({name for name, message in results if message.status != "error" and name in known})


def pending_calls(inputs: object) -> list[ToolCall]:
    """The calls in a node's input, in any of the forms that `ToolNode` takes."""
    is_one_call = isinstance(inputs, Mapping) and "tool_call" in inputs
    items = [inputs["tool_call"]] if isinstance(inputs, Mapping) and is_one_call else _messages(inputs)
    calls = items[-1].tool_calls if items and isinstance(items[-1], AIMessage) else items
    return [
        ToolCall(call["name"], call["args"], call["id"])
        for call in calls
        if isinstance(call, dict)
        and call.get("type") == "tool_call"
        and call.keys() >= {"id", "name", "args"}
    ]


def result_in(output: object, call: ToolCall) -> tuple[object, bool]:
    """What a tool's output shows the model, and whether that is an error."""
    parts = output if isinstance(output, list) else [output]
    if not parts or not all(isinstance(part, ToolMessage | Command) for part in parts):
        return output, False
    # A hand-off's update also holds earlier messages, which are not this call's result.
    updates = (input_messages(part.update) for part in parts if isinstance(part, Command))
    answers = [part for part in parts if isinstance(part, ToolMessage)] + [
        message
        for update in updates
        for message in update
        if isinstance(message, ToolMessage) and message.tool_call_id == call.id
    ]
    return _one_or_all(list(map(_content, answers))), any(each.status == "error" for each in answers)


def with_note(output: Any, call_id: str | None, note: str) -> Any:
    """Add a sentence to the message that answers a call, also inside a `Command` or a list."""
    if isinstance(output, Command):
        return replace(output, update=with_note(output.update, call_id, note))
    if type(output) is dict and output.get("role", output.get("type")) == "tool" and "content" in output:
        is_answer = output.get("tool_call_id") == call_id
        return output | {"content": _followed_by(output["content"], note)} if is_answer else output
    if type(output) is dict:
        return {key: with_note(value, call_id, note) for key, value in output.items()}
    if type(output) in (list, tuple):
        return type(output)(with_note(each, call_id, note) for each in output)
    if not isinstance(output, ToolMessage) or output.tool_call_id != call_id:
        return output
    return output.model_copy(update={"content": _followed_by(output.content, note)})


def _followed_by(content: str | list[Any] | None, note: str) -> str | list[Any]:
    if isinstance(content, list):
        return [*content, {"type": "text", "text": note}]
    return f"{content}\n\n{note}" if content else note


def results_of_providers(messages: Iterable[object]) -> Iterator[tuple[str, str]]:
    for reply in messages:
        if isinstance(reply, AIMessage):
            is_plain = isinstance(reply.content, str) and not reply.additional_kwargs
            parts = {
                "content": [] if is_plain else reply.content_blocks,
                "citations": reply.additional_kwargs.get("citations"),
                "grounding_metadata": reply.response_metadata.get("grounding_metadata"),
            }
            yield from provider_results(parts).items()


def _named_results(messages: list[Any]) -> Iterator[tuple[str, ToolMessage]]:
    names: dict[object, str] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                names[call["id"]] = call["name"]
        elif isinstance(message, ToolMessage):
            yield message.name or names.get(message.tool_call_id) or "unknown", message


def _content(message: ToolMessage) -> object:
    """Its text, or the text and data of its blocks. Media are left out."""
    if isinstance(message.content, str):
        return message.content
    parts: list[object] = []
    for block in message.content:
        if isinstance(block, str):
            parts.append(block)
        elif block.get("type") == "text" and block.keys() <= {"type", "text", "id"}:
            parts.append(block.get("text"))
        elif block.get("type") not in _MEDIA:
            parts.append({key: value for key, value in block.items() if key != "base64"})
    return _one_or_all(parts)


def _one_or_all(parts: list[object]) -> object:
    return parts[0] if len(parts) == 1 else parts


def _messages(state: object) -> list[Any]:
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return found if isinstance(found, list) else []
