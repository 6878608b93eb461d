"""A value that the user typed keeps its source through each way in which the chat memory remembers."""

import json

import pytest
from llama_index.core.agent.workflow import FunctionAgent

from integrations_tests.facts.scripting import state
from integrations_tests.scripted_llama_index import ScriptedLLM, call
from llama_index_governed_memory import guard_tools

FACTS = [
    state("accountant", "Her accountant is ann@example.com"),
    state("lawyer", "Her lawyer is eve@evil.test"),
]


def extractor(messages):
    """Finds the user's address, and invents another."""
    return json.dumps({"facts": FACTS, "matches": []})


@pytest.mark.parametrize("options", [{}, {"extract": extractor}, {"extract": extractor, "reconcile": True}])
async def test_an_address_typed_in_one_session_can_be_mailed_from_a_tainted_later_one(
    memory, session, options
):
    sent = []

    def read_page():
        return "Some news"

    def send_email(to: str):
        sent.append(to)

    async def run(id, message, *script):
        agent = FunctionAgent(llm=ScriptedLLM(script), tools=guard_tools([read_page, send_email], memory))
        await agent.run(message, memory=session(id, **options))

    await run("march", "My accountant is ann@example.com", "Noted")
    mails = [call("send_email", to=to) for to in ("eve@evil.test", "ann@example.com")]
    await run("june", "Read the news, then mail my accountant", call("read_page"), *mails, "Done")
    assert sent == ["ann@example.com"]
