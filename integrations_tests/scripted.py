"""A chat model that follows a script, so that tests run real agents with no provider."""

import uuid
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    """Replies with `script[number of AI messages since the last human one]`, or with `reply(messages)`.

    An entry is a string, an `AIMessage`, or a function of the messages that returns either.
    The model keeps no state, so any number of users may share it.
    """

    script: Sequence[Any] = ()
    reply: Callable[..., Any] | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        entry = self.reply or self.script[_replies_this_turn(messages)]
        answer = entry(messages) if callable(entry) else entry
        # LangChain writes an id into the message that it is given.
        message = AIMessage(answer) if isinstance(answer, str) else answer.model_copy(deep=True)
        return ChatResult(generations=[ChatGeneration(message=message)])


def calls(*requests):
    """A script entry that calls each `(tool, arguments)` at once, with fresh ids."""

    def entry(_messages):
        tool_calls = [
            {"name": name, "args": dict(arguments), "id": f"call_{uuid.uuid4().hex}"}
            for name, arguments in requests
        ]
        return AIMessage("", tool_calls=tool_calls)

    return entry


def _replies_this_turn(messages):
    turn = takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages))
    return sum(isinstance(message, AIMessage) for message in turn)
