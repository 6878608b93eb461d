"""One way to ask any framework's chat model, without importing the framework."""

from collections.abc import Callable
from typing import Any

from governed_memory.errors import InvalidInput

Chat = list[dict[str, str]]
Ask = Callable[[Chat], object]


def asker(llm: Any) -> Ask:
    """A function from chat messages to the text of the reply."""
    if hasattr(llm, "generate_response"):  # Mem0
        as_json = {"type": "json_object"}
        return lambda chat: _text_of(llm.generate_response(messages=chat, response_format=as_json))
    if hasattr(llm, "invoke"):  # LangChain
        return lambda chat: _text_of(llm.invoke(chat))
    if hasattr(llm, "complete"):  # LlamaIndex, whose `chat` takes only its own message class
        return lambda chat: llm.complete("\n\n".join(message["content"] for message in chat)).text
    if callable(llm):
        return lambda chat: llm(chat)
    raise InvalidInput(
        "llm must be a Mem0 provider, a LangChain or LlamaIndex model, or a function from chat messages "
        f"to a string, not {type(llm).__name__}."
    )


def _text_of(reply: object) -> object:
    content = getattr(reply, "content", reply)
    if not isinstance(content, list):
        return content
    return "".join(block if isinstance(block, str) else block.get("text", "") for block in content)
