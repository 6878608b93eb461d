"""What the policy redacts or denies, through each adapter."""

import json
from dataclasses import replace
from hashlib import md5

import pytest
from llama_index.core.llms import ChatMessage

from governed_memory import Denied
from integrations_tests.adapters.test_contract import ADAPTERS
from integrations_tests.support import JANE, hashed_words, texts
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import GovernedStore
from llama_index_governed_memory import GovernedChatMemory
from mem0_governed_memory import Memory, guard_client

CARD, USER = "4111111111111111", "jane@example.com"
POLICY = {"sensitive": {"card": "redact", "credential": "redact", "email": "redact", "us_ssn": "deny"}}


@pytest.fixture
def location():
    return ":memory:"


@pytest.fixture
def embedded():
    return []


@pytest.fixture
def memory(open_memory, embedded):
    return open_memory(POLICY, embedder=lambda texts: embedded.extend(texts) or hashed_words(texts))


@pytest.mark.parametrize("adapter", ADAPTERS[:4])
def test_a_user_named_by_an_address_gets_redacted_text_back(memory, embedded, adapter):
    principal = replace(JANE, user=USER)
    adapter(memory, principal).write(f"She pays with {CARD}")
    assert adapter(memory, principal).recall("pays") == ["She pays with [card redacted]"]
    records = memory.conversation(principal).list()
    assert CARD not in repr([(record.text, record.metadata) for record in records]) + repr(embedded)


def test_a_documents_metadata_is_redacted(memory):
    store = GovernedVectorStore(memory, principal=JANE)
    store.add_texts(["A receipt"], [{"paid": CARD}], ids=["receipt"])
    assert store.get_by_ids(["receipt"])[0].metadata["paid"] == "[card redacted]"


@pytest.mark.parametrize("index", [None, ["login.password", "cards[*]"], ["login"]])
def test_a_stores_value_keeps_its_shape(memory, chat, embedded, index):
    store = GovernedStore(memory, principal=JANE)
    value = {"login": {"tries": 3, "password": "swordfish"}, "cards": [int(CARD)], "note": None}
    store.put(("users",), USER, value, index=index)
    login = {"tries": 3, "password": "[credential redacted]"}
    assert store.get(("users",), USER).value == {
        "login": login,
        "cards": ["[card redacted]"],
        "note": None,
    }
    kept = repr(texts(chat.list()) + embedded)
    assert CARD not in kept
    assert "swordfish" not in kept


def test_chat_history_is_not_scanned_but_a_denied_message_never_enters_it(memory):
    session = GovernedChatMemory.from_defaults(memory, principal=JANE)
    session.put(ChatMessage(role="user", content=CARD))
    with pytest.raises(Denied, match=r"sensitive\.denied"):
        session.put(ChatMessage(role="user", content="536-90-4399"))
    assert [message.content for message in session.get_all()] == [CARD]


def test_mem0_keeps_its_ids_and_no_trace_of_the_value(memory):
    def repeat(chat):
        return json.dumps({"facts": [said["content"] for said in json.loads(chat[-1]["content"])]})

    m, ids = Memory(memory=memory, llm=repeat, tenant="acme"), {"user_id": USER}
    [added] = m.add(f"Pays with {CARD}", run_id="run@example.com", **ids)["results"]
    assert added["memory"] == "Pays with [card redacted]"
    assert m.add(f"Pays with {CARD}", run_id="run@example.com", **ids) == {"results": []}
    m.update(added["id"], f"Paid with {CARD}")
    [item] = m.get_all(filters={"run_id": "run@example.com", **ids})["results"]
    assert (item["memory"], item["user_id"]) == ("Paid with [card redacted]", USER)
    chat = memory.conversation(replace(JANE, user=USER))
    first, second = chat.history(key=f"mem0:{added['id']}")
    for record in (first, second):
        assert record.metadata["mem0"]["hash"] == md5(record.text.encode()).hexdigest()
        assert not record.label.sensitivity


def test_mem0_reports_a_denied_memory_and_keeps_the_others(memory):
    said = [{"role": "user", "content": text} for text in ("It is 536-90-4399", "Likes tea")]
    result = Memory(memory=memory).add(said, user_id=USER, infer=False)
    assert [item["memory"] for item in result["results"]] == ["Likes tea"]
    assert [note["rule"] for note in result["governance"]] == ["sensitive.denied"]


def test_a_guarded_client_refuses_what_it_cannot_redact(memory):
    client = guard_client(Memory(memory=memory), memory)
    assert client.add("Likes tea", user_id=USER, infer=False)["results"]
    with pytest.raises(Denied, match=r"sensitive\.denied"):
        client.add(f"Pays with {CARD}", user_id=USER, infer=False)
