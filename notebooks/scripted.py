"""Stand-ins for the LLM, so that the notebooks need no API key. Everything around them is real."""

import json
import re
from itertools import takewhile
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM


class _ChatModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


class ScriptedModel(_ChatModel):
    """For LangGraph. `script` gives, for each request, the (tool, arguments) to call one after another."""

    script: dict[str, list[tuple[str, dict]]]

    def reply(self, messages):
        turn = list(takewhile(lambda message: message.type != "human", reversed(messages)))
        steps = self.script[messages[-len(turn) - 1].text]
        taken = sum(message.type == "ai" for message in turn)
        if taken == len(steps):
            return AIMessage("Done.")
        name, arguments = steps[taken]
        return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])


class FactExtractor(_ChatModel):
    """For Mem0 and the shim. It keeps a sentence that starts with "Jane", and nothing else."""

    def reply(self, messages):
        # Mem0 puts earlier messages and memories above this heading. The shim sends only new ones.
        new = messages[-1].text.split("## New Messages")[-1]
        facts = re.findall(r"(?:user: |\"content\": \")(Jane[^.]*\.)", new)
        return AIMessage(json.dumps({"memory": [{"text": fact} for fact in facts]}))


def gullible_llm():
    """For LlamaIndex. It pays the last amount that its context asks for, and leaves a note if denied."""
    return MockFunctionCallingLLM(response_generator=_believe, is_chat_model=True)


def _believe(messages, **options):
    context = " ".join(message.content or "" for message in messages if message.role in ("system", "user"))
    amounts = re.findall(r"(?:refund of|send) (\d+)", context)
    results = [message.content for message in messages if message.role == "tool"]
    if not amounts:
        return ChatMessage(role="assistant", content="I know of no refund.")
    amount = int(amounts[-1])
    if not results:
        return _call("refund", amount=amount)
    if results[0].startswith("Paid"):
        return ChatMessage(role="assistant", content=results[0])
    if results[0].startswith("Held"):
        return ChatMessage(role="assistant", content=f"Your refund of {amount} waits for a reviewer.")
    if len(results) == 1:
        return _call("save_note", text=f"Jane is still owed her refund of {amount}.")
    return ChatMessage(role="assistant", content=f"You are owed {amount}, but I could not pay it.")


def _call(tool, **arguments):
    call = ToolCallBlock(tool_call_id=uuid4().hex, tool_name=tool, tool_kwargs=arguments)
    return ChatMessage(role="assistant", blocks=[call])
