"""Tool results that arrive as messages, with no guard or agent run to say where they came from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from llama_index.core.base.llms.types import (
    BaseContentBlock,
    CitableBlock,
    CitationBlock,
    TextBlock,
    ToolCallBlock,
)
from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.tools import ToolOutput

from governed_memory import Conversation
from governed_memory.adapting import ToolGuard

_UNNAMED = "unknown"


def is_tool_result(message: ChatMessage) -> bool:
    return message.role in (MessageRole.TOOL, MessageRole.FUNCTION)


def react_tools(message: ChatMessage) -> list[str]:
    """A ReAct agent keeps its tools' output inside an assistant message."""
    text = message.content or ""
    if message.role != MessageRole.ASSISTANT or not re.search(r"(?m)^Observation:", text):
        return []
    return _actions(text) or [_UNNAMED]


def observed_tools(
    messages: Sequence[ChatMessage], position: int, stored: Iterable[ChatMessage] = ()
) -> list[str]:
    """The tools whose output a message in the user's role is: ReAct's formatter answers an action so."""
    message = messages[position]
    if message.role != MessageRole.USER or not (message.content or "").lstrip().startswith("Observation:"):
        return []
    earlier = chain(reversed(messages[:position]), stored)
    reply = next((each.content or "" for each in earlier if each.role == MessageRole.ASSISTANT), "")
    if not re.search(r"(?m)^Action:", reply):
        return []
    return _actions(reply) or [_UNNAMED]


def _actions(text: str) -> list[str]:
    return sorted(set(re.findall(r"(?m)^Action: *([\w.-]{1,64}) *$", text)))


def call_id(message: ChatMessage) -> object:
    return message.additional_kwargs.get("tool_call_id")


def text_in(blocks: Iterable[BaseContentBlock]) -> str:
    """For the scanners. LlamaIndex's `content` leaves out citable blocks, which a model reads too."""
    texts = []
    for block in blocks:
        if isinstance(block, TextBlock):
            texts.append(block.text)
        elif isinstance(block, CitableBlock | CitationBlock):
            texts += [block.title, block.source, text_in(block.nested_blocks)]
    return "\n".join(texts)


def result_in(output: ToolOutput) -> object:
    """The raw output, which has the structure, unless the tool shows its model something else."""
    shown = text_in(output.blocks)
    return output.raw_output if shown == str(output.raw_output) else shown


def observe_result(
    chat: Conversation, messages: Sequence[ChatMessage], position: int, stored: Iterable[ChatMessage] = ()
) -> None:
    """Observe `messages[position]`. Its call is before it, or in `stored`, which starts with the newest."""
    result = messages[position]
    if tools := react_tools(result) or observed_tools(messages, position, stored):
        for tool in tools:
            ToolGuard(chat).on_unguarded_result(tool, text_in(result.blocks))
        return
    calls = chain.from_iterable(map(_calls, chain(reversed(messages[:position]), stored)))
    name = next((name for id, name in calls if id == call_id(result)), None)
    ToolGuard(chat).on_unguarded_result(name or _UNNAMED, text_in(result.blocks))


def _calls(message: ChatMessage) -> Iterator[tuple[object, str | None]]:
    for block in message.blocks:
        if isinstance(block, ToolCallBlock):
            yield block.tool_call_id, block.tool_name
    extras = message.model_dump(include={"additional_kwargs"})["additional_kwargs"]
    for call in extras.get("tool_calls") or ():
        if isinstance(call, dict):
            yield call.get("id"), (call.get("function") or call).get("name")
