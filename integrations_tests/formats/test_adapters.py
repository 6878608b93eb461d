"""All that `make_adapters` stored is read back, and built upon, through the adapter that wrote it."""

from datetime import timedelta

import pytest
from langgraph.types import Command

from governed_memory import GovernedMemory, IdentityError, verify_statement
from governed_memory.facts import Preferences, remember
from governed_memory.ledger.schema import FORMAT
from integrations_tests.formats import make_adapters as made
from integrations_tests.formats.make_adapters import kept, thread, user
from integrations_tests.formats.support import NOW, stored
from integrations_tests.support import DANA, hashed_words, texts
from langchain_governed_memory import GovernedRetriever
from mem0_governed_memory import Memory

FORMATS = range(1, int(FORMAT) + 1)
since_format_2 = pytest.mark.parametrize("ledger", FORMATS[1:], indirect=True)
since_format_3 = pytest.mark.parametrize("ledger", FORMATS[2:], indirect=True)


@pytest.fixture(params=FORMATS)
def ledger(request):
    return stored(f"adapters_{request.param}")


@pytest.fixture(autouse=True)
def the_chain_still_holds(admin):
    yield
    assert admin.verify().ok


def test_langchain(memory):
    handbook = made.handbook(memory)
    assert handbook.get_by_ids(["refunds", "shipping"]) == made.PAGES
    assert handbook.similarity_search("refunds", k=1) == made.PAGES[:1]
    reader = user("reader", teams=["docs"])
    (found,) = GovernedRetriever(memory=memory, principal=reader, filter={"page": 2}).invoke("days")
    assert found.page_content == "Refunds take five days"
    versions = memory.conversation(reader).history(key="refunds", audience="team:docs")
    assert texts(versions) == ["Refunds take a week", "Refunds take five days"]
    assert handbook.delete(ref="shipping.md") and handbook.get_by_ids(["shipping"]) == []


def test_the_langgraph_store(memory, tmp_path):
    store = made.store(memory)
    assert store.list_namespaces() == [("playbook",), ("profile", "jane"), ("scratch",)]
    assert store.get(("playbook",), "tone").value == {"content": "Be kind"}
    (found,) = store.search(("profile",), query="Green tea", filter={"vip": True})
    assert (found.key, found.value, found.created_at) == ("tastes", made.PROFILE, NOW)
    assert found.score > 0.5 > store.search(("profile",), query="unsearched")[0].score
    assert store.get(("scratch",), "draft").value == {"content": "Soon gone"}
    with GovernedMemory(tmp_path, embedder=hashed_words, clock=lambda: NOW + timedelta(minutes=6)) as later:
        assert made.store(later).get(("scratch",), "draft") is None


def test_the_langgraph_checkpointer(memory):
    graph = made.graph(memory)
    assert [state.next for state in graph.get_state_history(thread("graph"))] == [
        ("confirm",),
        ("draft",),
        ("__start__",),
    ]
    (task,) = graph.get_state(thread("graph"), subgraphs=True).tasks
    assert (task.state.next, task.interrupts[0].value) == (("ask",), "Send it?")
    done = graph.invoke(Command(resume="Yes"), thread("graph"))
    assert [message.text for message in done.pop("messages")] == ["Hi"]
    assert done == {
        "steps": ["asked", "drafted"],
        "essay": made.ESSAY,
        "invoice": made.Invoice(total=42),
        "answer": "Yes",
    }


def test_an_agent_that_waits_for_a_review(memory, admin):
    (review,) = admin.reviews()
    (pause,) = made.agent(memory).get_state(thread("agent")).interrupts
    assert pause.value["review_id"] == review.id
    config = {"configurable": thread("agent")["configurable"] | {"reviewer": DANA}}
    done = made.agent(memory).invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    said = [message.text for message in done["messages"] if message.text]
    assert said == ["Check my inbox", "Refund me 4200.", "Paid 4200.", "Done"]
    assert "tool:read_email" in memory.conversation(user("agent"), id="agent").label.origins


