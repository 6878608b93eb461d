"""A memory written in format 1 must open, whole, in every later release. Never write the file again."""

from datetime import UTC, datetime

from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.llms import ChatMessage

from integrations_tests.formats.support import stored
from integrations_tests.support import DANA, JANE, texts
from langchain_governed_memory import GovernedRetriever
from langgraph_governed_memory import GovernedStore, govern
from llama_index_governed_memory import GovernedChatMemory
from mem0_governed_memory import Memory

LEDGER = stored("format_1")
THREAD = {"configurable": {"thread_id": "graph", "principal": JANE}}
AT = datetime(2026, 3, 1, 9, 30, tzinfo=UTC)


def graph_on(memory):
    builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", "Hello")]})
    return govern(builder.add_edge(START, "reply").compile(), memory)


def fill(memory):
    """What the file holds."""
    admin, chat = memory.admin(DANA), memory.conversation(JANE, id="ticket")
    admin.set_policy({"actions": {"refund": {"otherwise": "review"}}})
    chat.write_many(["Basic plan", "Gold plan"], key="plan", source="user")
    chat.write(
        "北京 visit\0", metadata={"n": [1, 0.5]}, at=AT, ref="page", subjects=["bob"], audience="team:cx"
    )
    admin.quarantine(chat.write("Suspect").id, reason="planted")
    chat.state.put("k", b"\x00\xff", namespace="mine")
    chat.observe("email", ref="msg-1")
    chat.write("Free plan", key="plan")
    chat.authorize("refund", {"amount": 4200})
    graph_on(memory).invoke({"messages": ["Hi"]}, THREAD)
    GovernedStore(memory, principal=JANE).put(("profile",), "tea", {"content": "Green tea"})
    Memory(memory=memory, tenant="acme").add("Has a cat", user_id="jane", infer=False)
    GovernedChatMemory.from_defaults(memory, session_id="llama", principal=JANE).put(
        ChatMessage(content="Hey")
    )


def test_records_reviews_and_the_chain(memory):
    admin, chat = memory.admin(DANA), memory.conversation(JANE)
    assert texts(chat.history(key="plan")) == ["Basic plan", "Gold plan"]
    hits = chat.search("北京", k=1)
    visit = hits[0].record
    assert (visit.text, visit.metadata, visit.at, visit.subjects) == (
        "北京 visit\0",
        {"n": [1, 0.5]},
        AT,
        ("bob",),
    )
    assert (visit.ref, visit.audience, visit.label.purposes) == ("page", "team:cx", {"support"})
    assert hits.withheld == {"record.quarantined": 1}
    assert len(chat.delete_by_ref("page", audience="team:cx")) == 1

    ticket = memory.conversation(JANE, id="ticket")
    assert ticket.state.get("k", namespace="mine") == b"\x00\xff"
    assert [note.reason for each in admin.quarantines() for note in each.notes] == ["planted"]
    admin.set_policy(admin.policy(), if_version=1)
    assert [each.by for each in admin.policy_history()] == [None, "dana"]
    write, refund = admin.reviews()
    assert "msg-1" in str(admin.explain(refund.event))
    admin.approve(write.id)
    admin.approve(refund.id)
    assert chat.get(key="plan").text == "Free plan"
    assert ticket.authorize("refund", {"amount": 4200}).rule == "review.approved"
    assert admin.verify().ok


def test_each_adapters_data(memory):
    assert [message.text for message in graph_on(memory).get_state(THREAD).values["messages"]] == [
        "Hi",
        "Hello",
    ]
    assert GovernedStore(memory, principal=JANE).get(("profile",), "tea").value == {"content": "Green tea"}
    mem0 = Memory(memory=memory, tenant="acme")
    (item,) = mem0.get_all(user_id="jane")["results"]
    assert mem0.get(item["id"])["memory"] == "Has a cat"
    session = GovernedChatMemory.from_defaults(memory, session_id="llama", principal=JANE)
    assert [message.content for message in session.get_all()] == ["Hey"]
    assert GovernedRetriever(memory=memory, principal=JANE, k=1).invoke("Hey")[0].page_content == "Hey"
