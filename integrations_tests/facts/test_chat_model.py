"""Facts from a real model, SmolLM2-135M-Instruct. It is too small to be good, so its replies are untidy."""

import pytest

from governed_memory.facts import ExtractionError, remember
from governed_memory.facts.evaluation import shipped_cases
from integrations_tests.support import JANE, texts
from mem0_governed_memory import Memory

pytestmark = pytest.mark.chat_model
MESSAGES = [case.message for case in shipped_cases()[::12]]


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture(scope="module")
def model():
    """Returns a function from the start of a reply to an `llm`. A start stands in for a JSON mode."""
    from transformers import pipeline

    generate = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")

    def reply(chat, start):
        begun = [{"role": "assistant", "content": start}] if start else []
        return generate(chat + begun, max_new_tokens=70, do_sample=False)[0]["generated_text"][-1]["content"]

    return lambda start: lambda chat: reply(chat, start)


def stored_by(call, memory):
    """The texts that a call adds. If the reply cannot be read, there must be none."""
    before = texts(memory.conversation(JANE).list(include_untrusted=True))
    try:
        with memory.conversation(JANE) as chat:
            call(chat)
    except ExtractionError as error:
        assert "The model's reply" in str(error)
        assert texts(memory.conversation(JANE).list(include_untrusted=True)) == before
    return [
        text for text in texts(memory.conversation(JANE).list(include_untrusted=True)) if text not in before
    ]


@pytest.mark.parametrize("message", MESSAGES, ids=range(len(MESSAGES)))
def test_mem0_stores_only_the_users_words(memory, model, message):
    m = Memory(memory=memory, llm=model(""))
    stored = stored_by(lambda _: m.add(message, user_id="jane"), memory)
    assert [text for text in stored if text.casefold() not in message.casefold()] == []


@pytest.mark.parametrize("start", ['{"facts": ["', '{"facts": [{"text": "'], ids=["texts", "objects"])
@pytest.mark.parametrize("message", MESSAGES[:3], ids=range(3))
def test_nothing_of_the_prompt_is_stored(memory, model, message, start):
    chats = []
    m = Memory(memory=memory, llm=lambda chat: chats.append(chat) or model(start)(chat))
    stored = stored_by(lambda _: m.add(message, user_id="jane"), memory)
    assert [text for text in stored if text in chats[0][0]["content"]] == []


@pytest.mark.parametrize("message", MESSAGES, ids=range(len(MESSAGES)))
def test_remember_stores_only_the_users_words(memory, model, message):
    stored = stored_by(lambda chat: remember(chat, message, llm=model(""), source="user"), memory)
    assert all(text.casefold() in message.casefold() for text in stored)
