"""A LlamaIndex model that follows a script, for function-calling agents, ReAct agents and chat engines.

Each reply is a text, a `call(...)`, or a list of calls chosen together. `script` is a list of replies, or a
function from the prompt's messages to one. `prompts` keeps every prompt.
"""

import json
import uuid
from typing import Any

from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from pydantic import Field


def call(tool, **arguments):
    return ToolCallBlock(tool_call_id=uuid.uuid4().hex, tool_name=tool, tool_kwargs=arguments)


class ScriptedLLM(FunctionCallingLLM):
    script: Any
    react: bool = False
    prompts: list = Field(default_factory=list)

    def __init__(self, script=(), **options):
        super().__init__(script=script if callable(script) else list(script), **options)

    @property
    def metadata(self):
        return LLMMetadata(is_chat_model=True, is_function_calling_model=True, context_window=100_000)

    def chat(self, messages, **_):
        self.prompts.append([message.model_copy(deep=True) for message in messages])
        reply = self.script(messages) if callable(self.script) else self.script.pop(0)
        if self.react and isinstance(reply, str):
            reply = f"Thought: I can answer.\nAnswer: {reply}"
        elif self.react:
            arguments = json.dumps(reply.tool_kwargs)
            reply = f"Thought: I need a tool.\nAction: {reply.tool_name}\nAction Input: {arguments}"
        if isinstance(reply, str):
            return ChatResponse(message=ChatMessage(role="assistant", content=reply), delta=reply)
        calls = reply if isinstance(reply, list) else [reply]
        return ChatResponse(message=ChatMessage(role="assistant", blocks=calls))

    def complete(self, prompt, formatted=False, **_):
        text = self.chat([ChatMessage(content=prompt)]).message.content
        return CompletionResponse(text=text, delta=text)

    def stream_chat(self, messages, **_):
        yield self.chat(messages)

    def stream_complete(self, prompt, formatted=False, **_):
        yield self.complete(prompt)

    async def achat(self, messages, **_):
        return self.chat(messages)

    async def acomplete(self, prompt, formatted=False, **_):
        return self.complete(prompt)

    async def astream_chat(self, messages, **_):
        return _stream_of(self.chat(messages))

    async def astream_complete(self, prompt, formatted=False, **_):
        return _stream_of(self.complete(prompt))

    def _prepare_chat_with_tools(self, tools, user_msg=None, chat_history=None, **_):
        said = [ChatMessage(content=user_msg) if isinstance(user_msg, str) else user_msg] if user_msg else []
        return {"messages": [*(chat_history or ()), *said]}

    def get_tool_calls_from_response(self, response, error_on_no_tool_call=True, **_):
        return [
            ToolSelection(tool_id=each.tool_call_id, tool_name=each.tool_name, tool_kwargs=each.tool_kwargs)
            for each in response.message.blocks
            if isinstance(each, ToolCallBlock)
        ]


async def _stream_of(response):
    yield response