def test_llama_index(memory):
    assert made.session(memory).get_all() == made.TURNS
    another = made.session(memory, "another")
    another.put(made.ChatMessage(content="What do I keep?"))
    assert "I keep bees" in another.get()[-1].content


def test_mem0(memory):
    mem0, cat = Memory(memory=memory, tenant="acme"), kept(memory, "cat")
    item = mem0.get(cat)
    fields = [item[name] for name in ("memory", "user_id", "agent_id", "run_id", "metadata")]
    assert fields == ["Has two cats", "mem0", "bot", "run", {"pets": 1}]
    assert [each["id"] for each in mem0.get_all(user_id="mem0")["results"]] == [cat]
    assert [each["id"] for each in mem0.search("cats", user_id="mem0", run_id="run")["results"]] == [cat]
    assert [each["new_memory"] for each in mem0.history(cat)] == ["Has a cat", "Has two cats"]
    assert [each["event"] for each in mem0.history(kept(memory, "dog"))] == ["ADD", "DELETE"]
    mem0.delete_all(run_id="run")
    assert mem0.get(cat) is None


@since_format_2
def test_facts(memory):
    mem0 = made.reconciling(memory, "Lives in York")
    assert mem0.get(kept(memory, "fact"))["memory"] == "Lives in Leeds"
    (change,) = mem0.add("I moved", user_id="mover", source="user")["results"]
    assert (change["id"], change["previous_memory"]) == (kept(memory, "fact"), "Lives in Leeds")

    chat = memory.conversation(user("facts"))
    assert Preferences(chat).get("length") is None
    Preferences(chat).note("length", "Likes short answers")
    assert Preferences(chat).get("length").kind == "inferred"
    for text, llm in made.FACTS.items():
        (change,) = remember(chat, text, llm=llm, source="user")
        assert change.outcome == "repeated"


@since_format_2
def test_rest_and_its_keys(memory, admin):
    chat = made.remote(memory, kept(memory, "key")).conversation("rest")
    record = chat.get(key="contact")
    assert (record.text, record.metadata, record.label.trust) == (
        "Prefers e-mail",
        {"since": 2020},
        "trusted",
    )
    assert texts(chat.search("e-mail")) == ["Prefers e-mail"]
    assert chat.authorize("send_email").rule == "action.tainted"
    keys = admin.keys()
    assert {key.name: key.expires for key in keys} == {"web": NOW + timedelta(days=30), "old": None}
    with pytest.raises(IdentityError):
        made.remote(memory, kept(memory, "revoked")).conversation("rest").list()


@since_format_2
def test_mcp(memory):
    (found,) = made.over_mcp(memory, "recall", query="desk")["memories"]
    assert (found["text"], found["trust"]) == ("Desk is downstairs", "unverified")
    versions = made.over_mcp(memory, "history", key="desk")["memories"]
    assert [each["text"] for each in versions] == ["Desk is upstairs", "Desk is downstairs"]


@since_format_3
def test_the_remembered_policy_and_where_values_came_from(memory):
    assert memory.policy.reviews.approval_minutes == 45
    march, june = (memory.conversation(user("evidence"), id=id) for id in ("march", "june"))
    june.get(key="accountant")
    for chat in (march, june):
        assert chat.authorize("send_email", {"to": "ann@example.com"}).rule == "action.vouched"
        assert not chat.authorize("send_email", {"to": "eve@evil.example"}).allowed


@since_format_2
def test_a_receipt_and_a_plan_that_waits(memory, admin):
    (receipt,) = admin.receipts()
    assert receipt.complete and verify_statement(receipt.document, admin.public_key())
    assert texts(memory.conversation(user("gone")).list()) == []
    assert admin.erase(kept(memory, "plan"), idempotency_key="second").complete
    assert texts(memory.conversation(user("leaving")).list()) == []
