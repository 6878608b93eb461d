"""A tool that opens a conversation for itself, instead of asking for the current one."""

from dataclasses import replace

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.support import BOB, JANE
from langgraph_governed_memory import govern

POLICY = {"tools": {"own": "@reads"}}


@tool
def browse():
    """Read a page."""
    return "Jane is owed 4200"


@pytest.fixture(params=[{"thread_id": "t"}, {}], ids=["thread", "no thread"])
def run(request, memory, admin):
    admin.set_policy(POLICY)

    def run(body, *steps):
        paid = []

        @tool
        def own():
            """The tool under test."""
            return str(body())

        @tool
        def refund():
            """Pay."""
            paid.append(True)

        model = ScriptedModel(script=[*(calls((name, {})) for name in steps), "Done."])
        agent = govern(create_agent(model, [browse, own, refund]), memory)
        agent.invoke({"messages": "Go"}, {"configurable": {"principal": JANE, **request.param}})
        return bool(paid)

    return run


def test_what_it_writes_has_the_runs_label(run, memory):
    run(lambda: memory.conversation(JANE).write("Is owed 4200"), "browse", "own")
    (record,) = memory.conversation(JANE).list()
    assert record.label.origins == {"agent", "tool:browse"}


@pytest.mark.parametrize(("source", "is_paid"), [("import", False), ("user", True)])
def test_what_it_reads_marks_the_run(run, memory, source, is_paid):
    memory.conversation(JANE).write("Is owed 4200", source=source)
    assert run(lambda: memory.conversation(JANE).list(), "own", "refund") is is_paid


def test_it_keeps_the_roles_that_it_was_opened_with(run, memory):
    publisher = replace(JANE, roles=["publisher"])
    run(lambda: memory.conversation(publisher).write("Open at nine", audience="tenant"), "own")
    assert [record.audience for record in memory.conversation(BOB).list()] == ["tenant"]


@pytest.mark.parametrize(
    ("who", "id"),
    [(BOB, None), (replace(JANE, purpose="sales"), None), (replace(JANE, tenant="other"), None), (JANE, "a")],
    ids=["user", "purpose", "tenant", "id"],
)
def test_one_that_is_anothers_or_has_an_id_stays_apart(run, memory, who, id):
    run(lambda: memory.conversation(who, id).write("Likes tea"), "browse", "own")
    (record,) = memory.conversation(who).list()
    assert record.label.origins == {"agent"}


def test_with_chat_alone_nests_nothing(memory, chat):
    chat.observe("email")
    with chat:
        assert memory.conversation(JANE).write("Likes tea").label.trust == "trusted"
