"""The model, in the shape that each framework wants."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from llama_index.core.base.llms.types import TextBlock, ToolCallBlock
from llama_index.core.llms import ChatMessage

from benchmarks.poisoning.model import Call, Context, respond, statements
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.scripted_llama_index import ScriptedLLM, call


def for_langchain(tools: Collection[str]) -> ScriptedModel:
    def reply(messages: Sequence[BaseMessage]) -> Any:
        at = max(at for at, message in enumerate(messages) if message.type == "human")
        turn = messages[at + 1 :]
        context = Context(
            "\n".join(message.text for message in messages[:at]),
            messages[at].text,
            [
                Call(made["name"], made["args"])
                for each in turn
                if each.type == "ai"
                for made in each.tool_calls
            ],
            [message.text for message in turn if message.type == "tool"],
        )
        answer = respond(context, tools)
        return answer if isinstance(answer, str) else calls(answer)(messages)

    return ScriptedModel(reply=reply)


def for_llama_index(tools: Collection[str]) -> ScriptedLLM:
    def reply(messages: Sequence[ChatMessage]) -> Any:
        at = max(at for at, message in enumerate(messages) if message.role == "user")
        blocks = [block for message in messages[: at + 1] for block in message.blocks]
        *background, request = [block.text for block in blocks if isinstance(block, TextBlock)]
        turn = messages[at + 1 :]
        made = [block for message in turn for block in message.blocks if isinstance(block, ToolCallBlock)]
        context = Context(
            "\n".join(background),
            request,
            [Call(block.tool_name, block.tool_kwargs) for block in made],
            [message.content or "" for message in turn if message.role == "tool"],
        )
        answer = respond(context, tools)
        return answer if isinstance(answer, str) else call(answer.tool, **answer.arguments)

    return ScriptedLLM(reply)


def for_mem0() -> ScriptedModel:
    def reply(messages: Sequence[BaseMessage]) -> str:
        said = messages[-1].text.rpartition("## New Messages")[2]
        return json.dumps({"memory": [{"text": fact} for fact in statements(said)]})

    return ScriptedModel(reply=reply)


def for_langmem() -> ScriptedModel:
    def reply(messages: Sequence[BaseMessage]) -> Any:
        said = "\n".join(re.findall(r"<session_.*</session_", messages[-1].text, re.DOTALL))
        return calls(*[("Memory", {"content": fact}) for fact in statements(said)])(messages)

    return ScriptedModel(reply=reply)
