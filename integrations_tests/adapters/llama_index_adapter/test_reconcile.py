import pytest
from llama_index.core.llms import ChatMessage

from governed_memory import Denied, InvalidInput
from integrations_tests.facts.scripting import Model, state
from integrations_tests.support import JANE

INITECH, GLOBEX = state("employer", "Works at Initech"), state("employer", "Works at Globex")


def say(session, id, fact):
    session(id, extract=Model(fact), reconcile=True).put(ChatMessage("news"))


def test_a_later_session_recalls_only_the_new_value(memory, session):
    say(session, "monday", INITECH)
    memory.conversation(JANE, id="friday").observe("email")
    say(session, "friday", GLOBEX)
    (recalled,) = session("later").get("Where does she work?")
    assert "Globex" in recalled.content and "Initech" not in recalled.content
    assert memory.conversation(JANE).list()[0].label.origins == {"user"}


def test_inside_another_conversation_a_message_carries_its_taint(memory, session, admin):
    say(session, "monday", INITECH)
    with memory.conversation(JANE) as outer:
        outer.observe("email")
        say(session, "friday", GLOBEX)
    assert [review.record.text for review in admin.reviews()] == ["Works at Globex"]


def test_a_denied_fact_keeps_its_message_out_of_the_history(session, admin):
    admin.set_policy({"sensitive": {"email": "deny"}})
    with pytest.raises(Denied):
        say(session, "monday", state("mail", "Is jane@example.com"))
    assert session("monday").get_all() == []


def test_it_needs_a_model(session):
    with pytest.raises(InvalidInput, match="extract="):
        session(reconcile=True)
