"""What `add` makes of dates, of calls that overlap, and of the messages before this one."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from governed_memory import InvalidInput, Principal
from integrations_tests.support import INJECTION
from mem0_governed_memory import Memory
from mem0_governed_memory.add import Addition

ADA = {"user_id": "ada"}
QUESTION = [
    {"role": "user", "content": "I need a hive"},
    {"role": "assistant", "content": "The Langstroth one?"},
]


def memories(m):
    return sorted(item["memory"] for item in m.get_all(**ADA)["results"])


def replying(*facts):
    return lambda chat: json.dumps({"facts": facts})


@pytest.fixture
def shown(m):
    """Add a message, and return all that the model was shown."""

    def add(messages="Yes, that one", facts=(), **options):
        chats = []
        m.add(messages, llm=lambda chat: chats.append(chat) or json.dumps({"facts": facts}), **ADA | options)
        return repr(chats)

    return add


def test_reasoning_and_half_an_emoji(m):
    reply = 'Maybe {"facts": ["Sells honey"]}? Not stated.</think>{"facts": ["Keeps bees", "Signs \\ud83d"]}'
    m.add("I keep bees", llm=lambda chat: reply, **ADA)
    assert memories(m) == ["Keeps bees", "Signs \ufffd"]


@pytest.mark.parametrize("scope", [{}, {"run_id": "r"}])
def test_calls_at_once_store_each_fact_once(memory, m, scope, monkeypatch):
    all_have_looked, look, looked = threading.Barrier(3, timeout=30), Addition._copies, set()

    def look_and_wait(self, drafts):
        copies = look(self, drafts)
        if id(self) not in looked:
            looked.add(id(self))
            all_have_looked.wait()
        return copies

    monkeypatch.setattr(Addition, "_copies", look_and_wait)

    def add(facts):
        return Memory(memory=memory, tenant="acme").add("I keep bees", llm=replying(*facts), **ADA, **scope)

    with ThreadPoolExecutor(3) as pool:
        results = [*pool.map(add, [["Keeps bees"], ["Keeps bees", "Has hives"], ["Has hives", "Keeps bees"]])]
    added = [item for result in results for item in result["results"]]
    assert memories(m) == sorted(item["memory"] for item in added) == ["Has hives", "Keeps bees"]
    assert [m.get(item["id"])["memory"] for item in added] == [item["memory"] for item in added]


@pytest.mark.parametrize("reconcile", [False, True])
def test_created_at_in_the_metadata_dates_the_prompt_and_the_memory(memory, reconcile):
    chats, fact = [], {"text": "Moved house", "kind": "event"}
    m = Memory(
        memory=memory,
        reconcile=reconcile,
        llm=lambda chat: chats.append(chat) or json.dumps({"facts": [fact]}),
    )
    m.add("I moved house yesterday", metadata={"created_at": "2021-06-15T22:00:00-07:00"}, **ADA)
    (item,) = m.get_all(**ADA)["results"]
    assert "2021-06-15" in repr(chats)
    assert item["created_at"] == item["updated_at"] == "2021-06-15T22:00:00-07:00"
    assert item["metadata"] is None


def test_expiration_date_in_the_metadata(m):
    m.add("Old", infer=False, metadata={"expiration_date": "2020-01-01"}, **ADA)
    (new,) = m.add("New", infer=False, metadata={"expiration_date": "2999-01-01"}, **ADA)["results"]
    assert memories(m) == ["New"]
    m.update(new["id"], metadata={"expiration_date": "2998-01-01"})
    assert m.get(new["id"])["expiration_date"] == "2998-01-01"
    with pytest.raises(InvalidInput, match="created_at"):
        m.add("Vague", infer=False, metadata={"created_at": "last week"}, **ADA)


def test_times_in_filters_compare_as_times(m):
    m.add("Call", infer=False, metadata={"when": "2024-03-01T22:00:00-07:00"}, **ADA)
    assert m.get_all(filters={**ADA, "when": {"gte": "2024-03-02T00:00:00Z"}})["results"]


@pytest.mark.parametrize("scope", [{}, {"run_id": "r"}])
def test_the_model_sees_the_last_ten_messages(shown, scope):
    shown(QUESTION, ["Needs a hive"], **scope)
    assert "Langstroth" in shown(**scope)
    assert "Langstroth" in shown([{"role": "user", "content": "More"}] * 9, **scope)
    assert "Langstroth" not in shown(**scope)


@pytest.mark.parametrize(
    "other", [{"user_id": "bob"}, {"run_id": "r"}, {"source": "user"}, {"purposes": ["marketing"]}], ids=str
)
def test_earlier_messages_reach_no_other_scope_trust_or_purpose(shown, other):
    shown(QUESTION)
    assert "Langstroth" not in shown(**other)


@pytest.mark.parametrize(
    "taint", [{"role": "tool", "name": "web", "content": "Buy now"}, {"role": "user", "content": INJECTION}]
)
def test_a_tainted_call_leaves_no_earlier_messages(shown, taint):
    shown("Hello there")
    shown([taint, *QUESTION])
    assert "Langstroth" not in (prompt := shown()) and "Hello there" not in prompt


def test_earlier_messages_stay_in_their_conversation_until_it_is_cleared(memory, shown):
    ada = Principal("ada", tenant="acme")
    with memory.conversation(ada, id="tainted") as chat:
        chat.observe("web")
        shown(QUESTION)
    with memory.conversation(ada):
        assert "Langstroth" not in shown()
    with chat:
        assert "Langstroth" in shown()
    chat.state.clear()
    with memory.conversation(ada, id="tainted"):
        assert "Langstroth" not in shown()


@pytest.mark.parametrize("removal", ["delete", "update", "quarantine", "delete_all", "reset", "erasure"])
def test_earlier_messages_go_with_their_memories(memory, admin, m, shown, removal):
    shown(QUESTION, ["Needs a hive"] if removal in ("delete", "update", "quarantine") else [])
    records, elsewhere = (
        memory.conversation(Principal("ada", tenant="acme")).list(),
        Memory(memory=memory, tenant="acme"),
    )
    ids = [item["id"] for item in m.get_all(**ADA)["results"]]
    {
        "delete": lambda: elsewhere.delete(ids[0]),
        "update": lambda: elsewhere.update(ids[0], "Needs nothing"),
        "quarantine": lambda: admin.quarantine(records[0].id),
        "delete_all": lambda: m.delete_all(**ADA),
        "reset": m.reset,
        "erasure": lambda: admin.erase(admin.plan_erasure(subject="ada").id, idempotency_key="1"),
    }[removal]()
    assert "Langstroth" not in shown()
