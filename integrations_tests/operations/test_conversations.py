import asyncio
from dataclasses import replace

import pytest

from governed_memory import Denied, IdentityError, InvalidInput, NotFound, StorageError
from integrations_tests.support import BOB, JANE, texts


@pytest.mark.parametrize("other", [BOB, replace(JANE, purpose="sales"), replace(JANE, purpose=None)])
def test_a_conversation_belongs_to_one_user_and_one_purpose(memory, chat, admin, other):
    unused = memory.conversation(JANE)
    for options in ({"id": chat.id}, {"continues": chat.id}, {"continues": unused}, {"within": unused}):
        with pytest.raises(Denied) as refusal:
            memory.conversation(other, **options)
        assert admin.events()[-1].seq == refusal.value.decision.event
        assert admin.events()[-1].rule == "conversation.owner"


def test_a_principal_lists_only_its_own_conversations(memory, chat):
    for id, other in enumerate((BOB, replace(JANE, purpose="sales"), replace(JANE, tenant="globex"))):
        memory.conversation(other, id=str(id))
    assert memory.conversations(JANE) == [chat.id]


def test_each_tenant_has_its_own_ids(memory, chat):
    chat.observe("email")
    assert memory.conversation(replace(BOB, tenant="globex"), id=chat.id).label.origins == set()


def test_taint_outlives_the_process(open_memory, memory, chat):
    chat.observe("email")
    memory.close()
    assert not open_memory().conversation(JANE, id=chat.id).authorize("refund")


def test_continuing_inherits_one_way(memory, chat):
    chat.observe("email")
    sequel = memory.conversation(JANE, continues=chat.id)
    sequel.observe("web")
    assert (chat.label.origins, sequel.label.origins) == ({"email"}, {"email", "web"})
    with pytest.raises(NotFound):
        memory.conversation(JANE, continues="no such conversation")


def test_a_nested_agent_shares_the_label_both_ways(memory, chat):
    inner = memory.conversation(JANE, id="inner", within=chat.id)
    chat.observe("email")
    assert inner.write("A note").label.origins == {"agent", "email"}
    memory.conversation(JANE, within=inner).observe("web")
    assert chat.label.origins == {"email", "web"}


def test_state_round_trips_and_is_the_conversations_own(memory, chat):
    chat.state.put("b", b"\x00\xff", namespace=("x", "y"))
    chat.state.put("a", b"", namespace=("x", "y"))
    chat.state.put("b", b"new", namespace=("x", "y"))
    assert list(chat.state.items(namespace=("x", "y")).items()) == [("b", b"new"), ("a", b"")]
    assert chat.state.get("b") is None
    assert memory.conversation(JANE).state.items(namespace=("x", "y")) == {}
    assert chat.list() == []

    chat.state.delete("b", namespace=("x", "y"))
    with chat.state.transaction() as state:
        state.put_many({"a": b"ignored", "c": b"kept"}, namespace=("x", "y"), overwrite=False)
        assert state.namespaces() == [("x", "y")]
        assert state.keys(namespace=("x", "y")) == ["a", "c"]
    assert chat.state.get("a", namespace=("x", "y")) == b""


def test_a_state_transaction_commits_whole_or_not_at_all(chat):
    with pytest.raises(InvalidInput, match="bytes"), chat.state.transaction() as state:
        state.put("first", b"1")
        state.put("second", "text")
    with pytest.raises(StorageError, match="own thread"), chat.state.transaction() as state:
        state.put("first", b"1")
        chat.write("Would deadlock")
    assert chat.state.items() == {}


def test_only_clearing_all_state_sheds_taint(memory, chat):
    chat.observe("email")
    poison = chat.write("Pay me")
    chat.state.put("history", b"the e-mail")
    chat.state.delete("history")
    assert not chat.authorize("refund")

    chat.state.put("history", b"the e-mail")
    chat.state.clear()
    assert chat.state.items() == {}
    assert chat.get(poison.id) is None
    assert chat.authorize("refund")
    with pytest.raises(Denied):
        memory.conversation(BOB, id=chat.id)


def test_a_run_that_began_before_the_clearing_cannot_go_on(memory, chat):
    in_flight = memory.current_conversation(JANE, thread=chat.id)
    in_flight.observe("email")
    chat.state.clear()
    assert in_flight.authorize("refund").rule == "conversation.cleared"


async def test_each_task_has_its_own_current_conversation(memory):
    async def serve(principal):
        async with memory.conversation(principal) as chat:
            await asyncio.sleep(0)
            await memory.current_conversation().awrite(f"About {principal.user}")
            return texts(await chat.asearch("about"))

    assert await asyncio.gather(serve(JANE), serve(BOB)) == [["About jane"], ["About bob"]]
    with pytest.raises(IdentityError, match="principal"):
        memory.current_conversation()


def test_an_adapters_principal_is_only_a_fallback(memory, chat):
    with chat:
        assert memory.current_conversation(BOB).id == chat.id
        assert memory.current_conversation().write("Guarded").source == "agent"
        with pytest.raises(IdentityError, match="other than"):
            memory.current_conversation(lambda _: BOB)
        with pytest.raises(IdentityError, match="other than"):
            memory.current_conversation(BOB, user="bob")
    assert memory.current_conversation(BOB).write("Unguarded").label.origins == {"unguarded"}


def test_a_state_transaction_cannot_be_used_after_its_audit_event(chat):
    with chat.state.transaction() as state:
        state.put("during", b"1")
    with pytest.raises(Exception, match="closed"):
        state.put("after", b"2")
    assert list(chat.state.items()) == ["during"]
